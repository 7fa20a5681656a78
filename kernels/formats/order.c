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
    enum { LEVELS = 16, TAKEN = -1 };
    /* The rows of a level are a ring, through a node of its own that stands after the rows. */
    struct node { int32_t before, after, read, level; } *node = NULL;
    ft_matrix by_col = {a->rows, a->cols, a->ptr, a->idx, NULL};
    int32_t *order = a->rows < INT32_MAX - LEVELS ? malloc((size_t)(a->rows + 1) * sizeof *order) : NULL;
    uint8_t *is_read = calloc((size_t)a->cols + 1, 1);
    if (order && is_read && ft_transpose(&by_col)) node = calloc((size_t)a->rows + LEVELS + 1, sizeof *node);
    for (int64_t own = 0; node && own <= a->rows + LEVELS; own++) node[own].before = node[own].after = (int32_t)own;

    for (int32_t rows = (int32_t)a->rows, place = 0, top = 0, untouched = 0; node && place < rows; place++) {
        while (top > 0 && node[rows + top].after == rows + top) top--;
        while (node[untouched].level == TAKEN) untouched++;
        int32_t row = order[place] = top > 0 ? node[rows + top].after : untouched;
        node[node[row].before].after = node[row].after, node[node[row].after].before = node[row].before;
        node[row].level = TAKEN;
        for (int32_t entry = a->ptr[row]; entry < a->ptr[row + 1]; entry++) {
            int32_t col = a->idx[entry], end = is_read[col] ? 0 : by_col.ptr[col + 1];
            is_read[col] = 1;
            for (int32_t at = by_col.ptr[col]; at < end; at++) {
                int32_t other = by_col.idx[at], length = a->ptr[other + 1] - a->ptr[other];
                struct node *own = &node[other];
                if (own->level == TAKEN) continue;
                int32_t level = 1 + (int32_t)((float)++own->read * (LEVELS - 1) / (float)length), ring = rows + level;
                node[own->before].after = own->after, node[own->after].before = own->before;
                own->before = ring, own->after = node[ring].after, own->level = level;
                node[ring].after = node[own->after].before = other;
                if (level > top) top = level;
            }
        }
    }
    if (!node) free(order), order = NULL;
    free(node), free(is_read), ft_drop(&by_col);
    return order;
}
