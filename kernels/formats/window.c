/* Windows: a step holds the next entry of each line in a slice, if it lies within `span` columns of the leftmost. */

static void ft_window_place(const ft_section *s, const ft_line *lines, int32_t *steps) {
    ft_sweep sweep;
    ft_begin(&sweep, s, lines);
    for (int32_t leftmost; (leftmost = ft_leftmost(&sweep, s->height)) != INT32_MAX;) {
        int32_t first = ft_first_col(s, leftmost);
        uint32_t inside = ft_lines_before(&sweep, s->height, first + (int32_t)s->span);
        for (int32_t step = __builtin_popcount(inside) < s->least ? FT_LEFT_OUT : (*steps)++; inside; inside &= inside - 1)
            ft_take(&sweep, s, __builtin_ctz(inside), step, sweep.col[__builtin_ctz(inside)] - first);
    }
}

static const ft_format ft_window = {.needs_sorted_rows = 1, .has_fill = 1, .has_picks = 1, .place = ft_window_place};
