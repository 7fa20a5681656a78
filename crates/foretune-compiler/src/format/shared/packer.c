/* Rows that share loads of the dense operand: a step is one column. It belongs to the run of exactly those lines that
 * have an entry in that column, so the format needs no fill. */

/* Merges the sorted lines of a group by column. Which lines share a column is unpredictable, so the merge does not
 * branch on it. `height` must be a constant, so that the loops over the lines unroll. */
static inline __attribute__((always_inline)) void ft_shared_merge(const ft_placement *placement, const ft_line *lines,
                                                                  int32_t *step_counts, int height) {
    const int32_t *idx = placement->idx;
    int32_t *entry_step = placement->entry_step;
    int32_t next[FT_MAX_RUN_HEIGHT];
    int32_t end[FT_MAX_RUN_HEIGHT];
    int32_t counts[FT_MAX_RUNS] = {0};
    int32_t entries = (int32_t)placement->entries;
    int32_t runs = (1 << height) - 1;
    uint8_t *entry_run = placement->entry_offset;
    if (!entries) {
        return;
    }
#pragma GCC unroll 4
    for (int line = 0; line < height; line++) {
        next[line] = lines[line].first;
        end[line] = next[line] + lines[line].length;
    }

    for (;;) {
        /* Each line's next column is UINT32_MAX if the line has ended. */
        uint32_t col[FT_MAX_RUN_HEIGHT];
        uint32_t min_col = UINT32_MAX;
#pragma GCC unroll 4
        for (int line = 0; line < height; line++) {
            col[line] = (uint32_t)idx[next[line] < entries ? next[line] : 0] | -(uint32_t)(next[line] >= end[line]);
            min_col = col[line] < min_col ? col[line] : min_col;
        }
        if (min_col == UINT32_MAX) {
            break;
        }

        uint32_t line_mask = 0;
#pragma GCC unroll 4
        for (int line = 0; line < height; line++) {
            line_mask |= (uint32_t)(col[line] == min_col) << line;
        }
        int32_t run = runs - (int32_t)line_mask;
        int32_t step = counts[run]++;

        /* The next entry of every line is written. One in a later column is overwritten when the merge reaches it. */
        int32_t ignored_step;
        uint8_t ignored_run;
#pragma GCC unroll 4
        for (int line = 0; line < height; line++) {
            int has_ended = col[line] == UINT32_MAX;
            *(has_ended ? &ignored_step : entry_step + next[line]) = step;
            *(has_ended ? &ignored_run : entry_run + next[line]) = (uint8_t)run;
            next[line] += col[line] == min_col;
        }
    }
    memcpy(step_counts, counts, (size_t)runs * sizeof *step_counts);
}

/* The `place` function of the shared format. It specialises the merge for each height. */
static int32_t ft_shared_place(const ft_placement *placement, const ft_line *lines, int32_t *step_counts) {
    if (placement->height == 2) {
        ft_shared_merge(placement, lines, step_counts, 2);
    }
    if (placement->height == 3) {
        ft_shared_merge(placement, lines, step_counts, 3);
    }
    if (placement->height == 4) {
        ft_shared_merge(placement, lines, step_counts, 4);
    }
    return 0;
}
