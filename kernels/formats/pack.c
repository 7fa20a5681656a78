/* The CPU's packer for the sections of a matrix. It orders the rows, partitions them among threads, cuts them into
 * column panels, and collects the remainder.
 *
 * Threads take parts, and no two parts share a row. The first panel of the primary section has a line for every row of
 * its part, so it initialises the output. The kernel then adds the other panels and the remainder. */

enum {
    FT_REMAINDER_LINE_ENTRIES = 64,  /* A remainder in SELL has its lines cut to this length. */
    FT_REMAINDER_SORT_WINDOW = 2048, /* A remainder in SELL has its lines sorted in windows of this size. */
    FT_ROW_COST = 2,                 /* Writing a row of the output costs about as much as this many entries. */
    FT_SCRATCH_COL_MULTIPLE = 16     /* Rounding a tile's copy up to this many columns keeps each part's aligned. */
};

/* Returns whether the entries of every row are sorted by column. */
static inline int ft_has_sorted_rows(const ft_matrix *matrix) {
    int is_sorted = 1;
    for (int64_t row = 0; row < matrix->rows; row++) {
        for (int64_t entry = (int64_t)matrix->ptr[row] + 1; entry < matrix->ptr[row + 1]; entry++) {
            is_sorted &= matrix->idx[entry] >= matrix->idx[entry - 1];
        }
    }
    return is_sorted;
}

/* How the kernel's threads share the matrix. */
typedef struct {
    int64_t count;             /* The number of parts in all. */
    int64_t chunk;             /* The consecutive parts that one thread takes. */
    const int32_t *block_rows; /* The first row of each part, followed by the total, or NULL if the packer chooses. */
} ft_parts;

/* Returns the parts that the options ask for. Any blocks of rows must be in `packed` already. */
static inline ft_parts ft_choose_parts(const ft_matrix_options *options, const ft_packed *packed) {
    if (options->follows_row_blocks) {
        int64_t chunk = ft_get_scalar(packed, "blocks_per_thread");
        return (ft_parts){ft_get_scalar(packed, "threads") * chunk, chunk, ft_find(packed, "block_rows")};
    }
    int64_t threads = options->is_threaded ? ft_count_threads() : 1;
    return (ft_parts){threads * options->chunks, options->is_dynamic ? 1 : options->chunks, NULL};
}

/* Partitions groups into contiguous parts of about equal work. `work_before` is the prefix sum of the groups' work,
 * with the total at its end. A group belongs to the part in which its midpoint lies. */
static inline void ft_partition(const int64_t *work_before, int64_t groups, int64_t parts, int32_t *part_ptr) {
    int64_t group = 0;
    for (int64_t part = 0; part < parts; part++) {
        double twice_target = 2 * (double)work_before[groups] * (double)part / (double)parts;
        while (group < groups && (double)(work_before[group] + work_before[group + 1]) < twice_target) {
            group++;
        }
        part_ptr[part] = (int32_t)group;
    }
    part_ptr[parts] = (int32_t)groups;
}

/* Sorts the lines by length, and pads their last group with empty lines. Returns 0 if memory runs out.
 *
 * Where the rows of lines are stored, the padding comes first in its group and names the row of the first real line.
 * The kernel then overwrites whatever it wrote for the padding. */
static inline int ft_sort_and_pad_lines(const ft_section *section, ft_line *lines, int64_t count, int64_t window) {
    ft_line *buffer = malloc((size_t)(count < window ? count + 1 : window) * sizeof *buffer);
    if (!buffer) {
        return 0;
    }
    ft_sort_lines(lines, buffer, count, window);
    free(buffer);

    int64_t real_lines = count % section->options.height;
    int64_t empty_lines = real_lines ? section->options.height - real_lines : 0;
    ft_line *last_group = lines + count - real_lines;
    ft_line *padding = section->options.has_row_of ? last_group : lines + count;
    if (section->options.has_row_of) {
        memmove(last_group + empty_lines, last_group, (size_t)real_lines * sizeof *last_group);
    }
    for (int64_t line = 0; line < empty_lines; line++) {
        padding[line] = (ft_line){last_group[section->options.has_row_of ? empty_lines : 0].row, 0, 0};
    }
    return 1;
}

/* Fills `order` so that each part keeps its rows, in the sequence that `similarity_order` gives them. `group_part` is
 * temporary memory with an element for each group. Returns 0 if memory runs out. */
static inline int ft_reorder_within_parts(const ft_section *section, const int32_t *similarity_order, int64_t parts,
                                          const int32_t *part_start, int64_t *group_part, int32_t *order) {
    int32_t *cursors = malloc((size_t)parts * sizeof *cursors);
    if (!cursors) {
        return 0;
    }
    for (int64_t part = 0; part < parts; part++) {
        cursors[part] = part_start[part];
        for (int64_t row = part_start[part]; row < part_start[part + 1]; row += section->options.height) {
            group_part[row / section->options.height] = part;
        }
    }
    for (int64_t position = 0; position < section->matrix.rows; position++) {
        int32_t row = similarity_order[position];
        order[cursors[group_part[row / section->options.height]]++] = row;
    }
    free(cursors);
    return 1;
}

/* Orders the rows and partitions them, in whole groups. It sets `part_start` to each part's first position in the
 * order, followed by the total: to `block_rows`, unless that is NULL. Returns the order, which the caller frees, or
 * NULL if memory runs out. */
static inline int32_t *ft_partition_rows(const ft_section *section, const ft_matrix_options *options, int64_t parts,
                                         const int32_t *block_rows, int32_t *part_start) {
    const int32_t *ptr = section->matrix.ptr;
    int64_t rows = section->matrix.rows;
    int64_t groups = (rows + section->options.height - 1) / section->options.height;
    int64_t *work_before = calloc((size_t)groups + 1, sizeof *work_before);
    int32_t *similarity_order = options->reorders ? ft_order_by_columns(&section->matrix) : NULL;
    int32_t *order = NULL;
    if (work_before && (similarity_order || !options->reorders)) {
        order = malloc((size_t)(rows + 1) * sizeof *order);
    }

    if (order) {
        for (int64_t position = 0; position < rows; position++) {
            order[position] =
                options->reorders && !options->keeps_rows_in_parts ? similarity_order[position] : (int32_t)position;
        }
        int64_t position = 0;
        for (int64_t group = 0; group < groups; group++) {
            work_before[group + 1] = work_before[group];
            for (; position < rows && position < (group + 1) * section->options.height; position++) {
                int32_t row = order[position];
                work_before[group + 1] += options->balances_rows ? 1 : FT_ROW_COST + (int64_t)ptr[row + 1] - ptr[row];
            }
        }
        ft_partition(work_before, groups, parts, part_start);
        /* The boundaries are converted from groups to rows. */
        for (int64_t part = 0; part <= parts; part++) {
            int64_t first_row = part_start[part] < groups ? part_start[part] * section->options.height : rows;
            part_start[part] = block_rows ? block_rows[part] : (int32_t)first_row;
        }
    }
    if (order && options->keeps_rows_in_parts &&
        !ft_reorder_within_parts(section, similarity_order, parts, part_start, work_before, order)) {
        free(order);
        order = NULL;
    }
    free(work_before);
    free(similarity_order);
    return order;
}

/* Cuts a row into one line for panel 0, and one for each other panel in which it has entries. Each line advances its
 * panel's cursor. With `lines` NULL, they are only counted. */
static inline void ft_cut_row(const ft_matrix *matrix, int32_t row, int64_t panel_cols, int64_t *cursors,
                              ft_line *lines) {
    int32_t first = matrix->ptr[row];
    int32_t row_end = matrix->ptr[row + 1];
    int32_t panel = 0;
    for (;;) {
        int32_t end = panel_cols ? first : row_end;
        while (end < row_end && matrix->idx[end] < (panel + 1) * panel_cols) {
            end++;
        }
        if (lines) {
            lines[cursors[panel]] = (ft_line){row, first, end - first};
        }
        cursors[panel]++;
        if (end == row_end) {
            return;
        }
        first = end;
        panel = (int32_t)(matrix->idx[first] / panel_cols);
    }
}

/* Builds the lines of the primary section, for `section->parts` parts. Returns 0 if memory runs out. */
static int ft_build_lines(ft_section *section, const ft_matrix_options *options, const int32_t *block_rows) {
    /* A block is one panel of one part. */
    int64_t blocks = section->parts * section->panels;
    int64_t *cursors = calloc((size_t)blocks, sizeof *cursors);
    int32_t *part_start = malloc((size_t)(section->parts + 1) * sizeof *part_start);
    int32_t *order = part_start ? ft_partition_rows(section, options, section->parts, block_rows, part_start) : NULL;
    int succeeded = cursors && order;

    /* The first pass counts each block's lines. Its cursor is then set to its first line. */
    for (int64_t part = 0; succeeded && part < section->parts; part++) {
        for (int64_t position = part_start[part]; position < part_start[part + 1]; position++) {
            ft_cut_row(&section->matrix, order[position], options->panel_cols, cursors + part * section->panels, NULL);
        }
    }
    for (int64_t block = 0; succeeded && block < blocks; block++) {
        int64_t groups = (cursors[block] + section->options.height - 1) / section->options.height;
        section->part_ptr[block] = (int32_t)section->groups;
        cursors[block] = section->groups * section->options.height;
        section->groups += groups;
        section->part_ptr[block + 1] = (int32_t)section->groups;
    }
    succeeded = succeeded && section->groups <= INT32_MAX;
    if (succeeded) {
        section->lines = malloc((size_t)(section->groups * section->options.height + 1) * sizeof *section->lines);
        succeeded = section->lines != NULL;
    }

    /* The second pass stores the lines. */
    int64_t parts = succeeded ? section->parts : 0;
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic) reduction(& : succeeded) if (parts > 1)
#endif
    for (int64_t part = 0; part < parts; part++) {
        for (int64_t position = part_start[part]; position < part_start[part + 1]; position++) {
            ft_cut_row(&section->matrix, order[position], options->panel_cols, cursors + part * section->panels,
                       section->lines);
        }
        for (int64_t block = part * section->panels; block < (part + 1) * section->panels; block++) {
            int64_t first_line = section->part_ptr[block] * section->options.height;
            succeeded &= ft_sort_and_pad_lines(section, section->lines + first_line, cursors[block] - first_line,
                                               options->sort_window);
        }
    }
    free(cursors);
    free(part_start);
    free(order);
    return succeeded;
}

/* Partitions a section that was placed as a single part. Each group's work is then known exactly, with its fill and
 * its entries in the remainder. Returns 0 if memory runs out. */
static int ft_partition_groups(ft_section *section, const ft_matrix_options *options, int64_t parts) {
    int64_t *work_before = calloc((size_t)section->groups + 1, sizeof *work_before);
    if (!work_before) {
        return 0;
    }
    for (int64_t group = 0; group < section->groups; group++) {
        int64_t work = section->cell_ptr[group + 1] - section->cell_ptr[group] + FT_ROW_COST * section->options.height;
        if (section->left_out) {
            const ft_line *lines = section->lines + group * section->options.height;
            for (const ft_line *line = lines; line < lines + section->options.height; line++) {
                for (int32_t entry = line->first; entry < line->first + line->length; entry++) {
                    work += options->remainder_cost * (section->entry_step[entry] == FT_IN_REMAINDER);
                }
            }
        }
        work_before[group + 1] = work_before[group] + (options->balances_rows ? 1 : work);
    }
    section->parts = parts;
    ft_partition(work_before, section->groups, parts, section->part_ptr);
    free(work_before);
    return 1;
}

/* Collects and places the entries that the primary section left out. Each stays in the part of its row. Returns 0 if
 * memory runs out. */
static int ft_build_remainder(const ft_section *primary, ft_section *remainder) {
    int64_t max_length = remainder->options.height > 1 ? FT_REMAINDER_LINE_ENTRIES : INT32_MAX;
    int64_t entries = primary->left_out;

    /* The remainder's matrix has no row offsets, so its `ptr` only marks the allocation. Both of its arrays have one
     * extra element, for the branchless copy below. */
    int32_t *idx = malloc((size_t)(2 * entries + 2) * sizeof *idx);
    if (!idx) {
        return 0;
    }
    int32_t *source = idx + entries + 1;
    remainder->matrix = (ft_matrix){0, primary->matrix.cols, idx, idx, source};

    /* Each primary line begins at most one line. Further lines come from cutting long ones, and from padding. */
    int64_t primary_lines = primary->groups * primary->options.height;
    int64_t max_lines = (entries < primary_lines ? entries : primary_lines) + entries / max_length +
                        remainder->parts * remainder->options.height;
    remainder->lines = malloc((size_t)max_lines * sizeof *remainder->lines);
    remainder->part_ptr = calloc((size_t)remainder->parts + 1, sizeof *remainder->part_ptr);
    if (!remainder->lines || !remainder->part_ptr) {
        return 0;
    }

    int32_t copied = 0;
    for (int64_t part = 0; part < remainder->parts; part++) {
        ft_line *lines = remainder->lines + remainder->groups * remainder->options.height;
        int64_t count = 0;
        const ft_line *part_lines =
            primary->lines + primary->part_ptr[part * primary->panels] * primary->options.height;
        const ft_line *part_end =
            primary->lines + primary->part_ptr[(part + 1) * primary->panels] * primary->options.height;
        for (const ft_line *line = part_lines; line < part_end; line++) {
            int32_t line_start = copied;
            for (int32_t entry = line->first; entry < line->first + line->length; entry++) {
                idx[copied] = primary->matrix.idx[entry];
                source[copied] = primary->matrix.source ? primary->matrix.source[entry] : entry;
                copied += primary->entry_step[entry] == FT_IN_REMAINDER;
            }
            for (int64_t first = line_start; first < copied; first += max_length) {
                int64_t length = copied - first < max_length ? copied - first : max_length;
                lines[count++] = (ft_line){line->row, (int32_t)first, (int32_t)length};
            }
        }
        if (!ft_sort_and_pad_lines(remainder, lines, count,
                                   remainder->options.height > 1 ? FT_REMAINDER_SORT_WINDOW : 1)) {
            return 0;
        }
        remainder->groups += (count + remainder->options.height - 1) / remainder->options.height;
        remainder->part_ptr[part + 1] = (int32_t)remainder->groups;
    }
    return ft_place_entries(remainder, entries);
}

/* Allocates the workspace in which each part copies a tile of the dense operand, and records the columns that each
 * panel needs. Returns the number of columns that all the panels copy for one tile. */
static int64_t ft_allocate_scratch(const ft_section *section, int64_t tile_width, int64_t parts, ft_packed *packed,
                                   int *failed) {
    ft_col_range *ranges =
        ft_allocate(packed, "panel_cols", section->parts * section->panels * (int64_t)sizeof *ranges, failed);
    int64_t *scratch_cols = ft_allocate(packed, "scratch_cols", sizeof *scratch_cols, failed);
    if (*failed) {
        return 0;
    }
    int32_t max_cols = 0;
    int64_t copied_cols = 0;
    for (int64_t block = 0; block < section->parts * section->panels; block++) {
        ft_find_col_range(section, section->part_ptr[block] * section->options.height,
                          section->part_ptr[block + 1] * section->options.height, &ranges[block]);
        int32_t cols = ranges[block].end - ranges[block].first;
        if (cols > max_cols) {
            max_cols = cols;
        }
        copied_cols += cols;
    }
    *scratch_cols =
        ((int64_t)max_cols + FT_SCRATCH_COL_MULTIPLE - 1) / FT_SCRATCH_COL_MULTIPLE * FT_SCRATCH_COL_MULTIPLE;
    ft_allocate(packed, "scratch", *scratch_cols * tile_width * parts * (int64_t)sizeof(ft_real), failed);
    return copied_cols;
}

/* Assigns every entry to a step of one of the sections. Returns NULL, or the reason for a failure. */
static const char *ft_lay_out_sections(ft_section *primary, ft_section *remainder, const ft_matrix_options *options,
                                       ft_parts parts) {
    int64_t entries = primary->matrix.ptr[primary->matrix.rows];
    int64_t cols = primary->matrix.cols;
    if (primary->options.index_bits == 16 && !primary->options.is_delta && cols > FT_16_BIT_COLS) {
        return "the columns do not fit 16-bit indices";
    }
    if (cols < primary->options.span && entries > 0) {
        return "the matrix is narrower than a step";
    }

    primary->parts = options->partitions_first ? parts.count : 1;
    primary->panels = options->panel_cols && cols ? (cols - 1) / options->panel_cols + 1 : 1;
    if (primary->panels * (parts.block_rows ? parts.chunk : 1) > ft_max_cells(entries)) {
        return "there would be more panels than entries";
    }
    primary->part_ptr = calloc((size_t)(parts.count * primary->panels + 1), sizeof *primary->part_ptr);
    if (!primary->part_ptr || !ft_build_lines(primary, options, parts.block_rows) ||
        !ft_place_entries(primary, entries)) {
        return "out of memory";
    }
    if (primary->cell_ptr[primary->groups] > ft_max_cells(entries)) {
        return "the format would store too many zeros";
    }
    if (!options->partitions_first && !ft_partition_groups(primary, options, parts.count)) {
        return "out of memory";
    }

    remainder->parts = parts.count;
    if (remainder->options.height && !ft_build_remainder(primary, remainder)) {
        return "out of memory";
    }
    if (remainder->options.height && remainder->cell_ptr[remainder->groups] > INT32_MAX) {
        return "the format would store too many zeros";
    }
    return NULL;
}

/* Writes both sections, and the scalars and the workspace of the kernel. Returns NULL, or the reason for a failure. */
static const char *ft_store_sections(const ft_section *primary, const ft_section *remainder,
                                     const ft_matrix_options *options, ft_parts parts, const ft_real *values,
                                     ft_packed *packed) {
    int64_t entries = primary->matrix.ptr[primary->matrix.rows];
    int failed = 0;
    ft_put_scalar(packed, "parts", parts.count, &failed);
    ft_put_scalar(packed, "panels", primary->panels, &failed);
    int32_t *slot =
        options->keeps_entry_order ? NULL : ft_allocate(packed, "slot", entries * (int64_t)sizeof *slot, &failed);
    if (options->tile_width) {
        int64_t copied_cols = ft_allocate_scratch(primary, options->tile_width, parts.count, packed, &failed);
        if (copied_cols > ft_max_cells(entries)) {
            return "copying the dense operand would outweigh the product";
        }
    }

    int findings = 0;
    failed = failed || !ft_store_section(primary, FT_PRIMARY, parts.chunk, values, slot, packed, &findings);
    if (!failed && remainder->options.height) {
        failed = !ft_store_section(remainder, FT_REMAINDER, parts.chunk, values, slot, packed, &findings);
    }
    ft_put_scalar(packed, "has_shared_cells", findings & FT_HAS_SHARED_CELLS, &failed);
    if (findings & FT_HAS_DISTANT_COLS) {
        return "the columns of some rows lie too far apart for 16-bit indices";
    }
    if ((findings & FT_HAS_SHARED_CELLS) && options->keeps_entries_apart) {
        return "repeated entries would share a cell";
    }
    return failed ? "out of memory" : NULL;
}

/* Packs a valid matrix in a primary section, and in a remainder if there are two sections. Returns NULL, or the reason
 * why the format does not fit it. */
static const char *ft_pack_sections(const ft_matrix_options *options, const ft_section_options *sections,
                                    int64_t section_count, const ft_matrix *matrix, const ft_real *values,
                                    ft_packed *packed) {
    ft_section primary = {.options = sections[FT_PRIMARY], .matrix = *matrix};
    ft_section remainder = {.panels = 1};
    if (section_count > FT_REMAINDER) {
        remainder.options = sections[FT_REMAINDER];
    }

    /* A transpose has sorted rows, so transposing twice sorts the matrix. */
    int transpositions = 0;
    if (options->is_transposed) {
        transpositions = 1;
    } else if ((primary.options.format.needs_sorted_rows || options->panel_cols) && !ft_has_sorted_rows(matrix)) {
        transpositions = 2;
    }
    const char *error = NULL;
    for (; !error && transpositions > 0; transpositions--) {
        if (!ft_transpose(&primary.matrix)) {
            error = "out of memory";
        }
    }

    int64_t first_allocation = packed->count;
    ft_parts parts = ft_choose_parts(options, packed);
    if (!error) {
        error = ft_lay_out_sections(&primary, &remainder, options, parts);
    }
    if (!error) {
        error = ft_store_sections(&primary, &remainder, options, parts, values, packed);
    }
    ft_prefix_names(packed, first_allocation, options->request);
    ft_free_section(&primary);
    ft_free_section(&remainder);
    return error;
}
