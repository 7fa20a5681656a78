/* Unaligned blocked CSR: a step is a zero-filled block of height x width cells. Each block starts at the leftmost
 * column that no earlier block covers. */

/* The `place` function of the block format. A block with too few entries is left to the remainder. */
static int32_t ft_block_place(const ft_placement *placement, const ft_line *lines, int32_t *step_counts) {
    int32_t left_out = 0;
    ft_sweep sweep;
    ft_start_sweep(&sweep, placement, lines);
    int32_t leftmost;
    while ((leftmost = ft_leftmost_col(&sweep, placement->height)) != FT_END_OF_LINE) {
        int32_t first_col = ft_span_start(placement, leftmost);
        int32_t end_col = first_col + (int32_t)placement->width;
        uint32_t line_mask = ft_lines_before(&sweep, placement->height, end_col);

        /* Counting stops as soon as the block is known to have enough entries. */
        int32_t entries = 0;
        for (uint32_t uncounted = line_mask; uncounted && entries < placement->min_step_entries;
             uncounted &= uncounted - 1) {
            int32_t line = __builtin_ctz(uncounted);
            for (int32_t entry = sweep.next[line]; entry < sweep.end[line] && placement->idx[entry] < end_col;
                 entry++) {
                entries++;
            }
        }

        int32_t step = entries < placement->min_step_entries ? FT_IN_REMAINDER : (*step_counts)++;
        left_out += step == FT_IN_REMAINDER ? entries : 0;
        for (; line_mask; line_mask &= line_mask - 1) {
            int line = __builtin_ctz(line_mask);
            while (sweep.col[line] < end_col) {
                ft_assign_entry(&sweep, placement, line, step, sweep.col[line] - first_col);
            }
        }
    }
    return left_out;
}
