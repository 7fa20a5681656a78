/* SELL-C-sigma: rows are sorted by length within windows, and a step holds the next entry of each row in a slice. */

static int32_t ft_sell_count(const ft_packing *p, int64_t slice) {
    int32_t longest = 0, first;
    for (int64_t r = 0; r < p->height; r++) {
        int32_t length = ft_row_at(p, slice * p->height + r, &first);
        if (length > longest) longest = length;
    }
    return longest;
}

static void ft_sell_store(const ft_packing *p, int64_t slice) {
    for (int64_t r = 0; r < p->height; r++) {
        int32_t first, length = ft_row_at(p, slice * p->height + r, &first), col = 0;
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
    .has_fill = 1, .has_index_per_row = 1, .count_steps = ft_sell_count, .store_group = ft_sell_store};
