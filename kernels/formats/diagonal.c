/* Pieces of diagonals: each line of a step has its cell one column further than the line before. */

static void ft_diagonal_place(const ft_section *s, const ft_line *lines, int32_t *steps) {
    ft_sweep sweep;
    ft_begin(&sweep, s, lines);
    /* Here `col` is where the diagonal through a line's next entry meets the first line. */
    for (int line = 0; line < s->height; line++) sweep.col[line] -= sweep.col[line] == INT32_MAX ? 0 : line;
    for (int32_t first; (first = ft_leftmost(&sweep, s->height)) != INT32_MAX;) {
        uint32_t on = ft_lines_before(&sweep, s->height, first + 1);
        /* A piece that sticks out of the matrix would read past the caller's array. */
        int is_kept = first >= 0 && first + s->height <= s->a.cols && __builtin_popcount(on) >= s->least;
        for (int32_t step = is_kept ? (*steps)++ : FT_LEFT_OUT; on; on &= on - 1) {
            int line = __builtin_ctz(on);
            ft_take(&sweep, s, line, step, line);
            sweep.col[line] -= sweep.col[line] == INT32_MAX ? 0 : line;
        }
    }
}

static const ft_format ft_diagonal = {.needs_sorted_rows = 1, .has_fill = 1, .place = ft_diagonal_place};
