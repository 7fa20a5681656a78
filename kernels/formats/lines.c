/* The lines of the primary section: the rows are ordered, partitioned among threads, and cut into column panels. */

enum {
    FT_ROW_COST = 2 /* Writing a row of the output costs about as much as this many entries. */
};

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
    ft_line *buffer = (ft_line *)malloc((size_t)(count < window ? count + 1 : window) * sizeof *buffer);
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
    int32_t *cursors = (int32_t *)malloc((size_t)parts * sizeof *cursors);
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
    int64_t *work_before = (int64_t *)calloc((size_t)groups + 1, sizeof *work_before);
    int32_t *similarity_order = options->reorders ? ft_order_by_columns(&section->matrix) : NULL;
    int32_t *order = NULL;
    if (work_before && (similarity_order || !options->reorders)) {
        order = (int32_t *)malloc((size_t)(rows + 1) * sizeof *order);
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
    int64_t *cursors = (int64_t *)calloc((size_t)blocks, sizeof *cursors);
    int32_t *part_start = (int32_t *)malloc((size_t)(section->parts + 1) * sizeof *part_start);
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
        section->lines =
            (ft_line *)ft_allocate_array(section->groups * section->options.height * (int64_t)sizeof(ft_line));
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
    int64_t *work_before = (int64_t *)calloc((size_t)section->groups + 1, sizeof *work_before);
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
