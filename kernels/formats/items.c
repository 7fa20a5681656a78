/* The GPU's format for matrix products. This code is valid as C and as C++.
 *
 * It is CSR whose rows are cut into work items: an item is a whole row, or a segment of a long row. The items are
 * partitioned into runs, one for each thread block. The lanes of an item are the threads that share its entries.
 *
 * item_ptr   The first entry of each item, followed by the total.
 * item_info  A pair for each item: its row, and its slot in `partial`, or -1 if it is a whole row. A pair follows for
 *            each split row: its row, and its first slot. The second element of the last pair is the number of slots.
 * runs       A triple for each block: its first item, the lanes for each of its items, and the length of its longest
 *            item. The number of items follows. On a merge path it has only the first row of each block, and the total.
 * partial_at The start, in the workspace, of the partial sums of split rows. A second launch adds them up. */

enum {
    FT_LANE_ENTRIES = 4,                         /* A bucketed item gets one lane for this many entries. */
    FT_FINISH_THREADS = 128,                     /* The block size of the launch that adds up split rows. */
    FT_LOAD_PADDING = 4,                         /* A vector load may read this many elements past the last entry. */
    FT_BUCKETS = 32,                             /* There is one bucket for each power of two. */
    FT_WHOLE_ROW = -1,                           /* The slot of an item that needs no partial sum. */
    FT_RUN_FIELDS = 3,                           /* The elements of `runs` for each block. */
    FT_MAX_NARROW_OFFSET = INT32_MAX - (1 << 20) /* The margin is for threads that step past the end of an item. */
};

/* A work item: consecutive entries of one row. */
typedef struct {
    int32_t first;  /* The position of the first entry. */
    int32_t length; /* The number of entries. */
    int32_t row;    /* The row that the entries belong to. */
    int32_t slot;   /* The position of its sum in `partial`, or FT_WHOLE_ROW. */
} ft_item;

/* Returns the number of items that a row of this length is cut into. */
static inline int64_t ft_count_row_items(int64_t length, int64_t max_length) {
    return max_length && length > max_length ? (length + max_length - 1) / max_length : 1;
}

/* Returns the bucket of an item. Lengths that round up to the same power of two share one, and the longest are first.
 */
static inline int ft_bucket_of(int64_t length) {
    int exponent = 0;
    while (((int64_t)1 << exponent) < length) {
        exponent++;
    }
    return FT_BUCKETS - 1 - exponent;
}

/* Cuts the rows into items, and writes the pairs of `item_info` that describe split rows to `split_info`. It is a
 * counting sort by bucket: the first pass counts the items, and the second stores them. */
static void ft_cut_rows(const ft_matrix *matrix, const ft_item_options *options, ft_item *items, int32_t *split_info) {
    int64_t cursors[FT_BUCKETS + 1] = {0};
    int64_t max_length = options->max_item_entries;
    for (int is_storing = 0; is_storing < 2; is_storing++) {
        int32_t slot = 0;
        int32_t *split = split_info;
        for (int64_t row = 0; row < matrix->rows; row++) {
            int64_t row_length = matrix->ptr[row + 1] - matrix->ptr[row];
            int64_t segments = ft_count_row_items(row_length, max_length);
            if (segments > 1) {
                *split++ = (int32_t)row;
                *split++ = slot;
            }
            for (int64_t segment = 0; segment < segments; segment++) {
                int64_t length = segment + 1 < segments ? max_length : row_length - segment * max_length;
                int64_t bucket = options->is_bucketed ? ft_bucket_of(length) : 0;
                int32_t first = (int32_t)(matrix->ptr[row] + segment * max_length);
                ft_item item = {first, (int32_t)length, (int32_t)row, segments > 1 ? slot++ : (int32_t)FT_WHOLE_ROW};
                if (is_storing) {
                    items[cursors[bucket]++] = item;
                } else {
                    cursors[bucket + 1]++;
                }
            }
        }
        split[0] = 0;
        split[1] = slot;
        for (int bucket = 0; bucket < FT_BUCKETS && !is_storing; bucket++) {
            cursors[bucket + 1] += cursors[bucket];
        }
    }
}

/* Partitions the items among thread blocks, and returns the number of blocks. It fills `runs`, unless that is NULL. */
static int64_t ft_partition_items(const ft_item *items, int64_t item_count, const ft_item_options *options,
                                  int32_t *runs) {
    int64_t blocks = 0;
    int64_t first = 0;
    while (first < item_count) {
        int64_t lanes = options->max_item_lanes;
        int64_t end;
        if (options->run_capacity) {
            /* As on a merge path, an item costs as much as an entry. A block with few items gives each more lanes. */
            int64_t work = items[first].length + 1;
            for (end = first + 1; end < item_count; end++) {
                work += items[end].length + 1;
                if (work > options->run_capacity) {
                    break;
                }
            }
            while (lanes > 1 && lanes * (end - first) > options->block_lanes) {
                lanes /= 2;
            }
        } else {
            while (options->is_bucketed && lanes > 1 && lanes / 2 * FT_LANE_ENTRIES >= items[first].length) {
                lanes /= 2;
            }
            int64_t block_items = options->block_lanes / lanes;
            end = first + block_items < item_count ? first + block_items : item_count;
        }

        int64_t max_length = 0;
        for (int64_t item = first; item < end; item++) {
            max_length = items[item].length > max_length ? items[item].length : max_length;
        }
        if (runs) {
            *runs++ = (int32_t)first;
            *runs++ = (int32_t)lanes;
            *runs++ = (int32_t)max_length;
        }
        first = end;
        blocks++;
    }
    if (runs) {
        *runs = (int32_t)item_count;
    }
    return blocks;
}

/* Fills the cells after the last entry. They repeat one of the caller's `values`, and so need no code of their own. */
static inline void ft_pad_values(ft_real *value, int64_t entries, const ft_real *values) {
    for (int64_t cell = entries; cell < entries + FT_LOAD_PADDING; cell++) {
        value[cell] = entries ? values[0] : 0;
    }
}

/* Cuts the merge path of the rows' ends and the entries into stretches of `run_capacity` steps, and stores the row in
 * which each begins. Returns the number of stretches. */
static int64_t ft_store_merge_path(const int32_t *ptr, int64_t rows, int64_t capacity, ft_packed *packed, int *failed) {
    int64_t blocks = (rows + ptr[rows] + capacity - 1) / capacity;
    int32_t *first_row = (int32_t *)ft_allocate(packed, "runs", (int64_t)sizeof *first_row * (blocks + 1), failed);
    int64_t row = 0;
    for (int64_t block = 0; first_row && block <= blocks; block++) {
        /* The end of a row comes after all the entries and the ends before it. */
        while (row < rows && row + ptr[row + 1] < block * capacity) {
            row++;
        }
        first_row[block] = (int32_t)row;
    }
    return blocks;
}

/* Partitions the items among thread blocks, and stores their runs. Returns the number of blocks. */
static int64_t ft_store_runs(const ft_item *items, int64_t item_count, const ft_item_options *options,
                             ft_packed *packed, int *failed) {
    int64_t blocks = ft_partition_items(items, item_count, options, NULL);
    int32_t *runs =
        (int32_t *)ft_allocate(packed, "runs", (int64_t)sizeof *runs * (FT_RUN_FIELDS * blocks + 1), failed);
    if (runs) {
        ft_partition_items(items, item_count, options, runs);
    }
    return blocks;
}

/* Allocates and writes all the buffers and scalars. Returns NULL, or the reason for a failure. */
static const char *ft_store_items(const ft_matrix *matrix, const ft_real *values, const ft_item_options *options,
                                  ft_packed *packed) {
    int64_t entries = matrix->ptr[matrix->rows];
    int64_t index_bytes = options->index_bits / 8;
    int64_t item_count = 0;
    int64_t split_rows = 0;
    int64_t partial_slots = 0;
    for (int64_t row = 0; row < matrix->rows; row++) {
        int64_t segments = ft_count_row_items(matrix->ptr[row + 1] - matrix->ptr[row], options->max_item_entries);
        item_count += segments;
        if (segments > 1) {
            split_rows++;
            partial_slots += segments;
        }
    }
    if (options->is_merge_path) {
        /* Each block leaves a partial sum of its first row, and one of its last. */
        partial_slots = 2 * ((item_count + entries) / options->run_capacity + 1);
    }
    int64_t partial_elements = partial_slots * options->row_outputs;
    int64_t partial_at = ft_reserve_partial(packed, partial_elements);
    /* Neither `item_info` nor `runs` has more than four elements for each item, and a merge path has a step for each
     * entry and each item. */
    int needs_wide_offsets =
        entries + 4 * item_count > FT_MAX_NARROW_OFFSET || partial_at + partial_elements > FT_MAX_NARROW_OFFSET;
    if (item_count > INT32_MAX || (options->has_narrow_offsets && needs_wide_offsets)) {
        return "the matrix is too large for 32-bit offsets";
    }
    if (index_bytes == 2 && matrix->cols > FT_16_BIT_COLS) {
        return "the columns do not fit 16-bit indices";
    }

    int failed = 0;
    const int64_t int_bytes = sizeof(int32_t);
    int64_t cells = entries + FT_LOAD_PADDING;
    int32_t *item_ptr = (int32_t *)ft_allocate(packed, "item_ptr", int_bytes * (item_count + 1), &failed);
    int32_t *item_info =
        (int32_t *)ft_allocate(packed, "item_info", int_bytes * 2 * (item_count + split_rows + 1), &failed);
    int32_t *slot = (int32_t *)ft_allocate(packed, "slot", int_bytes * entries, &failed);
    void *index = ft_allocate(packed, "index", index_bytes * cells, &failed);
    ft_real *value = (ft_real *)ft_allocate(packed, "value", (int64_t)sizeof(ft_real) * cells, &failed);
    ft_item *items = failed ? NULL : (ft_item *)malloc((size_t)(item_count + 1) * sizeof *items);
    if (!items) {
        return "out of memory";
    }

    ft_cut_rows(matrix, options, items, item_info + 2 * item_count);
    memset((char *)index + index_bytes * entries, 0, (size_t)index_bytes * FT_LOAD_PADDING);
    ft_pad_values(value, entries, values);

    /* The entries are copied in the order of their items. */
    int32_t cell = 0;
    for (int64_t item = 0; item < item_count; item++) {
        item_ptr[item] = cell;
        item_info[2 * item] = items[item].row;
        item_info[2 * item + 1] = items[item].slot;
        for (int32_t entry = items[item].first; entry < items[item].first + items[item].length; entry++) {
            int32_t source = matrix->source ? matrix->source[entry] : entry;
            slot[source] = cell;
            value[cell] = values[source];
            if (index_bytes == 2) {
                ((uint16_t *)index)[cell] = (uint16_t)matrix->idx[entry];
            } else {
                ((int32_t *)index)[cell] = matrix->idx[entry];
            }
            cell++;
        }
    }
    item_ptr[item_count] = cell;

    int64_t blocks = options->is_merge_path
                         ? ft_store_merge_path(item_ptr, item_count, options->run_capacity, packed, &failed)
                         : ft_store_runs(items, item_count, options, packed, &failed);
    free(items);
    ft_put_scalar(packed, "partial_at", partial_at, &failed);
    ft_put_scalar(packed, "items", item_count, &failed);
    ft_put_scalar(packed, "splits", split_rows, &failed);
    ft_put_scalar(packed, "blocks", blocks, &failed);
    int64_t finish_blocks = (split_rows * options->row_outputs + FT_FINISH_THREADS - 1) / FT_FINISH_THREADS;
    ft_put_scalar(packed, "finish_blocks", finish_blocks, &failed);
    if (failed) {
        return "out of memory";
    }
    return options->max_values ? ft_code_values(options->max_values, 1, cells, value, packed) : NULL;
}

/* Packs a valid matrix. Returns NULL, or the reason why the options do not fit it. */
static const char *ft_pack_items(const ft_item_options *options, const ft_matrix *matrix, const ft_real *values,
                                 ft_packed *packed) {
    ft_matrix walked = *matrix;
    if (options->is_transposed && !ft_transpose(&walked)) {
        return "out of memory";
    }
    int64_t first_allocation = packed->count;
    const char *error = ft_store_items(&walked, values, options, packed);
    ft_prefix_names(packed, first_allocation, options->request);
    ft_free_matrix(&walked);
    return error;
}

/* Replaces the values of one request's items, and keeps their pattern. `slot` has the cell of each of the entries. */
FT_HELPER void ft_update_items(const ft_packed *packed, int64_t request, const ft_real *values) {
    const ft_allocation *slots = ft_find_in_request(packed, request, "slot");
    const int32_t *slot = (const int32_t *)slots->data;
    ft_real *value = (ft_real *)ft_find_in_request(packed, request, "value")->data;
    for (int64_t entry = 0; entry < slots->bytes / (int64_t)sizeof *slot; entry++) {
        value[slot[entry]] = values[entry];
    }
    ft_pad_values(value, slots->bytes / (int64_t)sizeof *slot, values);
    ft_update_codes(packed, request);
}
