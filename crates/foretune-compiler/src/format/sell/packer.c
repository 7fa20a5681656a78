/* SELL-C-sigma: a group is a slice, and a step holds the next entry of each of its lines. */

/* The `place` function of SELL. The entries of a line beyond `max_line_entries` are left to the remainder. */
static int32_t ft_sell_place(const ft_placement *placement, const ft_line *lines, int32_t *step_counts) {
    int32_t left_out = 0;
    for (const ft_line *line = lines; line < lines + placement->height; line++) {
        int32_t length = line->length;
        int32_t stored = placement->max_line_entries && length > placement->max_line_entries
                             ? (int32_t)placement->max_line_entries
                             : length;
        ft_assign_in_order(placement, line, stored);
        left_out += length - stored;
        if (stored > *step_counts) {
            *step_counts = stored;
        }
    }
    return left_out;
}
