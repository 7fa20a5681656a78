/* Windows: a step holds the next entry of each line in a group, if that lies within `span` columns of the leftmost.
 * The kernel loads the window of the dense operand once, and permutes it in registers instead of gathering. */

/* The `place` function of the window format. A window with too few entries is left to the remainder. */
static int32_t ft_window_place(const ft_placement *placement, const ft_line *lines, int32_t *step_counts) {
    int32_t left_out = 0;
    ft_sweep sweep;
    ft_start_sweep(&sweep, placement, lines);
    int32_t leftmost;
    while ((leftmost = ft_leftmost_col(&sweep, placement->height)) != FT_END_OF_LINE) {
        int32_t first_col = ft_span_start(placement, leftmost);
        uint32_t line_mask = ft_lines_before(&sweep, placement->height, first_col + (int32_t)placement->span);
        int32_t step = __builtin_popcount(line_mask) < placement->min_step_entries ? FT_IN_REMAINDER : (*step_counts)++;
        left_out += step == FT_IN_REMAINDER ? __builtin_popcount(line_mask) : 0;
        for (; line_mask; line_mask &= line_mask - 1) {
            int line = __builtin_ctz(line_mask);
            ft_assign_entry(&sweep, placement, line, step, sweep.col[line] - first_col);
        }
    }
    return left_out;
}
