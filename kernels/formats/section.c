/* The storage that all sparse formats share. */

enum {
    FT_LOOKAHEAD = 64,        /* Prefetching reads indices up to this many steps past the last. */
    FT_PREFETCHED_LINES = 16, /* Storing a line prefetches the values of the line that comes this many later. */
    FT_PLACEMENT_TASKS = 256  /* Threads take the groups in about this many dynamic chunks. */
};

/* A section while it is being packed. */
typedef struct {
    ft_section_options options; /* Its format and its layout. */
    ft_matrix matrix;           /* The entries that the lines refer to. */
    int64_t groups;             /* The number of groups. */
    int64_t runs;               /* The number of runs in each group. */
    int64_t parts;              /* The number of parts, which threads take. */
    int64_t panels;             /* The number of column panels in each part. */
    int64_t left_out;           /* The number of entries that the format leaves to the remainder. */
    ft_line *lines;             /* The lines, `height` for each group. */
    int32_t *part_ptr;          /* The first group of each panel of each part, followed by the total. */
    int32_t *step_ptr;          /* The first step of each run of each group, followed by the total. */
    int64_t *cell_ptr;          /* The first cell of each group, followed by the total. */
    int32_t *entry_step;        /* This is as in ft_placement. */
    uint8_t *entry_offset;      /* This is as in ft_placement. */
    const int32_t *part_rows;   /* In symmetric storage, the first row of each part, followed by the total. */
} ft_section;

/* Frees the section's temporary arrays. */
static inline void ft_free_section(ft_section *section) {
    free(section->lines);
    free(section->part_ptr);
    free(section->step_ptr);
    free(section->cell_ptr);
    free(section->entry_step);
    free(section->entry_offset);
    ft_free_matrix(&section->matrix);
}

/* Returns a bit mask of the lines that have cells in a run. Run 0 has all of them, and the masks count down. */
static inline uint32_t ft_run_lines(const ft_section *section, int64_t run) {
    return (uint32_t)(section->runs - run);
}

/* Returns the number of cells in each step of a run. */
static inline int64_t ft_cells_per_step(const ft_section *section, int64_t run) {
    return section->options.format.has_runs ? __builtin_popcount(ft_run_lines(section, run))
                                            : section->options.height * section->options.width;
}

/* Returns the number of column indices in each step. */
static inline int64_t ft_indices_per_step(const ft_section *section) {
    return section->options.format.has_index_per_row ? section->options.height : 1;
}

/* Narrows a placement to the columns of a group's own part. In symmetric storage a step writes the rows of all its
 * columns, even those of its fill. */
static inline ft_placement ft_within_part(const ft_section *section, ft_placement placement, int64_t group) {
    int64_t part = 0;
    for (int64_t end = section->parts; end - part > 1;) {
        int64_t middle = (part + end) / 2;
        if (section->part_ptr[middle] <= group) {
            part = middle;
        } else {
            end = middle;
        }
    }
    placement.first_col = section->part_rows[part];
    placement.cols = section->part_rows[part + 1];
    return placement;
}

/* Calls the format's `place` on every group, and computes `step_ptr` and `cell_ptr`. Returns 0 if memory runs out. */
static int ft_place_entries(ft_section *section, int64_t entries) {
    section->runs = section->options.format.has_runs ? (1 << section->options.height) - 1 : 1;
    section->step_ptr = (int32_t *)calloc((size_t)(section->groups * section->runs + 1), sizeof *section->step_ptr);
    section->cell_ptr = (int64_t *)calloc((size_t)section->groups + 1, sizeof *section->cell_ptr);
    if (!section->step_ptr || !section->cell_ptr) {
        return 0;
    }
    /* A format that neither reads the columns nor leaves any entry out puts a line's entries in consecutive steps. */
    if (section->options.format.needs_sorted_rows || section->options.max_line_entries) {
        section->entry_step = (int32_t *)ft_allocate_array(entries * (int64_t)sizeof *section->entry_step);
        section->entry_offset = (uint8_t *)ft_prefer_huge_pages(calloc((size_t)entries + 1, 1), entries);
        if (!section->entry_step || !section->entry_offset) {
            return 0;
        }
    }

    ft_placement placement = FT_ZEROED;
    placement.idx = section->matrix.idx;
    placement.entries = entries;
    placement.cols = section->matrix.cols;
    placement.height = section->options.height;
    placement.width = section->options.width;
    placement.span = section->options.span;
    placement.min_step_entries = section->options.min_step_entries;
    placement.max_line_entries = section->options.max_line_entries;
    placement.entry_step = section->entry_step;
    placement.entry_offset = section->entry_offset;
    ft_place *place = ft_place_functions[section->options.format_number];
    int64_t left_out = 0;
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic, 1 + section->groups / FT_PLACEMENT_TASKS) reduction(+ : left_out)
#endif
    for (int64_t group = 0; group < section->groups; group++) {
        const ft_line *lines = section->lines + group * placement.height;
        int32_t *step_counts = section->step_ptr + group * section->runs + 1;
        if (section->part_rows) {
            const ft_placement narrowed = ft_within_part(section, placement, group);
            left_out += place(&narrowed, lines, step_counts);
        } else {
            left_out += place(&placement, lines, step_counts);
        }
    }
    section->left_out = left_out;

    /* Prefix sums turn the counts into offsets. No group has more steps than entries, so the total fits 32 bits. */
    int64_t position = 0;
    for (int64_t group = 0; group < section->groups; group++) {
        section->cell_ptr[group + 1] = section->cell_ptr[group];
        for (int64_t run = 0; run < section->runs; run++) {
            section->cell_ptr[group + 1] += section->step_ptr[position + 1] * ft_cells_per_step(section, run);
            section->step_ptr[position + 1] += section->step_ptr[position];
            position++;
        }
    }
    return 1;
}

/* A half-open range of columns. */
typedef struct {
    int32_t first; /* The lowest column. */
    int32_t end;   /* The column after the highest. */
} ft_col_range;

/* Finds the columns that a range of lines touches. If the lines have no entries, both bounds are 0. */
static inline void ft_find_col_range(const ft_section *section, int64_t first_line, int64_t end_line,
                                     ft_col_range *range) {
    int32_t min_col = INT32_MAX;
    int32_t max_col = -1;
    for (const ft_line *line = section->lines + first_line; line < section->lines + end_line; line++) {
        for (int32_t entry = line->first; entry < line->first + line->length; entry++) {
            if (section->matrix.idx[entry] < min_col) {
                min_col = section->matrix.idx[entry];
            }
            if (section->matrix.idx[entry] > max_col) {
                max_col = section->matrix.idx[entry];
            }
        }
    }
    range->first = max_col < 0 ? 0 : min_col;
    range->end = max_col + 1;
}

/* The buffers of a section that a kernel reads. One that the section does not need is NULL. */
typedef struct {
    int32_t *part_ptr; /* The first group of each panel of each part, followed by the total. */
    int32_t *step_ptr; /* The first step of each run of each group, followed by the total. */
    int32_t *cell_ptr; /* The first cell of each group, in a format with runs. */
    int32_t *row_of;   /* The row of each line. */
    int32_t *base;     /* The column that each group's indices are relative to. */
    void *index;       /* The column index of each step, or of each cell, in `index_bits` bits. */
    ft_real *value;    /* The value of each cell. */
    uint8_t *present;  /* For each cell, 1 if it holds an entry and 0 if it is fill. */
    uint8_t *pick;     /* The column of each cell, as an offset from its step's index. */
    int32_t *position; /* The caller's entry in each cell. A fill cell has that of another cell of its group. */
} ft_buffers;

/* What storing a section has found. The values are bits. */
enum {
    FT_HAS_DISTANT_COLS = 1, /* The columns of some group do not fit relative indices. */
    FT_HAS_SHARED_CELLS = 2  /* Some repeated entries were added up in one cell. */
};

/* Returns the value, or another NaN if its bits are all ones. Those bits mark fill. */
static inline ft_real ft_unlike_fill(ft_real value) {
    ft_bits bits;
    memcpy(&bits, &value, sizeof bits);
    bits -= bits == (ft_bits)-1;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

/* Stores a column index in the section's width. */
static inline void ft_store_index(const ft_section *section, void *index, int64_t position, int32_t col) {
    if (section->options.index_bits == 16) {
        ((uint16_t *)index)[position] = (uint16_t)col;
    } else {
        ((int32_t *)index)[position] = col;
    }
}

/* Writes one group to the buffers. Unless `slot` is NULL, it records there each entry's cell, XORed with `slot_mask`.
 * Returns the FT_HAS_ bits of what it has found. */
static inline __attribute__((always_inline)) int ft_store_group(const ft_section *section, int64_t group,
                                                                const ft_real *values, const ft_buffers buffers,
                                                                int32_t *slot, int32_t slot_mask) {
    const ft_format format = section->options.format;
    const ft_line *lines = section->lines + group * section->options.height;
    const int32_t *step_ptr = section->step_ptr + group * section->runs;
    ft_col_range range = {0, 0};
    if (buffers.base) {
        ft_find_col_range(section, group * section->options.height, (group + 1) * section->options.height, &range);
        buffers.base[group] = range.first;
    }
    if (buffers.cell_ptr) {
        buffers.cell_ptr[group] = (int32_t)section->cell_ptr[group];
    }

    int64_t run_first_cell[FT_MAX_RUNS + 1];
    run_first_cell[0] = section->cell_ptr[group];
    for (int64_t run = 1; run < section->runs; run++) {
        run_first_cell[run] =
            run_first_cell[run - 1] + (step_ptr[run] - step_ptr[run - 1]) * ft_cells_per_step(section, run - 1);
    }
    for (int64_t run = 0; run < section->runs; run++) {
        buffers.step_ptr[group * section->runs + run] = step_ptr[run];
    }

    /* Fill repeats a column that the group reads anyway, so that it causes no cache miss. */
    int32_t recent_col = 0;
    for (int line = 0; line < section->options.height; line++) {
        recent_col = lines[line].length ? section->matrix.idx[lines[line].first] : recent_col;
    }

    int is_distant = section->options.index_bits == 16 && range.end - range.first > FT_16_BIT_COLS;
    int findings = is_distant ? FT_HAS_DISTANT_COLS : 0;
    int32_t source = 0;
    for (int line = 0; line < section->options.height; line++) {
        const ft_line current = lines[line];
        if (buffers.row_of) {
            buffers.row_of[group * section->options.height + line] = current.row;
        }
        for (int32_t entry = current.first; entry < current.first + current.length; entry++) {
            int64_t step = section->entry_step ? section->entry_step[entry] : entry - current.first;
            int64_t offset = section->entry_step ? section->entry_offset[entry] : 0;
            int64_t run = format.has_runs ? offset : 0;
            if (step == FT_IN_REMAINDER) {
                continue;
            }
            int64_t cell_in_step = format.has_runs
                                       ? __builtin_popcount(ft_run_lines(section, run) & ((1u << line) - 1))
                                       : line * section->options.width + (section->options.width > 1 ? offset : 0);
            int64_t cell = run_first_cell[run] + step * ft_cells_per_step(section, run) + cell_in_step;
            source = section->matrix.source ? section->matrix.source[entry] : entry;
            recent_col = section->matrix.idx[entry];
            /* In a format with runs, `offset` is the run, and the step's index is the column itself. */
            int32_t index = recent_col - range.first - (int32_t)(offset - run);
            ft_store_index(section, buffers.index, format.has_index_per_row ? cell : step_ptr[run] + step, index);
            ft_real value = values[source];
            if (section->options.is_symmetric && recent_col == current.row) {
                value *= (ft_real)0.5;
            }
            if (buffers.present && buffers.present[cell]) {
                value += buffers.value[cell];
                findings |= FT_HAS_SHARED_CELLS;
            }
            buffers.value[cell] = ft_unlike_fill(value);
            if (buffers.position) {
                buffers.position[cell] = source;
            }
            if (slot) {
                slot[source] = (int32_t)cell ^ slot_mask;
            }
            if (buffers.present) {
                buffers.present[cell] = 1;
            }
            if (buffers.pick) {
                buffers.pick[cell] = (uint8_t)offset;
            }
        }
        /* The fill after a short line needs valid indices too. */
        for (int64_t step = (int64_t)step_ptr[0] + current.length; format.has_index_per_row && step < step_ptr[1];
             step++) {
            ft_store_index(section, buffers.index, step * section->options.height + line, recent_col - range.first);
        }
    }
    if (buffers.position && buffers.present) {
        for (int64_t cell = section->cell_ptr[group]; cell < section->cell_ptr[group + 1]; cell++) {
            buffers.position[cell] = buffers.present[cell] ? buffers.position[cell] : source;
        }
    }
    return findings;
}

/* Prefetches what the next groups will be stored from. Sorting and panels scatter a group's lines over the matrix. */
static inline void ft_prefetch_groups(const ft_section *section, int64_t group, const ft_real *values) {
    const ft_matrix matrix = section->matrix;
    const int64_t height = section->options.height;
    const int64_t end = (group + 1) * height;
    if (!matrix.source || end + 2 * FT_PREFETCHED_LINES > section->groups * height) {
        return;
    }
    for (const ft_line *line = section->lines + group * height; line < section->lines + end; line++) {
        __builtin_prefetch(matrix.idx + line[2 * FT_PREFETCHED_LINES].first);
        __builtin_prefetch(matrix.source + line[2 * FT_PREFETCHED_LINES].first);
        if (line[FT_PREFETCHED_LINES].length) {
            __builtin_prefetch(values + matrix.source[line[FT_PREFETCHED_LINES].first]);
        }
    }
}

/* The two sections of a packed matrix. */
typedef enum {
    FT_PRIMARY,
    FT_REMAINDER
} ft_section_kind;

/* Allocates the buffers of a section. The names of the remainder's begin with `rest_`. Returns 0 if memory runs out. */
static int ft_allocate_section(const ft_section *section, ft_section_kind kind, ft_packed *packed,
                               ft_buffers *allocated) {
    int64_t steps = section->step_ptr[section->groups * section->runs];
    int64_t indices = (steps + FT_LOOKAHEAD) * ft_indices_per_step(section);
    int64_t cells = section->cell_ptr[section->groups];
    int failed = 0;
    ft_buffers buffers = FT_ZEROED;
#define FT_ALLOCATE(name, count, element_bytes) \
    ft_allocate(packed, kind == FT_REMAINDER ? "rest_" name : name, (count) * (int64_t)(element_bytes), &failed)
    buffers.part_ptr = (int32_t *)FT_ALLOCATE("part_ptr", section->parts * section->panels + 1, sizeof(int32_t));
    buffers.step_ptr = (int32_t *)FT_ALLOCATE("step_ptr", section->groups * section->runs + 1, sizeof(int32_t));
    buffers.index = FT_ALLOCATE("index", indices, section->options.index_bits / 8);
    buffers.value = (ft_real *)FT_ALLOCATE("value", cells, sizeof(ft_real));
    if (section->options.format.has_runs) {
        buffers.cell_ptr = (int32_t *)FT_ALLOCATE("cell_ptr", section->groups, sizeof(int32_t));
    }
    if (section->options.has_row_of) {
        buffers.row_of = (int32_t *)FT_ALLOCATE("row_of", section->groups * section->options.height, sizeof(int32_t));
    }
    if (section->options.is_delta) {
        buffers.base = (int32_t *)FT_ALLOCATE("base", section->groups, sizeof(int32_t));
    }
    if (section->options.format.has_fill) {
        buffers.present = (uint8_t *)FT_ALLOCATE("present", cells, sizeof(uint8_t));
    }
    if (section->options.format.has_picks) {
        buffers.pick = (uint8_t *)FT_ALLOCATE("pick", cells, sizeof(uint8_t));
    }
    if (section->options.has_positions) {
        buffers.position = (int32_t *)FT_ALLOCATE("position", cells, sizeof(int32_t));
    }
    *allocated = buffers;
    return !failed;
}

/* Writes the buffers of a section. One thread takes `chunk` consecutive parts. Returns the FT_HAS_ bits of what it has
 * found. */
static int ft_store_section(const ft_section *section, ft_section_kind kind, int64_t chunk, const ft_real *values,
                            const ft_buffers buffers, int32_t *slot) {
    int64_t steps = section->step_ptr[section->groups * section->runs];
    int64_t indices_per_step = ft_indices_per_step(section);
    const int32_t *part_ptr = section->part_ptr;
    memcpy(buffers.part_ptr, part_ptr, (size_t)(section->parts * section->panels + 1) * sizeof *part_ptr);

    /* This loop has the kernel's schedule, so that each page is first touched by the thread that will read it. */
    int findings = 0;
#ifdef _OPENMP
#pragma omp parallel for schedule(static, chunk) reduction(| : findings) if (section->parts > chunk)
#endif
    for (int64_t part = 0; part < section->parts; part++) {
        int64_t first_group = part_ptr[part * section->panels];
        int64_t end_group = part_ptr[(part + 1) * section->panels];
        /* No store can alias this local copy, so its fields stay in registers. */
        const ft_section local_section = *section;

        size_t part_cells = (size_t)(section->cell_ptr[end_group] - section->cell_ptr[first_group]);
        if (buffers.present) {
            int fill_byte = section->options.marks_fill ? FT_NAN_BYTE : 0;
            memset(buffers.value + section->cell_ptr[first_group], fill_byte, part_cells * sizeof(ft_real));
            memset(buffers.present + section->cell_ptr[first_group], 0, part_cells);
        }
        if (buffers.pick) {
            memset(buffers.pick + section->cell_ptr[first_group], 0, part_cells);
        }
        int32_t slot_mask = kind == FT_REMAINDER ? ~0 : 0;
        for (int64_t group = first_group; group < end_group; group++) {
            ft_prefetch_groups(&local_section, group, values);
            findings |= ft_store_group(&local_section, group, values, buffers, slot, slot_mask);
        }
    }

    buffers.step_ptr[section->groups * section->runs] = (int32_t)steps;
    for (int64_t position = steps * indices_per_step; position < (steps + FT_LOOKAHEAD) * indices_per_step;
         position++) {
        ft_store_index(section, buffers.index, position, 0);
    }
    (void)chunk; /* It is unused without OpenMP. */
    return findings;
}

/* Replaces the values of one request's sections, and keeps their pattern.
 *
 * The buffer `slot` gives the cell of each of the caller's entries, and is absent if they are stored in order. A
 * negative slot is the bitwise complement of a cell in `rest_value`, which holds the remainder section's values. */
FT_HELPER void ft_update_sections(const ft_packed *packed, int64_t request, const ft_real *values) {
    const ft_allocation *slots = ft_find_in_request(packed, request, "slot");
    const ft_allocation *primary = ft_find_in_request(packed, request, "value");
    ft_real *value = (ft_real *)primary->data;
    if (!slots) {
        for (int64_t entry = 0; entry < primary->bytes / (int64_t)sizeof *value; entry++) {
            value[entry] = ft_unlike_fill(values[entry]);
        }
        return;
    }

    const int32_t *slot = (const int32_t *)slots->data;
    int64_t entries = slots->bytes / (int64_t)sizeof *slot;
    const ft_allocation *remainder = ft_find_in_request(packed, request, "rest_value");
    ft_real *remainder_value = remainder ? (ft_real *)remainder->data : value;
    int64_t has_shared_cells = *(const int64_t *)ft_find_in_request(packed, request, "has_shared_cells")->data;
    for (int64_t entry = 0; has_shared_cells && entry < entries; entry++) {
        *(slot[entry] < 0 ? remainder_value + ~slot[entry] : value + slot[entry]) = 0;
    }
    for (int64_t entry = 0; entry < entries; entry++) {
        ft_real *cell = slot[entry] < 0 ? remainder_value + ~slot[entry] : value + slot[entry];
        *cell = ft_unlike_fill(has_shared_cells ? *cell + values[entry] : values[entry]);
    }
    ft_update_codes(packed, request);
}
