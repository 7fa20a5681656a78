/* The sparse operand of a loop nest, in coordinate (COO) or compressed sparse fibre (CSF) form. This code is valid as
 * C and as C++.
 *
 * Each nest that uses the operand has a traversal: the entries, sorted in the nest's order of the modes. Entries with
 * equal coordinates in the first `slice_modes` modes form a slice, and those with equal coordinates in the first
 * `fibre_modes` form a fibre. Either level may be absent. A coordinate is stored at the outermost level that fixes it.
 *
 * index        The integer arrays of all the traversals. Each traversal has scalars that give where each starts.
 * short_index  With `has_short_coords`, the coordinates that are stored for each entry lie here instead, in 16 bits.
 * value        The values in the order of each traversal.
 * source       For each of those values, the position of the caller's entry. */

/* The scalars of a traversal. All but the last are offsets of arrays in `index` or `short_index`. */
enum {
    FT_COORDS0_OFFSET,   /* The coordinates at depth 0. */
    FT_COORDS1_OFFSET,   /* The coordinates at depth 1. */
    FT_COORDS2_OFFSET,   /* The coordinates at depth 2. */
    FT_SLICE_PTR_OFFSET, /* The first fibre, or the first entry, of each slice. */
    FT_FIBRE_PTR_OFFSET, /* The first entry of each fibre. */
    FT_PART_PTR_OFFSET,  /* The first slice, or the first entry, of each part. */
    FT_POSITIONS_OFFSET, /* The caller's position of each entry. */
    FT_SLICE_COUNT,      /* The number of slices. */
    FT_TRAVERSAL_SCALARS /* The number of scalars. */
};

/* The names by which the kernel takes those scalars. The number of the traversal follows each. */
static const char *const ft_traversal_scalar_names[FT_TRAVERSAL_SCALARS] = {
    "first_at", "second_at", "third_at", "slices_at", "fibres_at", "parts_at", "places_at", "slices",
};

enum {
    FT_PREFETCH_PADDING = 64,  /* This many zeros follow each array of coordinates, for a prefetch to read. */
    FT_SLICE_COST = 2,         /* When parts are balanced, a slice costs as much as this many entries. */
    FT_TRAVERSAL_ARRAYS = 6,   /* The arrays of a traversal that may have an element for each entry or slice. */
    FT_16_BIT_EXTENT = 1 << 16 /* The largest extent that 16-bit coordinates can address. */
};

/* A slice of a traversal. */
typedef struct {
    int32_t first;       /* The position of its first entry in the traversal. */
    int32_t length;      /* The number of entries. */
    int32_t outer_coord; /* Its coordinate in the outermost mode. */
} ft_slice;

/* Returns whether two of the caller's entries have equal coordinates in the traversal's first `depth` modes. */
static inline int ft_share_prefix(const ft_tensor *tensor, const ft_traversal_options *options, int64_t depth,
                                  int32_t left, int32_t right) {
    while (depth--) {
        const int32_t *coords = tensor->coords[options->modes[depth]];
        if (coords[left] != coords[right]) {
            return 0;
        }
    }
    return 1;
}

/* Sorts `source` by one mode with a stable counting sort, unless it is sorted already. `buffer` must have an element
 * for each entry. Returns 0 if memory runs out. */
static int ft_sort_by_mode(const ft_tensor *tensor, int64_t mode, int32_t *source, int32_t *buffer) {
    const int32_t *coords = tensor->coords[mode];
    int64_t sorted = 1;
    while (sorted < tensor->entries && coords[source[sorted - 1]] <= coords[source[sorted]]) {
        sorted++;
    }
    if (sorted >= tensor->entries) {
        return 1;
    }

    int32_t *cursors = (int32_t *)calloc((size_t)tensor->extent[mode] + 1, sizeof *cursors);
    if (!cursors) {
        return 0;
    }
    for (int64_t entry = 0; entry < tensor->entries; entry++) {
        cursors[(int64_t)coords[entry] + 1]++;
    }
    for (int64_t coord = 0; coord < tensor->extent[mode]; coord++) {
        cursors[coord + 1] += cursors[coord];
    }
    for (int64_t entry = 0; entry < tensor->entries; entry++) {
        buffer[cursors[coords[source[entry]]]++] = source[entry];
    }
    memcpy(source, buffer, (size_t)tensor->entries * sizeof *source);
    free(cursors);
    return 1;
}

/* Returns whether the caller's entries are in the traversal's lexicographic order already. */
static inline int ft_is_in_traversal_order(const ft_tensor *tensor, const ft_traversal_options *options) {
    const int64_t *modes = options->modes;
    for (int64_t entry = 1; entry < tensor->entries; entry++) {
        int64_t depth = 0;
        while (depth + 1 < tensor->modes &&
               tensor->coords[modes[depth]][entry - 1] == tensor->coords[modes[depth]][entry]) {
            depth++;
        }
        if (tensor->coords[modes[depth]][entry - 1] > tensor->coords[modes[depth]][entry]) {
            return 0;
        }
    }
    return 1;
}

/* Fills `source` with the caller's entries in the traversal's order. Returns 0 if memory runs out. */
static inline int ft_order_entries(const ft_tensor *tensor, const ft_traversal_options *options, int32_t *source,
                                   int32_t *buffer) {
    for (int64_t entry = 0; entry < tensor->entries; entry++) {
        source[entry] = (int32_t)entry;
    }
    if (!options->sorts_entries || ft_is_in_traversal_order(tensor, options)) {
        return 1;
    }
    /* This is a radix sort, which begins with the innermost mode. */
    for (int64_t depth = tensor->modes - 1; depth >= 0; depth--) {
        if (!ft_sort_by_mode(tensor, options->modes[depth], source, buffer)) {
            return 0;
        }
    }
    return 1;
}

/* Compares slices for qsort: by decreasing length, and then by increasing coordinate. */
static int ft_compare_slices(const void *left_slice, const void *right_slice) {
    const ft_slice *left = (const ft_slice *)left_slice;
    const ft_slice *right = (const ft_slice *)right_slice;
    if (left->length != right->length) {
        return (left->length < right->length) - (left->length > right->length);
    }
    return (left->outer_coord > right->outer_coord) - (left->outer_coord < right->outer_coord);
}

/* Lists the slices of the ordered entries, and returns their number. A traversal with no slice level gets one slice
 * that holds every entry. */
static int64_t ft_find_slices(const ft_tensor *tensor, const ft_traversal_options *options, const int32_t *source,
                              ft_slice *slices) {
    const int32_t *outer_coords = tensor->coords[options->modes[0]];
    int64_t slice_modes = options->slice_modes;
    if (!slice_modes) {
        ft_slice whole = {0, (int32_t)tensor->entries, 0};
        slices[0] = whole;
        return 1;
    }
    int64_t count = 0;
    int64_t first = 0;
    while (options->has_empty_slices ? count < tensor->extent[options->modes[0]] : first < tensor->entries) {
        int32_t outer_coord = options->has_empty_slices ? (int32_t)count : outer_coords[source[first]];
        int64_t end = first;
        while (end < tensor->entries && outer_coords[source[end]] == outer_coord &&
               ft_share_prefix(tensor, options, slice_modes, source[first], source[end])) {
            end++;
        }
        ft_slice slice = {(int32_t)first, (int32_t)(end - first), outer_coord};
        slices[count++] = slice;
        first = end;
    }
    return count;
}

/* Sorts each window of slices by decreasing length, and moves their entries in `source` to match. Unless `block_rows`
 * is NULL, a window ends where a block of rows does. */
static void ft_sort_slices(const ft_tensor *tensor, int64_t window, const int32_t *block_rows, int32_t *source,
                           int32_t *buffer, ft_slice *slices, int64_t slice_count) {
    int64_t block = 0;
    for (int64_t first = 0; first < slice_count;) {
        while (block_rows && slices[first].outer_coord >= block_rows[block + 1]) {
            block++;
        }
        int64_t end = first + 1;
        while (end < slice_count && end - first < window &&
               (!block_rows || slices[end].outer_coord < block_rows[block + 1])) {
            end++;
        }
        qsort(slices + first, (size_t)(end - first), sizeof *slices, ft_compare_slices);
        first = end;
    }
    memcpy(buffer, source, (size_t)tensor->entries * sizeof *source);
    int64_t position = 0;
    for (int64_t slice = 0; slice < slice_count; slice++) {
        memcpy(source + position, buffer + slices[slice].first, (size_t)slices[slice].length * sizeof *source);
        slices[slice].first = (int32_t)position;
        position += slices[slice].length;
    }
}

/* Appends the start of each part, and then the total, at `cursor`. Returns the new end.
 *
 * A part starts at a slice. If there are no slices it starts at an entry, and sorted entries with the same outermost
 * coordinate stay in one part. Unless `block_rows` is NULL, the parts are those blocks of rows. */
static int32_t *ft_append_partition(const ft_tensor *tensor, const ft_traversal_options *options, const int32_t *source,
                                    const ft_slice *slices, int64_t slice_count, int64_t parts,
                                    const int32_t *block_rows, int32_t *cursor) {
    int64_t start = 0;
    for (int64_t part = 0; part <= parts; part++) {
        if (block_rows && options->slice_modes) {
            while (start < slice_count && slices[start].outer_coord < block_rows[part]) {
                start++;
            }
        } else if (block_rows) {
            while (start < tensor->entries && tensor->coords[0][source[start]] < block_rows[part]) {
                start++;
            }
        } else if (options->slice_modes) {
            int64_t work_before = (tensor->entries + FT_SLICE_COST * slice_count) * part / parts;
            while (start < slice_count && slices[start].first + FT_SLICE_COST * start < work_before) {
                start++;
            }
        } else {
            int64_t entries_before = tensor->entries * part / parts;
            if (start < entries_before) {
                start = entries_before;
            }
            while (options->sorts_entries && start && start < tensor->entries &&
                   ft_share_prefix(tensor, options, 1, source[start - 1], source[start])) {
                start++;
            }
        }
        *cursor++ = (int32_t)start;
    }
    return cursor;
}

/* Appends a traversal's levels and 32-bit coordinates to `index` at `cursor`, and records their offsets in `scalars`.
 * `fibre_starts` is temporary memory with an element for each entry. Returns the new end. */
static int32_t *ft_append_levels(const ft_tensor *tensor, const ft_traversal_options *options, const int32_t *source,
                                 const ft_slice *slices, int64_t slice_count, int32_t *fibre_starts,
                                 const int32_t *index, int32_t *cursor, int64_t *scalars) {
    int64_t fibre_modes = options->fibre_modes;
    int64_t fibre_count = 0;
    scalars[FT_SLICE_COUNT] = slice_count;
    scalars[FT_SLICE_PTR_OFFSET] = cursor - index;
    for (int64_t slice = 0; slice < slice_count; slice++) {
        *cursor++ = fibre_modes ? (int32_t)fibre_count : slices[slice].first;
        for (int32_t entry = slices[slice].first; fibre_modes && entry < slices[slice].first + slices[slice].length;
             entry++) {
            if (entry == slices[slice].first ||
                !ft_share_prefix(tensor, options, fibre_modes, source[entry - 1], source[entry])) {
                fibre_starts[fibre_count++] = entry;
            }
        }
    }
    *cursor++ = (int32_t)(fibre_modes ? fibre_count : tensor->entries);

    scalars[FT_FIBRE_PTR_OFFSET] = cursor - index;
    for (int64_t fibre = 0; fibre < fibre_count; fibre++) {
        *cursor++ = fibre_starts[fibre];
    }
    *cursor++ = (int32_t)tensor->entries;

    for (int64_t depth = 0; depth < tensor->modes; depth++) {
        const int32_t *coords = tensor->coords[options->modes[depth]];
        if (options->has_short_coords && depth >= options->slice_modes && depth >= fibre_modes) {
            continue;
        }
        scalars[FT_COORDS0_OFFSET + depth] = cursor - index;
        if (depth < options->slice_modes) {
            for (int64_t slice = 0; slice < slice_count; slice++) {
                *cursor++ = depth ? coords[source[slices[slice].first]] : slices[slice].outer_coord;
            }
        } else if (depth < fibre_modes) {
            for (int64_t fibre = 0; fibre < fibre_count; fibre++) {
                *cursor++ = coords[source[fibre_starts[fibre]]];
            }
        } else {
            for (int64_t entry = 0; entry < tensor->entries; entry++) {
                *cursor++ = coords[source[entry]];
            }
        }
        for (int padding = 0; padding < FT_PREFETCH_PADDING; padding++) {
            *cursor++ = 0;
        }
    }

    scalars[FT_POSITIONS_OFFSET] = cursor - index;
    for (int64_t entry = 0; options->has_positions && entry < tensor->entries; entry++) {
        *cursor++ = source[entry];
    }
    return cursor;
}

/* Appends each entry's coordinates in 16 bits to the first `length` elements of `short_index`, and records their
 * offsets in `scalars`. Returns the new length. */
static int64_t ft_append_short_coords(const ft_tensor *tensor, const ft_traversal_options *options,
                                      const int32_t *source, uint16_t *short_index, int64_t length, int64_t *scalars) {
    int64_t first_depth = options->fibre_modes ? options->fibre_modes : options->slice_modes;
    for (int64_t depth = first_depth; depth < tensor->modes; depth++) {
        scalars[FT_COORDS0_OFFSET + depth] = length;
        for (int64_t entry = 0; entry < tensor->entries; entry++) {
            short_index[length++] = (uint16_t)tensor->coords[options->modes[depth]][source[entry]];
        }
        for (int padding = 0; padding < FT_PREFETCH_PADDING; padding++) {
            short_index[length++] = 0;
        }
    }
    return length;
}

/* Replaces the values of one request's traversals, and keeps their pattern. */
static void ft_update_fibres(const ft_packed *packed, int64_t request, const ft_real *values) {
    const ft_allocation *sources = ft_find_in_request(packed, request, "source");
    const int32_t *source = (const int32_t *)sources->data;
    ft_real *value = (ft_real *)ft_find_in_request(packed, request, "value")->data;
    for (int64_t cell = 0; cell < sources->bytes / (int64_t)sizeof *source; cell++) {
        value[cell] = values[source[cell]];
    }
}

/* Returns the number of parts of a traversal. */
static inline int64_t ft_count_traversal_parts(const ft_traversal_options *options, const ft_packed *packed) {
    int64_t chunks = options->follows_row_blocks ? ft_get_scalar(packed, "blocks_per_thread") : options->chunks;
    return chunks ? ft_get_scalar(packed, "threads") * chunks : 1;
}

/* Packs a valid tensor, once for each traversal. Returns NULL, or the reason for a failure. */
static const char *ft_pack_fibres(const ft_fibre_options *shared_options, const ft_traversal_options *all_options,
                                  int64_t traversals, const ft_tensor *tensor, const ft_real *values,
                                  ft_packed *packed) {
    int64_t first_allocation = packed->count;
    int64_t cells = traversals * tensor->entries;

    /* The lengths of the arrays are not known before sorting, so these are upper bounds. */
    int64_t max_slices = tensor->entries + 1;
    int64_t index_capacity = 0;
    int64_t short_capacity = 0;
    for (int64_t traversal = 0; traversal < traversals; traversal++) {
        const ft_traversal_options *options = all_options + traversal;
        if (options->has_empty_slices && tensor->extent[options->modes[0]] > max_slices) {
            max_slices = tensor->extent[options->modes[0]];
        }
        index_capacity +=
            FT_TRAVERSAL_ARRAYS * (max_slices + FT_PREFETCH_PADDING) + ft_count_traversal_parts(options, packed);
        short_capacity += options->has_short_coords * tensor->modes * (tensor->entries + FT_PREFETCH_PADDING);
    }
    if (short_capacity && (tensor->extent[0] > FT_16_BIT_EXTENT || tensor->extent[1] > FT_16_BIT_EXTENT ||
                           tensor->extent[2] > FT_16_BIT_EXTENT)) {
        return "the coordinates do not fit 16 bits";
    }

    int failed = 0;
    ft_allocate(packed, "value", cells * (int64_t)sizeof(ft_real), &failed);
    int32_t *sources = (int32_t *)ft_allocate(packed, "source", cells * (int64_t)sizeof *sources, &failed);
    uint16_t *short_index =
        (uint16_t *)ft_allocate(packed, "short_index", short_capacity * (int64_t)sizeof *short_index, &failed);
    /* One allocation holds the sorting buffer and the draft of `index`. Most of its pages are never touched. */
    int32_t *buffer = (int32_t *)malloc((size_t)(tensor->entries + index_capacity) * sizeof *buffer);
    int32_t *index = buffer ? buffer + tensor->entries : NULL;
    ft_slice *slices = (ft_slice *)malloc((size_t)max_slices * sizeof *slices);
    failed |= !buffer || !slices;

    int32_t *cursor = index;
    int64_t short_length = 0;
    for (int64_t traversal = 0; traversal < traversals && !failed; traversal++) {
        const ft_traversal_options *options = all_options + traversal;
        int32_t *source = sources + traversal * tensor->entries;
        if (!ft_order_entries(tensor, options, source, buffer)) {
            failed = 1;
            break;
        }
        int64_t slice_count = ft_find_slices(tensor, options, source, slices);
        const int32_t *block_rows = options->follows_row_blocks ? (const int32_t *)ft_find(packed, "block_rows") : NULL;
        if (options->sort_window > 1) {
            ft_sort_slices(tensor, options->sort_window, block_rows, source, buffer, slices, slice_count);
        }

        int64_t scalars[FT_TRAVERSAL_SCALARS] = {0};
        cursor = ft_append_levels(tensor, options, source, slices, slice_count, buffer, index, cursor, scalars);
        if (options->has_short_coords) {
            short_length = ft_append_short_coords(tensor, options, source, short_index, short_length, scalars);
        }
        scalars[FT_PART_PTR_OFFSET] = cursor - index;
        int64_t parts = ft_count_traversal_parts(options, packed);
        cursor = ft_append_partition(tensor, options, source, slices, slice_count, parts, block_rows, cursor);
        for (int scalar = 0; scalar < FT_TRAVERSAL_SCALARS; scalar++) {
            ft_put_numbered_scalar(packed, ft_traversal_scalar_names[scalar], traversal, "", scalars[scalar], &failed);
        }
    }

    const char *error = NULL;
    int64_t index_length = failed ? 0 : cursor - index;
    if (!failed && shared_options->has_narrow_offsets &&
        (index_length > FT_MAX_NARROW_ELEMENTS || cells > FT_MAX_NARROW_ELEMENTS)) {
        error = "the sparse operand is too large for 32-bit offsets";
    }
    int64_t index_bytes = index_length * (int64_t)sizeof *index;
    void *packed_index = failed || error ? NULL : ft_allocate(packed, "index", index_bytes, &failed);
    ft_prefix_names(packed, first_allocation, shared_options->request);
    if (packed_index) {
        memcpy(packed_index, index, (size_t)index_bytes);
        ft_update_fibres(packed, shared_options->request, values);
    }
    free(buffer);
    free(slices);
    return failed ? "out of memory" : error;
}

/* Packs a valid CSR matrix as a tensor of two modes. It returns what ft_pack_fibres does. */
FT_HELPER const char *ft_pack_matrix_fibres(const ft_fibre_options *shared_options,
                                            const ft_traversal_options *all_options, int64_t traversals,
                                            const ft_matrix *matrix, const ft_real *values, ft_packed *packed) {
    int32_t *row_idx = (int32_t *)malloc(((size_t)matrix->ptr[matrix->rows] + 1) * sizeof *row_idx);
    if (!row_idx) {
        return "out of memory";
    }
    for (int64_t row = 0; row < matrix->rows; row++) {
        for (int32_t entry = matrix->ptr[row]; entry < matrix->ptr[row + 1]; entry++) {
            row_idx[entry] = (int32_t)row;
        }
    }
    ft_tensor tensor = {2, {matrix->rows, matrix->cols, 0}, matrix->ptr[matrix->rows], {row_idx, matrix->idx, NULL}};
    const char *error = ft_pack_fibres(shared_options, all_options, traversals, &tensor, values, packed);
    free(row_idx);
    return error;
}
