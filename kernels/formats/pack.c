/* From the caller's matrix to sections: the order of its rows, each thread's share, its panels, and the rest.
 *
 * Threads take parts, which share no row. The main section has a line for every row of a part in its first panel, and
 * kernels add the other panels and the rest to what that wrote. */

#ifdef _OPENMP
#include <omp.h>
#endif

enum {
    FT_TRANSPOSED, FT_INDEX_BITS, FT_DELTA, FT_SPLIT, FT_CHUNKS, FT_HEIGHT, FT_WIDTH, FT_SPAN, FT_SORTED, FT_LEAST, FT_LONGEST,
    FT_REORDER, FT_PANEL, FT_PACKED_LANES, FT_REST_HEIGHT, FT_REST_INDEX_BITS, FT_REST_COST, FT_OPTIONS
};
enum { FT_SPLIT_NONE, FT_SPLIT_ROWS, FT_SPLIT_NONZEROS, FT_SPLIT_DYNAMIC, FT_SPLIT_LANES };
/* Where a row has one output, threads must keep to neighbouring rows, or they would write to the same cache lines. */
enum { FT_REORDER_NONE, FT_REORDER_ALL, FT_REORDER_WITHIN_PARTS };
/* For the same reason a larger sorting window may not straddle two parts. */
enum { FT_SHARED_WINDOW = 1024 };
/* Where several lines of the rest advance together, they are cut to this length, and sorted so many at a time. */
enum { FT_REST_LONGEST = 64, FT_REST_WINDOW = 2048 };

static inline int ft_is_sorted(const ft_matrix *a) {
    int is_sorted = 1;
    for (int64_t row = 0; row < a->rows; row++)
        for (int64_t entry = (int64_t)a->ptr[row] + 1; entry < a->ptr[row + 1]; entry++) is_sorted &= a->idx[entry] >= a->idx[entry - 1];
    return is_sorted;
}

/* Small matrices may grow 8 times, and large ones 3 times. */
static inline int64_t ft_most_cells(int64_t entries) {
    int64_t small = 8 * entries < 1 << 24 ? 8 * entries : 1 << 24;
    int64_t most = (small > 3 * entries ? small : 3 * entries) + 4096;
    return most < INT32_MAX ? most : INT32_MAX;
}

static inline int64_t ft_count_parts(const int64_t *option) {
    int64_t threads = 1;
#ifdef _OPENMP
    threads = omp_get_max_threads();
#endif
    return (option[FT_SPLIT] == FT_SPLIT_NONE ? 1 : threads) * option[FT_CHUNKS];
}

/* Cuts items into parts of about equal work, given the work before each item and in all. */
static inline void ft_partition(const int64_t *before, int64_t items, int64_t parts, int32_t *part_ptr) {
    for (int64_t part = 0, item = 0; part < parts; part++) {
        double twice_target = 2 * (double)before[items] * (double)part / (double)parts;
        while (item < items && (double)(before[item] + before[item + 1]) < twice_target) item++;
        part_ptr[part] = (int32_t)item;
    }
    part_ptr[parts] = (int32_t)items;
}

/* Sorts the lines, and fills their last group with empty ones. Those name a row that is written after them. */
static inline int ft_finish_lines(const ft_section *s, ft_line *lines, int64_t count, int64_t window) {
    ft_line *spare = malloc((size_t)(count < window ? count + 1 : window) * sizeof *spare);
    if (!spare) return 0;
    ft_sort_lines(lines, spare, count, window);
    free(spare);
    int64_t own = count % s->height, empty = own ? s->height - own : 0;
    ft_line *last = lines + count - own, *padding = s->has_row_of ? last : lines + count;
    if (s->has_row_of) memmove(last + empty, last, (size_t)own * sizeof *last);
    for (int64_t line = 0; line < empty; line++) padding[line] = (ft_line){last[s->has_row_of ? empty : 0].row, 0, 0};
    return 1;
}

/* The rows in their order, and the first place of each part. Writing a row costs about as much as two entries. */
static inline int32_t *ft_share_rows(const ft_section *s, const int64_t *option, int64_t parts, int32_t *first) {
    int64_t rows = s->a.rows, groups = (rows + s->height - 1) / s->height, *before = calloc((size_t)groups + 1, sizeof *before);
    int32_t *similar = option[FT_REORDER] ? ft_order_by_columns(&s->a) : NULL;
    int32_t *order = before && (similar || !option[FT_REORDER]) ? malloc((size_t)(rows + 1) * sizeof *order) : NULL;
    for (int64_t place = 0; order && place < rows; place++) order[place] = option[FT_REORDER] == FT_REORDER_ALL ? similar[place] : (int32_t)place;
    for (int64_t group = 0, place = 0; order && group < groups; group++)
        for (before[group + 1] = before[group]; place < rows && place < (group + 1) * s->height; place++)
            before[group + 1] += option[FT_SPLIT] == FT_SPLIT_ROWS ? 1 : 2 + (int64_t)s->a.ptr[order[place] + 1] - s->a.ptr[order[place]];
    if (order) ft_partition(before, groups, parts, first);
    for (int64_t part = 0; order && part <= parts; part++) first[part] = (int32_t)(first[part] < groups ? first[part] * s->height : rows);
    if (order && option[FT_REORDER] == FT_REORDER_WITHIN_PARTS) {
        /* From here on, `before` gives each group's part. */
        int32_t *next = malloc((size_t)parts * sizeof *next);
        for (int64_t part = 0; next && part < parts; part++)
            for (int64_t row = next[part] = first[part]; row < first[part + 1]; row += s->height) before[row / s->height] = part;
        for (int64_t place = 0; next && place < rows; place++) order[next[before[similar[place] / s->height]]++] = similar[place];
        if (!next) free(order), order = NULL;
        free(next);
    }
    free(before), free(similar);
    return order;
}

/* Cuts a row at the panels' edges. Each line advances its panel's cursor, and is stored there if there are `lines`. */
static inline void ft_cut_row(const ft_matrix *a, int32_t row, int64_t panel_cols, int64_t *cursors, ft_line *lines) {
    for (int32_t first = a->ptr[row], last = a->ptr[row + 1], panel = 0, end;; first = end, panel = (int32_t)(a->idx[first] / panel_cols)) {
        for (end = panel_cols ? first : last; end < last && a->idx[end] < (panel + 1) * panel_cols;) end++;
        if (lines) lines[cursors[panel]] = (ft_line){row, first, end - first};
        cursors[panel]++;
        if (end == last) return;
    }
}

/* Makes the main section's lines, for `s->parts` parts. Returns 0 when memory runs out. */
static int ft_arrange(ft_section *s, const int64_t *option) {
    int64_t blocks = s->parts * s->panels, *cursors = calloc((size_t)blocks, sizeof *cursors);
    int32_t *first = malloc((size_t)(s->parts + 1) * sizeof *first), *order = first ? ft_share_rows(s, option, s->parts, first) : NULL;
    int is_done = cursors && order;
    for (int64_t part = 0; is_done && part < s->parts; part++)
        for (int64_t place = first[part]; place < first[part + 1]; place++) ft_cut_row(&s->a, order[place], option[FT_PANEL], cursors + part * s->panels, NULL);
    for (int64_t block = 0; is_done && block < blocks; block++) {
        int64_t groups = (cursors[block] + s->height - 1) / s->height;
        s->part_ptr[block] = (int32_t)s->groups, cursors[block] = s->groups * s->height;
        s->part_ptr[block + 1] = (int32_t)(s->groups += groups);
    }
    is_done = is_done && s->groups <= INT32_MAX && (s->lines = malloc((size_t)(s->groups * s->height + 1) * sizeof *s->lines));
    int64_t parts = is_done ? s->parts : 0;
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic) reduction(& : is_done) if (parts > 1)
#endif
    for (int64_t part = 0; part < parts; part++) {
        for (int64_t place = first[part]; place < first[part + 1]; place++) ft_cut_row(&s->a, order[place], option[FT_PANEL], cursors + part * s->panels, s->lines);
        for (int64_t block = part * s->panels; block < (part + 1) * s->panels; block++) {
            int64_t line = s->part_ptr[block] * s->height;
            is_done &= ft_finish_lines(s, s->lines + line, cursors[block] - line, option[FT_SORTED]);
        }
    }
    free(cursors), free(first), free(order);
    return is_done;
}

/* Once a section of one part is placed, shares it out by the work that each group really takes. */
static int ft_share_groups(ft_section *s, const int64_t *option, int64_t parts) {
    int64_t *before = calloc((size_t)s->groups + 1, sizeof *before);
    if (!before) return 0;
    for (int64_t group = 0; group < s->groups; group++) {
        int64_t work = s->cells[group + 1] - s->cells[group] + 2 * s->height;
        for (const ft_line *line = s->lines + group * s->height; option[FT_REST_HEIGHT] && line < s->lines + (group + 1) * s->height; line++)
            for (int32_t entry = line->first; entry < line->first + line->length; entry++) work += option[FT_REST_COST] * (s->step[entry] == FT_LEFT_OUT);
        before[group + 1] = before[group] + (option[FT_SPLIT] == FT_SPLIT_ROWS ? 1 : work);
    }
    ft_partition(before, s->groups, s->parts = parts, s->part_ptr);
    free(before);
    return 1;
}

/* Gathers what the main section left out, part by part. Returns 0 when memory runs out. */
static int ft_gather_rest(const ft_section *lead, ft_section *rest) {
    int64_t entries = 0, longest = rest->height > 1 ? FT_REST_LONGEST : INT32_MAX;
    for (int64_t entry = 0; entry < lead->a.ptr[lead->a.rows]; entry++) entries += lead->step[entry] == FT_LEFT_OUT;
    int64_t begun = entries < lead->groups * lead->height ? entries : lead->groups * lead->height;
    int32_t *idx = malloc((size_t)(2 * entries + 2) * sizeof *idx), kept = 0;
    if (!idx) return 0;
    int32_t *source = idx + entries + 1;
    rest->a = (ft_matrix){0, lead->a.cols, idx, idx, source};
    rest->lines = malloc((size_t)(begun + entries / longest + rest->parts * rest->height) * sizeof *rest->lines);
    rest->part_ptr = calloc((size_t)rest->parts + 1, sizeof *rest->part_ptr);
    if (!rest->lines || !rest->part_ptr) return 0;
    for (int64_t part = 0; part < rest->parts; part++) {
        ft_line *lines = rest->lines + rest->groups * rest->height;
        const ft_line *own = lead->lines + lead->part_ptr[part * lead->panels] * lead->height;
        int64_t count = 0;
        for (; own < lead->lines + lead->part_ptr[(part + 1) * lead->panels] * lead->height; own++) {
            int32_t first = kept;
            for (int32_t entry = own->first; entry < own->first + own->length; entry++) {
                idx[kept] = lead->a.idx[entry], source[kept] = lead->a.source ? lead->a.source[entry] : entry;
                kept += lead->step[entry] == FT_LEFT_OUT;
            }
            for (int64_t at = first; at < kept; at += longest) lines[count++] = (ft_line){own->row, (int32_t)at, (int32_t)(kept - at < longest ? kept - at : longest)};
        }
        if (!ft_finish_lines(rest, lines, count, rest->height > 1 ? FT_REST_WINDOW : 1)) return 0;
        rest->part_ptr[part + 1] = (int32_t)(rest->groups += (count + rest->height - 1) / rest->height);
    }
    return ft_place(rest, entries);
}

/* Room for each part's copy of a tile of the dense operand, and the columns that each panel needs of it.
 * Returns how many columns are copied for a tile. */
static int64_t ft_allocate_scratch(const ft_section *s, int64_t lanes, int64_t parts, ft_packed *packed, int *failed) {
    int32_t *range = ft_allocate(packed, "panel_cols", 8 * s->parts * s->panels, failed), widest = 0;
    int64_t *size = ft_allocate(packed, "scratch_cols", 8, failed);
    int64_t copied = 0;
    if (*failed) return 0;
    for (int64_t block = 0; block < s->parts * s->panels; block++, range += 2) {
        ft_columns_of(s, s->part_ptr[block] * s->height, s->part_ptr[block + 1] * s->height, range);
        if (range[1] - range[0] > widest) widest = range[1] - range[0];
        copied += range[1] - range[0];
    }
    *size = ((int64_t)widest + 15) / 16 * 16;
    ft_allocate(packed, "scratch", *size * lanes * parts * (int64_t)sizeof(ft_real), failed);
    return copied;
}

static const char *ft_build(ft_section *lead, ft_section *rest, const int64_t *option, const ft_real *values, ft_packed *packed) {
    int64_t entries = lead->a.ptr[lead->a.rows], parts = ft_count_parts(option), row_parts = option[FT_SPLIT] == FT_SPLIT_LANES ? 1 : parts;
    if (lead->index_bits == 16 && !lead->is_delta && lead->a.cols > 1 << 16) return "the columns do not fit 16-bit indices";
    if (lead->a.cols < lead->span && entries > 0) return "the matrix is narrower than a step";
    int is_shared_first = option[FT_PANEL] || option[FT_SORTED] > FT_SHARED_WINDOW || option[FT_REORDER] == FT_REORDER_WITHIN_PARTS;
    lead->parts = is_shared_first ? row_parts : 1;
    lead->panels = option[FT_PANEL] && lead->a.cols ? (lead->a.cols - 1) / option[FT_PANEL] + 1 : 1;
    if (lead->panels > ft_most_cells(entries)) return "there would be more panels than entries";
    lead->part_ptr = calloc((size_t)(row_parts * lead->panels + 1), sizeof *lead->part_ptr);
    if (!lead->part_ptr || !ft_arrange(lead, option) || !ft_place(lead, entries)) return "out of memory";
    if (lead->cells[lead->groups] > ft_most_cells(entries)) return "the format would store too many zeros";
    if (!is_shared_first && !ft_share_groups(lead, option, row_parts)) return "out of memory";
    rest->parts = row_parts;
    if (rest->height && !ft_gather_rest(lead, rest)) return "out of memory";
    if (rest->height && rest->cells[rest->groups] > INT32_MAX) return "the format would store too many zeros";

    int failed = 0, keeps_order = !lead->format->has_fill && !lead->format->has_runs && !lead->has_row_of && !lead->a.source;
    int64_t *part_count = ft_allocate(packed, "parts", 8, &failed), *panels = ft_allocate(packed, "panels", 8, &failed);
    int64_t *extent = ft_allocate(packed, "extent", 16, &failed), *calls = ft_allocate(packed, "calls", 8, &failed);
    int32_t *slot = keeps_order ? NULL : ft_allocate(packed, "slot", 4 * entries, &failed);
    if (option[FT_PACKED_LANES] && ft_allocate_scratch(lead, option[FT_PACKED_LANES], parts, packed, &failed) > ft_most_cells(entries))
        return "copying the dense operand would outweigh the product";
    if (failed) return "out of memory";
    *part_count = parts, *panels = lead->panels, *calls = 0, extent[0] = entries, extent[1] = lead->cells[lead->groups];
    int64_t chunk = option[FT_SPLIT] == FT_SPLIT_DYNAMIC ? 1 : option[FT_CHUNKS];
    const char *refusal = ft_store(lead, 0, chunk, values, slot, packed);
    return refusal || !rest->height ? refusal : ft_store(rest, 1, chunk, values, slot, packed);
}

/* Packs a valid matrix. Returns NULL, or why the format does not fit it. */
static const char *ft_pack(const ft_format *format, const int64_t *option, ft_matrix a, const ft_real *values, ft_packed *packed) {
    ft_section lead = {
        .format = format, .a = a, .height = option[FT_HEIGHT], .width = option[FT_WIDTH], .span = option[FT_SPAN],
        .least = option[FT_LEAST], .longest = option[FT_LONGEST], .index_bits = option[FT_INDEX_BITS], .is_delta = option[FT_DELTA],
        .has_row_of = option[FT_SORTED] > 1 || option[FT_REORDER] || option[FT_PANEL]};
    ft_section rest = {
        .format = option[FT_REST_HEIGHT] > 1 ? &ft_sell : &ft_csr, .height = option[FT_REST_HEIGHT], .width = 1, .span = 1,
        .index_bits = option[FT_REST_INDEX_BITS], .has_row_of = 1, .panels = 1};
    const char *refusal = NULL;
    int transposes = option[FT_TRANSPOSED] ? 1 : (format->needs_sorted_rows || option[FT_PANEL]) && !ft_is_sorted(&a) ? 2 : 0;
    while (!refusal && transposes--)
        if (!ft_transpose(&lead.a)) refusal = "out of memory";
    if (!refusal) refusal = ft_build(&lead, &rest, option, values, packed);
    if (refusal) ft_release(packed);
    ft_close(&lead), ft_close(&rest);
    return refusal;
}
