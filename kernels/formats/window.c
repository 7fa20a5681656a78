/* Windows: a step holds the next entry of each row in a slice, if it lies within `span` columns of the leftmost. */

enum { FT_WINDOW_MOST_ROWS = 16 };

/* Sweeps a slice from left to right. Returns the number of steps, and stores them if asked to. */
static inline int32_t ft_window_sweep(const ft_packing *p, int64_t slice, int store) {
    const int32_t *idx = p->a.idx;
    int32_t next[FT_WINDOW_MOST_ROWS], end[FT_WINDOW_MOST_ROWS], steps = 0, leftmost = INT32_MAX;
    for (int64_t r = 0; r < p->height; r++) {
        int32_t length = ft_row_at(p, slice * p->height + r, &next[r]);
        end[r] = next[r] + length;
        if (length && idx[next[r]] < leftmost) leftmost = idx[next[r]];
    }
    for (; leftmost != INT32_MAX; steps++) {
        int64_t first_col = ft_first_col(p, leftmost), step = store ? p->start[slice] + steps : 0;
        if (store) ft_put_index(p, step, (int32_t)first_col);
        leftmost = INT32_MAX;
        for (int64_t r = 0; r < p->height; r++) {
            int taken = next[r] < end[r] && idx[next[r]] < first_col + p->span;
            if (store) p->pick[step * p->height + r] = taken ? (uint8_t)(idx[next[r]] - first_col) : 0;
            if (store && taken) ft_put_entry(p, step * p->height + r, next[r]);
            next[r] += taken;
            if (next[r] < end[r] && idx[next[r]] < leftmost) leftmost = idx[next[r]];
        }
    }
    return steps;
}

static int32_t ft_window_count(const ft_packing *p, int64_t slice) { return ft_window_sweep(p, slice, 0); }

static void ft_window_store(const ft_packing *p, int64_t slice) { ft_window_sweep(p, slice, 1); }

static const ft_format ft_window = {
    .needs_sorted_rows = 1, .has_fill = 1, .has_picks = 1, .count_steps = ft_window_count, .store_group = ft_window_store};
