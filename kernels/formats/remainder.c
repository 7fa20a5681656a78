/* The remainder: a second section, for the entries that the primary one leaves out. */

enum {
    FT_REMAINDER_LINE_ENTRIES = 64, /* A remainder in SELL has its lines cut to this length. */
    FT_REMAINDER_SORT_WINDOW = 2048 /* A remainder in SELL has its lines sorted in windows of this size. */
};

/* Some of a matrix's entries. */
typedef struct {
    ft_matrix matrix;     /* The whole matrix. */
    uint8_t *is_left_out; /* For each of its entries, 1 if it belongs to the remainder. It may be NULL if none does. */
    int64_t count;        /* The number of entries that do. */
} ft_left_out;

/* Marks the entries that the format of a section has left out. Returns 0 if memory runs out. */
static int ft_mark_left_out(const ft_section *section, ft_left_out *left_out) {
    int64_t entries = section->matrix.ptr[section->matrix.rows];
    left_out->count = section->left_out;
    if (!left_out->count) {
        return 1;
    }
    uint8_t *is_left_out = (uint8_t *)ft_allocate_array(entries);
    const int32_t *entry_step = section->entry_step;
    for (int64_t entry = 0; is_left_out && entry < entries; entry++) {
        is_left_out[entry] = entry_step[entry] == FT_IN_REMAINDER;
    }
    left_out->is_left_out = is_left_out;
    return is_left_out != NULL;
}

/* Moves the marked entries of one row to `idx` and `source`, and returns their number. It may write one element more
 * than that, since the copy is branchless. */
static inline int32_t ft_take_left_out(const ft_left_out *left_out, int32_t row, int32_t *idx, int32_t *source) {
    const ft_matrix matrix = left_out->matrix;
    uint8_t *is_left_out = left_out->is_left_out;
    int32_t end = matrix.ptr[row + 1];
    int32_t taken = 0;
    for (int32_t entry = matrix.ptr[row]; entry < end; entry++) {
        idx[taken] = matrix.idx[entry];
        source[taken] = matrix.source ? matrix.source[entry] : entry;
        taken += is_left_out[entry];
        is_left_out[entry] = 0;
    }
    return taken;
}

/* Collects and places the marked entries. Each stays in the part of its row. Returns 0 if memory runs out. */
static int ft_build_remainder(const ft_section *primary, const ft_left_out *left_out, ft_section *remainder) {
    int64_t height = remainder->options.height;
    int64_t max_length = height > 1 ? FT_REMAINDER_LINE_ENTRIES : INT32_MAX;
    int64_t entries = left_out->count;

    /* The remainder's matrix has no row offsets, so its `ptr` only marks the allocation. */
    int32_t *idx = (int32_t *)ft_allocate_array((2 * entries + 2) * (int64_t)sizeof *idx);
    if (!idx) {
        return 0;
    }
    int32_t *source = idx + entries + 1;
    remainder->matrix = (ft_matrix){0, primary->matrix.cols, idx, idx, source};

    /* Each row begins at most one line. Further lines come from cutting long ones, and from padding. */
    int64_t rows = left_out->matrix.rows;
    int64_t max_lines = (entries < rows ? entries : rows) + entries / max_length + remainder->parts * height;
    remainder->lines = (ft_line *)ft_allocate_array(max_lines * (int64_t)sizeof *remainder->lines);
    remainder->part_ptr = (int32_t *)calloc((size_t)remainder->parts + 1, sizeof *remainder->part_ptr);
    if (!remainder->lines || !remainder->part_ptr) {
        return 0;
    }

    int32_t copied = 0;
    for (int64_t part = 0; part < remainder->parts; part++) {
        ft_line *lines = remainder->lines + remainder->groups * height;
        int64_t count = 0;
        /* A part's first panel has a line for each of its rows. Padding names a row again, and finds nothing left. */
        const int32_t *first_panel = primary->part_ptr + part * primary->panels;
        const ft_line *end = primary->lines + first_panel[1] * primary->options.height;
        for (const ft_line *line = primary->lines + first_panel[0] * primary->options.height;
             line < end && copied < entries; line++) {
            int32_t line_start = copied;
            copied += ft_take_left_out(left_out, line->row, idx + copied, source + copied);
            for (int64_t first = line_start; first < copied; first += max_length) {
                int64_t length = copied - first < max_length ? copied - first : max_length;
                lines[count++] = (ft_line){line->row, (int32_t)first, (int32_t)length};
            }
        }
        if (!ft_sort_and_pad_lines(remainder, lines, count, height > 1 ? FT_REMAINDER_SORT_WINDOW : 1)) {
            return 0;
        }
        remainder->groups += (count + height - 1) / height;
        remainder->part_ptr[part + 1] = (int32_t)remainder->groups;
    }
    return ft_place_entries(remainder, entries);
}
