/* SELL-C-sigma: a step holds the next entry of each line in a slice. CSR is the same with slices of one, and no fill. */

static void ft_sell_place(const ft_section *s, const ft_line *lines, int32_t *steps) {
    for (const ft_line *line = lines; line < lines + s->height; line++) {
        int32_t kept = s->longest && line->length > s->longest ? (int32_t)s->longest : line->length, *step = s->step + line->first;
        for (int32_t n = 0, length = line->length; n < length; n++) step[n] = n < kept ? n : FT_LEFT_OUT;
        if (kept > *steps) *steps = kept;
    }
}

static const ft_format ft_sell = {.has_fill = 1, .has_index_per_row = 1, .place = ft_sell_place};
static const ft_format ft_csr = {.place = ft_sell_place};
