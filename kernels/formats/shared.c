/* Rows that share loads: a step is one column, and joins the run of just the lines that have an entry there. */

/* Which lines share a column is as good as random, so this merge has no branches. `height` must be a constant. */
static inline __attribute__((always_inline)) void ft_shared_merge(const ft_section *s, const ft_line *lines, int32_t *steps, int height) {
    const int32_t *idx = s->a.idx;
    int32_t *step = s->step, next[4], end[4], counts[15] = {0}, entries = (int32_t)s->a.ptr[s->a.rows], runs = (1 << height) - 1;
    uint8_t *offset = s->offset;
    if (!entries) return;
#pragma GCC unroll 4
    for (int line = 0; line < height; line++) next[line] = lines[line].first, end[line] = next[line] + lines[line].length;
    for (;;) {
        uint32_t col[4], lowest = UINT32_MAX, sharing = 0;
#pragma GCC unroll 4
        for (int line = 0; line < height; line++) {
            col[line] = (uint32_t)idx[next[line] < entries ? next[line] : 0] | -(uint32_t)(next[line] >= end[line]);
            lowest = col[line] < lowest ? col[line] : lowest;
        }
        if (lowest == UINT32_MAX) break;
#pragma GCC unroll 4
        for (int line = 0; line < height; line++) sharing |= (uint32_t)(col[line] == lowest) << line;
        int32_t run = runs - (int32_t)sharing, own = counts[run]++, ignored_step;
        uint8_t ignored_run;
        /* An entry that is not taken now is written again when it is. */
#pragma GCC unroll 4
        for (int line = 0; line < height; line++) {
            int has_ended = col[line] == UINT32_MAX;
            *(has_ended ? &ignored_step : step + next[line]) = own, *(has_ended ? &ignored_run : offset + next[line]) = (uint8_t)run;
            next[line] += col[line] == lowest;
        }
    }
    memcpy(steps, counts, (size_t)runs * sizeof *steps);
}

static void ft_shared_place(const ft_section *s, const ft_line *lines, int32_t *steps) {
    if (s->height == 2) ft_shared_merge(s, lines, steps, 2);
    if (s->height == 3) ft_shared_merge(s, lines, steps, 3);
    if (s->height == 4) ft_shared_merge(s, lines, steps, 4);
}

static const ft_format ft_shared = {.needs_sorted_rows = 1, .has_runs = 1, .place = ft_shared_place};
