/* New numberings of a square matrix's rows and columns, which keep more of the dense operand in the cache. Each
 * function sets `old_of` to the old number of each new one, and returns 0 if memory runs out. */

/* Puts the columns that have most entries first. In a graph with hubs, those few take most of the reads. */
static inline int ft_number_by_degree(int64_t size, const int32_t *ptr, const int32_t *idx, int32_t *old_of) {
    int32_t *degrees = (int32_t *)calloc((size_t)size + 1, sizeof *degrees);
    if (!degrees) {
        return 0;
    }
    int32_t max_degree = 0;
    for (int64_t entry = 0; entry < ptr[size]; entry++) {
        degrees[idx[entry]]++;
    }
    for (int64_t col = 0; col < size; col++) {
        max_degree = degrees[col] > max_degree ? degrees[col] : max_degree;
    }

    /* The counting sort is stable, so columns of one degree keep their locality. */
    int32_t *cursors = (int32_t *)calloc((size_t)max_degree + 2, sizeof *cursors);
    int succeeded = cursors != NULL;
    for (int64_t col = 0; succeeded && col < size; col++) {
        cursors[(int64_t)max_degree - degrees[col] + 1]++;
    }
    for (int64_t rank = 1; succeeded && rank <= max_degree; rank++) {
        cursors[rank] += cursors[rank - 1];
    }
    for (int32_t col = 0; succeeded && col < size; col++) {
        old_of[cursors[max_degree - degrees[col]]++] = col;
    }
    free(cursors);
    free(degrees);
    return succeeded;
}

/* Numbers breadth first, as Cuthill and McKee do. A mesh's neighbours then have numbers that lie close together. */
static inline int ft_number_by_neighbours(int64_t size, const int32_t *ptr, const int32_t *idx, int32_t *old_of) {
    uint8_t *is_numbered = (uint8_t *)calloc((size_t)size + 1, 1);
    if (!is_numbered) {
        return 0;
    }
    int64_t numbered = 0;
    int32_t first_unnumbered = 0;
    for (int64_t visited = 0; visited < size; visited++) {
        /* A new component begins where the queue has run empty. */
        if (visited == numbered) {
            while (is_numbered[first_unnumbered]) {
                first_unnumbered++;
            }
            is_numbered[first_unnumbered] = 1;
            old_of[numbered++] = first_unnumbered;
        }
        int32_t end = ptr[old_of[visited] + 1];
        for (int32_t entry = ptr[old_of[visited]]; entry < end && numbered < size; entry++) {
            /* Whether a neighbour is new is unpredictable, so it is always written, and counted only if it is. */
            int32_t neighbour = idx[entry];
            old_of[numbered] = neighbour;
            numbered += !is_numbered[neighbour];
            is_numbered[neighbour] = 1;
        }
    }
    free(is_numbered);
    return 1;
}
