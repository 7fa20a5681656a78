/* Rows that share loads: a step is one column, and joins the run of just the lines that have an entry there. */

static void ft_shared_place(const ft_section *s, const ft_line *lines, int32_t *steps) {
    ft_sweep sweep;
    ft_begin(&sweep, s, lines);
    for (int32_t col; (col = ft_leftmost(&sweep, s->height)) != INT32_MAX;) {
        uint32_t sharing = ft_lines_before(&sweep, s->height, col + 1);
        for (int32_t run = (int32_t)(s->runs - sharing), step = steps[run]++; sharing; sharing &= sharing - 1)
            ft_take(&sweep, s, __builtin_ctz(sharing), step, run);
    }
}

static const ft_format ft_shared = {.needs_sorted_rows = 1, .has_runs = 1, .place = ft_shared_place};
