/* SELL-C-sigma: rows are sorted by length within windows, and a step holds the next entry of each row in a slice. */

static int ft_sell_ascending(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

/* Longest first. Rows of one length keep their order, and with it their locality. */
static const char *ft_sell_arrange(ft_packing *p) {
    if (p->window == 1) return NULL;
    int64_t *keys = malloc((size_t)(p->a.rows + 1) * sizeof *keys);
    p->order = malloc((size_t)(p->a.rows + 1) * sizeof *p->order);
    if (!keys || !p->order) {
        free(keys);
        return "out of memory";
    }
#pragma omp parallel for schedule(static)
    for (int64_t first = 0; first < p->a.rows; first += p->window) {
        int64_t end = first + p->window < p->a.rows ? first + p->window : p->a.rows;
        for (int64_t row = first; row < end; row++) keys[row] = (int64_t)(INT32_MAX - (p->a.ptr[row + 1] - p->a.ptr[row])) << 32 | row;
        qsort(keys + first, (size_t)(end - first), sizeof *keys, ft_sell_ascending);
        for (int64_t place = first; place < end; place++) p->order[place] = (int32_t)(keys[place] & INT32_MAX);
    }
    free(keys);
    return NULL;
}

/* The length of the row stored at a place, and its first entry. Places past the last row are empty. */
static inline int32_t ft_sell_row(const ft_packing *p, int64_t place, int32_t *first) {
    if (place >= p->a.rows) return *first = 0;
    int64_t row = p->order ? p->order[place] : place;
    *first = p->a.ptr[row];
    return p->a.ptr[row + 1] - *first;
}

static int32_t ft_sell_count(const ft_packing *p, int64_t slice) {
    int32_t longest = 0, first;
    for (int64_t r = 0; r < p->height; r++) {
        int32_t length = ft_sell_row(p, slice * p->height + r, &first);
        if (length > longest) longest = length;
    }
    return longest;
}

static void ft_sell_store(const ft_packing *p, int64_t slice) {
    for (int64_t r = 0; r < p->height; r++) {
        int32_t first, length = ft_sell_row(p, slice * p->height + r, &first), col = 0;
        for (int32_t n = 0; n < p->start[slice + 1] - p->start[slice]; n++) {
            int64_t cell = (p->start[slice] + n) * p->height + r;
            if (n < length) {
                col = p->a.idx[first + n];
                ft_put_entry(p, cell, first + n);
            }
            /* Fill repeats the row's last column, which is in the cache already. */
            ft_put_index(p, cell, col);
        }
    }
}

static const ft_format ft_sell = {
    .has_fill = 1, .has_index_per_row = 1, .arrange = ft_sell_arrange, .count_steps = ft_sell_count, .store_group = ft_sell_store};
