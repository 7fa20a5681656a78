/* The packer for the sections of a matrix. For a GPU there is one part.
 *
 * A CPU's threads take parts, and no two parts share a row. The first panel of the primary section has a line for every
 * row of its part, so it initialises the output. The kernel then adds the other panels and the remainder. */

enum {
    FT_SCRATCH_COL_MULTIPLE = 16 /* Rounding a tile's copy up to this many columns keeps each part's aligned. */
};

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
        return (ft_parts){ft_get_scalar(packed, "threads") * chunk, chunk,
                          (const int32_t *)ft_find(packed, "block_rows")};
    }
    int64_t threads = options->is_threaded ? ft_count_threads() : 1;
    return (ft_parts){threads * options->chunks, options->is_dynamic ? 1 : options->chunks, NULL};
}

/* Allocates the workspace in which each part copies a tile of the dense operand, and records the columns that each
 * panel needs. Returns the number of columns that all the panels copy for one tile. */
static int64_t ft_allocate_scratch(const ft_section *section, int64_t tile_width, int64_t parts, ft_packed *packed,
                                   int *failed) {
    ft_col_range *ranges = (ft_col_range *)ft_allocate(
        packed, "panel_cols", section->parts * section->panels * (int64_t)sizeof *ranges, failed);
    int64_t *scratch_cols = (int64_t *)ft_allocate(packed, "scratch_cols", sizeof *scratch_cols, failed);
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

/* Assigns the entries of the primary section to steps. The limits on its size follow from the `entries` of the whole
 * matrix. Returns NULL, or the reason for a failure. */
static const char *ft_lay_out_primary(ft_section *primary, const ft_matrix_options *options, ft_parts parts,
                                      int64_t entries) {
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
    primary->part_ptr = (int32_t *)calloc((size_t)(parts.count * primary->panels + 1), sizeof *primary->part_ptr);
    if (!primary->part_ptr || !ft_build_lines(primary, options, parts.block_rows) ||
        !ft_place_entries(primary, primary->matrix.ptr[primary->matrix.rows])) {
        return "out of memory";
    }
    if (primary->cell_ptr[primary->groups] > (options->accepts_any_fill ? INT32_MAX : ft_max_cells(entries))) {
        return "the format would store too many zeros";
    }
    int64_t lines = primary->groups * primary->options.height;
    if (options->has_narrow_offsets && entries + lines + primary->cell_ptr[primary->groups] > FT_MAX_NARROW_ELEMENTS) {
        return "the matrix is too large for 32-bit offsets";
    }
    return options->partitions_first || ft_partition_groups(primary, options, parts.count) ? NULL : "out of memory";
}

/* Assigns all other entries to steps of the remainder. Returns NULL, or the reason for a failure. */
static const char *ft_lay_out_remainder(const ft_section *primary, ft_left_out *left_out, const ft_real *values,
                                        ft_section *remainder) {
    if (primary->options.is_symmetric) {
        ft_mark_left_out_pairs(primary, values, left_out);
    } else if (!ft_mark_left_out(primary, left_out)) {
        return "out of memory";
    }
    if (!ft_build_remainder(primary, left_out, remainder)) {
        return "out of memory";
    }
    return remainder->cell_ptr[remainder->groups] > INT32_MAX ? "the format would store too many zeros" : NULL;
}

/* Writes both sections, and the scalars and the workspace of the kernel. Returns NULL, or the reason for a failure. */
static const char *ft_store_sections(const ft_section *primary, const ft_section *remainder,
                                     const ft_matrix_options *options, ft_parts parts, const ft_real *values,
                                     ft_packed *packed) {
    int64_t entries = primary->matrix.ptr[primary->matrix.rows];
    int failed = 0;
    ft_put_scalar(packed, "parts", parts.count, &failed);
    ft_put_scalar(packed, "panels", primary->panels, &failed);
    ft_put_scalar(packed, "groups", primary->groups, &failed);
    ft_put_scalar(packed, "rest_groups", remainder->groups, &failed);
    int32_t *slot =
        options->has_slots ? (int32_t *)ft_allocate(packed, "slot", entries * (int64_t)sizeof *slot, &failed) : NULL;
    if (options->tile_width) {
        int64_t copied_cols = ft_allocate_scratch(primary, options->tile_width, parts.count, packed, &failed);
        if (copied_cols > ft_max_cells(entries)) {
            return "copying the dense operand would outweigh the product";
        }
    }

    int findings = 0;
    ft_buffers buffers;
    failed = failed || !ft_allocate_section(primary, FT_PRIMARY, packed, &buffers);
    if (!failed) {
        findings |= ft_store_section(primary, FT_PRIMARY, parts.chunk, values, buffers, slot);
        const char *error = ft_compress_section(primary, &buffers, packed);
        if (error) {
            return error;
        }
    }
    if (!failed && remainder->options.height) {
        failed = !ft_allocate_section(remainder, FT_REMAINDER, packed, &buffers);
        findings |= failed ? 0 : ft_store_section(remainder, FT_REMAINDER, parts.chunk, values, buffers, slot);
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

/* Transposes, renumbers and sorts the matrix, as far as the options need that. Returns NULL, or the reason for a
 * failure. */
static const char *ft_arrange_matrix(const ft_matrix_options *options, const ft_section_options *primary,
                                     ft_matrix *matrix, ft_packed *packed) {
    int needs_sorted_rows = primary->format.needs_sorted_rows || primary->is_symmetric || options->panel_cols;
    if (options->is_transposed && !ft_transpose(matrix)) {
        return "out of memory";
    }
    if (options->renumbers) {
        return ft_renumber(options, matrix, needs_sorted_rows, packed);
    }
    /* A transpose has sorted rows. */
    int must_sort = needs_sorted_rows && !options->is_transposed && !ft_has_sorted_rows(matrix);
    return must_sort && !ft_permute(matrix, NULL, NULL, 1) ? "out of memory" : NULL;
}

/* Packs a valid matrix in a primary section, and in a remainder if there are two sections. Returns NULL, or the reason
 * why the format does not fit it. */
static const char *ft_pack_sections(const ft_matrix_options *options, const ft_section_options *sections,
                                    int64_t section_count, const ft_matrix *matrix, const ft_real *values,
                                    ft_packed *packed) {
    ft_section primary = FT_ZEROED;
    ft_section remainder = FT_ZEROED;
    primary.options = sections[FT_PRIMARY];
    remainder.panels = 1;
    if (section_count > FT_REMAINDER) {
        remainder.options = sections[FT_REMAINDER];
    }
    int64_t first_allocation = packed->count;
    ft_parts parts = ft_choose_parts(options, packed);

    ft_left_out left_out = {*matrix, NULL, 0};
    const char *error = options->cuts_rows ? ft_cut_into_pieces(&left_out.matrix, parts.count, packed) : NULL;
    if (!error) {
        error = ft_arrange_matrix(options, &primary.options, &left_out.matrix, packed);
    }
    if (!primary.options.is_symmetric) {
        primary.matrix = left_out.matrix;
    } else if (!error) {
        error = ft_take_half(&primary, &left_out, values, parts.count, packed);
        parts.block_rows = primary.part_rows;
    }
    if (!error) {
        error = ft_lay_out_primary(&primary, options, parts, matrix->ptr[matrix->rows]);
    }
    remainder.parts = parts.count;
    if (!error && remainder.options.height) {
        error = ft_lay_out_remainder(&primary, &left_out, values, &remainder);
    }
    free(left_out.is_left_out);
    if (primary.options.is_symmetric) {
        ft_free_matrix(&left_out.matrix);
    }

    if (!error) {
        error = ft_store_sections(&primary, &remainder, options, parts, values, packed);
    }
    ft_prefix_names(packed, first_allocation, options->request);
    ft_free_section(&primary);
    ft_free_section(&remainder);
    return error;
}
