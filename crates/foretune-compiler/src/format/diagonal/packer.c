/* Diagonal segments: in a step, the cell of each line lies one column to the right of the previous line's. */

/* The `place` function of the diagonal format. A segment with too few entries is left to the remainder. */
static int32_t ft_diagonal_place(const ft_placement *placement, const ft_line *lines, int32_t *step_counts) {
    int32_t left_out = 0;
    ft_sweep sweep;
    ft_start_sweep(&sweep, placement, lines);
    /* In this format, sweep.col is the column at which the diagonal through a line's next entry meets line 0. */
    for (int line = 0; line < placement->height; line++) {
        sweep.col[line] -= sweep.col[line] == FT_END_OF_LINE ? 0 : line;
    }
    int32_t first_col;
    while ((first_col = ft_leftmost_col(&sweep, placement->height)) != FT_END_OF_LINE) {
        uint32_t line_mask = ft_lines_before(&sweep, placement->height, first_col + 1);
        /* A segment that extends beyond these columns would make the kernel touch elements that it must not. */
        int is_stored = first_col >= placement->first_col && first_col + placement->height <= placement->cols &&
                        __builtin_popcount(line_mask) >= placement->min_step_entries;
        int32_t step = is_stored ? (*step_counts)++ : FT_IN_REMAINDER;
        left_out += step == FT_IN_REMAINDER ? __builtin_popcount(line_mask) : 0;
        for (; line_mask; line_mask &= line_mask - 1) {
            int line = __builtin_ctz(line_mask);
            ft_assign_entry(&sweep, placement, line, step, line);
            sweep.col[line] -= sweep.col[line] == FT_END_OF_LINE ? 0 : line;
        }
    }
    return left_out;
}
