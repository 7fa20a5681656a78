/* Zero-filled blocks: a step is a dense height x width block, which starts at the first column not yet covered. */

static void ft_block_place(const ft_section *s, const ft_line *lines, int32_t *steps) {
    ft_sweep sweep;
    ft_begin(&sweep, s, lines);
    for (int32_t leftmost; (leftmost = ft_leftmost(&sweep, s->height)) != INT32_MAX;) {
        int32_t first = ft_first_col(s, leftmost), end = first + (int32_t)s->width, entries = 0;
        uint32_t inside = ft_lines_before(&sweep, s->height, end);
        for (uint32_t left = inside; left && entries < s->least; left &= left - 1)
            for (int32_t line = __builtin_ctz(left), entry = sweep.next[line]; entry < sweep.end[line] && s->a.idx[entry] < end; entry++) entries++;
        int32_t step = entries < s->least ? FT_LEFT_OUT : (*steps)++;
        for (; inside; inside &= inside - 1)
            for (int line = __builtin_ctz(inside); sweep.col[line] < end;) ft_take(&sweep, s, line, step, sweep.col[line] - first);
    }
}

static const ft_format ft_block = {.needs_sorted_rows = 1, .has_fill = 1, .place = ft_block_place};
