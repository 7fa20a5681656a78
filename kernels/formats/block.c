/* Zero-filled blocks: a step is a dense height x width block, which starts at the first column not yet covered. */

enum { FT_BLOCK_MOST_ROWS = 16 };

/* Covers a group's rows from left to right. Returns the number of blocks, and stores them if asked to. */
static inline int32_t ft_block_cover(const ft_packing *p, int64_t group, int store) {
    const int32_t *ptr = p->a.ptr + group * p->height, *idx = p->a.idx;
    int64_t rows = p->a.rows - group * p->height < p->height ? p->a.rows - group * p->height : p->height;
    int32_t next[FT_BLOCK_MOST_ROWS], blocks = 0, leftmost = INT32_MAX;
    for (int64_t r = 0; r < rows; r++) {
        next[r] = ptr[r];
        if (next[r] < ptr[r + 1] && idx[next[r]] < leftmost) leftmost = idx[next[r]];
    }
    for (; leftmost != INT32_MAX; blocks++) {
        int64_t first_col = ft_first_col(p, leftmost), step = store ? p->start[group] + blocks : 0;
        if (store) ft_put_index(p, step, (int32_t)first_col);
        leftmost = INT32_MAX;
        for (int64_t r = 0; r < rows; r++) {
            for (; next[r] < ptr[r + 1] && idx[next[r]] < first_col + p->width; next[r]++)
                if (store) ft_put_entry(p, (step * p->height + r) * p->width + idx[next[r]] - first_col, next[r]);
            if (next[r] < ptr[r + 1] && idx[next[r]] < leftmost) leftmost = idx[next[r]];
        }
    }
    return blocks;
}

static int32_t ft_block_count(const ft_packing *p, int64_t group) { return ft_block_cover(p, group, 0); }

static void ft_block_store(const ft_packing *p, int64_t group) { ft_block_cover(p, group, 1); }

static const ft_format ft_block = {
    .needs_sorted_rows = 1, .has_fill = 1, .count_steps = ft_block_count, .store_group = ft_block_store};
