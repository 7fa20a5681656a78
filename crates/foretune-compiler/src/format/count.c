/* The functions that `count.rs` calls. The build script puts `place.c`, `numbering.c`, every format's packer and
 * the table `ft_named_formats` before them. */

/* What a format makes of one group. */
typedef struct {
    uint32_t steps;    /* The steps of all its runs. */
    uint32_t left_out; /* Its entries in the remainder. */
} ft_tally;

/* Returns what ft_max_cells does. */
int64_t foretune_max_cells(int64_t entries) {
    return ft_max_cells(entries);
}

/* Numbers a square matrix in one of the two ways. Returns 0 if memory runs out. */
int foretune_number(int by_degree, int64_t size, const int32_t *ptr, const int32_t *idx, int32_t *old_of) {
    return by_degree ? ft_number_by_degree(size, ptr, idx, old_of) : ft_number_by_neighbours(size, ptr, idx, old_of);
}

/* Places `groups` groups of lines in the format that has this name. Returns 0 if there is no such format. */
int foretune_count_steps(const char *name, const int32_t *idx, int64_t entries, int64_t cols, int64_t height,
                         int64_t width, int64_t span, int64_t min_step_entries, int64_t max_line_entries,
                         int32_t *entry_step, uint8_t *entry_offset, const ft_line *lines, int64_t groups, int64_t runs,
                         ft_tally *tallies) {
    const ft_placement placement = {
        .idx = idx,
        .entries = entries,
        .cols = cols,
        .height = height,
        .width = width,
        .span = span,
        .min_step_entries = min_step_entries,
        .max_line_entries = max_line_entries,
        .entry_step = entry_step,
        .entry_offset = entry_offset,
    };
    ft_place *place = NULL;
    for (size_t format = 0; format < sizeof ft_named_formats / sizeof *ft_named_formats; format++) {
        place = strcmp(ft_named_formats[format].name, name) ? place : ft_named_formats[format].place;
    }
    if (!place || height > FT_MAX_HEIGHT || runs > FT_MAX_RUNS) {
        return 0;
    }
    for (int64_t group = 0; group < groups; group++) {
        int32_t step_counts[FT_MAX_RUNS] = {0};
        ft_tally tally = {0, (uint32_t)place(&placement, lines + group * height, step_counts)};
        for (int64_t run = 0; run < runs; run++) {
            tally.steps += (uint32_t)step_counts[run];
        }
        tallies[group] = tally;
    }
    return 1;
}
