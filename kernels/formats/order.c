/* Orders of rows: by length, which makes loops alike, and by shared columns, which keeps the dense operand in the cache. */

/* Consecutive entries of one row. */
typedef struct { int32_t row, first, length; } ft_line;

/* Longest first within each window of so many. It is a radix sort, so equal ones keep their order and their locality. */
static inline void ft_sort_lines(ft_line *all, ft_line *spare, int64_t total, int64_t window) {
    for (int64_t first = 0; window > 1 && first < total; first += window) {
        ft_line *lines = all + first;
        int32_t count = (int32_t)(total - first < window ? total - first : window), longest = 0, shortest = INT32_MAX;
        for (int32_t n = 0; n < count; n++) {
            if (lines[n].length > longest) longest = lines[n].length;
            if (lines[n].length < shortest) shortest = lines[n].length;
        }
        for (int shift = 0; shift < 32 && (longest - shortest) >> shift; shift += 8) {
            int32_t next[257] = {0};
            for (int32_t n = 0; n < count; n++) next[((longest - lines[n].length) >> shift & 255) + 1]++;
            for (int32_t digit = 1; digit < 256 && digit <= (longest - shortest) >> shift; digit++) next[digit] += next[digit - 1];
            for (int32_t n = 0; n < count; n++) spare[next[(longest - lines[n].length) >> shift & 255]++] = lines[n];
            memcpy(lines, spare, (size_t)count * sizeof *lines);
        }
    }
}

/* Each next row is the one with the largest share of its columns read already. Of equals, the latest to rise goes first. */
static inline int32_t *ft_order_by_columns(const ft_matrix *a) {
    enum { LEVELS = 16, UNIT = 1 << 24, TAKEN = -1 };
    /* `share` rises by `rise` for each column, to LEVELS - 1 units in all. A row is in the stack of each level it has had. */
    struct ft_score { int32_t share, rise; } *score = malloc((size_t)(a->rows + 1) * sizeof *score);
    int64_t rows = a->rows, entries = a->ptr[rows], pushes = (LEVELS * rows < entries ? LEVELS * rows : entries) + 1;
    struct ft_link { int32_t row, below; } *link = malloc((size_t)(pushes + 1) * sizeof *link);
    int32_t *order = malloc((size_t)(rows + 1) * sizeof *order), *end = calloc((size_t)a->cols + 2, sizeof *end);
    int32_t *user = malloc((size_t)(entries + 1) * sizeof *user), top_of[LEVELS + 1] = {0}, links = 1;
    uint8_t *is_read = calloc((size_t)a->cols + 1, 1);
    if (!score || !link || !end || !user || !is_read) free(order), order = NULL;

    /* The rows that use a column stand from end[col] to end[col + 1]. */
    for (int64_t entry = 0; order && entry < entries; entry++) end[(int64_t)a->idx[entry] + 2]++;
    for (int64_t col = 2; order && col < a->cols + 2; col++) end[col] += end[col - 1];
    for (int32_t row = 0; order && row < rows; row++) {
        int32_t first = a->ptr[row], length = a->ptr[row + 1] - first;
        score[row] = (struct ft_score){0, (LEVELS - 1) * UNIT / (length + !length)};
        for (int32_t entry = first; entry < first + length; entry++) user[end[a->idx[entry] + 1]++] = row;
    }
    for (int32_t place = 0, level = 0, untouched = 0; order && place < rows; place++) {
        int32_t row = TAKEN;
        while (level > 0 && row == TAKEN) {
            struct ft_link top = top_of[level] ? link[top_of[level]] : (struct ft_link){TAKEN, 0};
            top_of[level] = top.below, level -= top.row == TAKEN;
            if (top.row != TAKEN && score[top.row].share != TAKEN) row = top.row;
        }
        while (row == TAKEN && score[untouched].share == TAKEN) untouched++;
        order[place] = row = row == TAKEN ? untouched : row;
        score[row] = (struct ft_score){TAKEN, 0};
        for (int32_t entry = a->ptr[row]; entry < a->ptr[row + 1]; entry++) {
            int32_t col = a->idx[entry];
            if (is_read[col]) continue;
            is_read[col] = 1;
            for (int32_t at = end[col], last = end[col + 1]; at < last; at++) {
                /* A taken row stays at level 0. Whether a row rises is as good as random, so nothing branches on it. */
                struct ft_score *own = &score[user[at]];
                int32_t before = (own->share + UNIT - 1) / UNIT, after = ((own->share += own->rise) + UNIT - 1) / UNIT;
                link[links] = (struct ft_link){user[at], top_of[after]};
                top_of[after] += (after != before) * (links - top_of[after]), links += after != before;
                level = after > level ? after : level;
            }
        }
    }
    free(score), free(link), free(end), free(user), free(is_read);
    return order;
}
