/* Symmetric storage. The primary section holds the lower half, and the kernel adds each of its cells to two rows: to
 * its own, and to that of its column. An entry on the diagonal is therefore stored at half its value.
 *
 * No thread writes another's rows, so two entries are a pair only if both lie in one part. They must also have the same
 * bits. Every other entry goes to the remainder, on both sides of the diagonal.
 *
 * part_rows  The first row of each part, followed by the total. */

enum {
    FT_PAIRS_PER_MISMATCH = 4 /* A matrix is refused unless it has this many pairs for each entry that lacks a twin. */
};

/* Returns the bits of an entry's value. */
static inline ft_bits ft_bits_of_entry(const ft_matrix *matrix, const ft_real *values, int32_t entry) {
    ft_bits bits;
    memcpy(&bits, &values[matrix->source ? matrix->source[entry] : entry], sizeof bits);
    return bits;
}

/* Returns whether halving the value with these bits is exact. That fails only where the half is subnormal. */
static inline int ft_halves_exactly(ft_bits bits) {
    ft_bits magnitude = (ft_bits)(bits << 1) >> 1;
    return !magnitude || magnitude >> (sizeof(ft_real) == 4 ? 23 : 52) > 1;
}

/* Cuts the rows into parts of about equal work. A part has whole groups, and unless it is the whole matrix, at least as
 * many rows as any step has columns. Returns 0 if memory runs out. */
static int ft_cut_symmetric_parts(const ft_matrix *matrix, int64_t height, int64_t parts, int32_t *part_rows) {
    int64_t unit_rows = (FT_MAX_HEIGHT + height - 1) / height * height;
    int64_t units = matrix->rows / unit_rows;
    int64_t *work_before = (int64_t *)malloc((size_t)(units + 1) * sizeof *work_before);
    if (!work_before) {
        return 0;
    }
    for (int64_t unit = 0; unit <= units; unit++) {
        work_before[unit] = matrix->ptr[unit * unit_rows] + FT_ROW_COST * unit * unit_rows;
    }
    ft_partition(work_before, units, parts, part_rows);
    for (int64_t part = 1; part <= parts; part++) {
        part_rows[part] = (int32_t)(part_rows[part] < units ? part_rows[part] * unit_rows : matrix->rows);
    }
    free(work_before);
    return 1;
}

/* What pairing has found, and its temporary memory. */
typedef struct {
    uint8_t *is_left_out; /* For each entry, 0 if it is one of a pair. */
    int32_t *pairs;       /* For each row, its entries in the lower half that are one of a pair. */
    int32_t *next_twin;   /* For each row, the first entry in the upper half that may still find its twin. */
} ft_pairing;

/* Pairs the entries of a range of sorted rows, and returns how many in the lower half lack an equal twin. */
static int64_t ft_pair_rows(const ft_matrix *whole, const ft_real *values, int32_t first_row, int32_t end_row,
                            const ft_pairing pairing) {
    const ft_matrix matrix = *whole;
    int64_t mismatches = 0;
    for (int32_t row = first_row; row < end_row; row++) {
        int32_t pairs = 0;
        int32_t entry = matrix.ptr[row];
        int32_t end = matrix.ptr[row + 1];
        for (; entry < end && matrix.idx[entry] <= row; entry++) {
            int32_t col = matrix.idx[entry];
            if (col < first_row) {
                continue;
            }
            ft_bits bits = ft_bits_of_entry(&matrix, values, entry);
            int is_paired = col == row && ft_halves_exactly(bits);
            if (col < row) {
                /* The rows ascend, so the twins in row `col` are met in their order. */
                int32_t twin = pairing.next_twin[col];
                int32_t twins_end = matrix.ptr[col + 1];
                while (twin < twins_end && matrix.idx[twin] < row) {
                    twin++;
                }
                is_paired =
                    twin < twins_end && matrix.idx[twin] == row && ft_bits_of_entry(&matrix, values, twin) == bits;
                if (is_paired) {
                    pairing.is_left_out[twin++] = 0;
                }
                pairing.next_twin[col] = twin;
            }
            pairing.is_left_out[entry] = !is_paired;
            pairs += is_paired;
            mismatches += !is_paired;
        }
        pairing.next_twin[row] = entry;
        pairing.pairs[row] = pairs;
    }
    return mismatches;
}

/* Makes `half` the paired entries in the lower half. Returns the number of all paired entries, or -1 if memory runs
 * out. */
static int64_t ft_copy_half(const ft_matrix *whole, const ft_pairing pairing, int64_t pairs, ft_matrix *half) {
    const ft_matrix matrix = *whole;
    int32_t *ptr = (int32_t *)ft_allocate_array((matrix.rows + 1 + 2 * pairs) * (int64_t)sizeof *ptr);
    if (!ptr) {
        return -1;
    }
    int32_t *idx = ptr + matrix.rows + 1;
    int32_t *source = idx + pairs;
    *half = (ft_matrix){matrix.rows, matrix.cols, ptr, idx, source};
    ptr[0] = 0;
    for (int64_t row = 0; row < matrix.rows; row++) {
        ptr[row + 1] = ptr[row] + pairing.pairs[row];
    }

    int64_t paired_entries = 0;
#ifdef _OPENMP
#pragma omp parallel for schedule(static) reduction(+ : paired_entries)
#endif
    for (int64_t row = 0; row < matrix.rows; row++) {
        int32_t copied = ptr[row];
        int32_t end = ptr[row + 1];
        for (int32_t entry = matrix.ptr[row]; copied < end; entry++) {
            if (!pairing.is_left_out[entry]) {
                idx[copied] = matrix.idx[entry];
                source[copied++] = matrix.source ? matrix.source[entry] : entry;
                paired_entries += matrix.idx[entry] == row ? 1 : 2;
            }
        }
    }
    return paired_entries;
}

/* Gives the primary section its parts and its half of `left_out->matrix`, whose rows must be sorted, and marks the
 * entries that the half does not stand for. Returns NULL, or the reason for a failure. */
static const char *ft_take_half(ft_section *primary, ft_left_out *left_out, const ft_real *values, int64_t parts,
                                ft_packed *packed) {
    const ft_matrix *matrix = &left_out->matrix;
    int64_t entries = matrix->ptr[matrix->rows];
    if (matrix->rows != matrix->cols) {
        return "the matrix is not square";
    }
    int failed = 0;
    int32_t *part_rows = (int32_t *)ft_allocate(packed, "part_rows", (parts + 1) * (int64_t)sizeof *part_rows, &failed);
    left_out->is_left_out = (uint8_t *)ft_allocate_array(entries);
    int32_t *per_row = (int32_t *)calloc(2 * (size_t)matrix->rows + 1, sizeof *per_row);
    if (failed || !left_out->is_left_out || !per_row ||
        !ft_cut_symmetric_parts(matrix, primary->options.height, parts, part_rows)) {
        free(per_row);
        return "out of memory";
    }
    primary->part_rows = part_rows;
    const ft_pairing pairing = {left_out->is_left_out, per_row, per_row + matrix->rows};
    memset(pairing.is_left_out, 1, (size_t)entries);

    /* The rows of an incomplete last group have no pairs, so that no step reads past the dense operand's end. */
    int32_t paired_rows = (int32_t)(matrix->rows - matrix->rows % primary->options.height);
    int64_t mismatches = 0;
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic) reduction(+ : mismatches) if (parts > 1)
#endif
    for (int64_t part = 0; part < parts; part++) {
        int32_t end_row = part_rows[part + 1] < paired_rows ? part_rows[part + 1] : paired_rows;
        mismatches += ft_pair_rows(matrix, values, part_rows[part], end_row, pairing);
    }
    int64_t pairs = 0;
    for (int64_t row = 0; row < matrix->rows; row++) {
        pairs += pairing.pairs[row];
    }

    int is_symmetric = FT_PAIRS_PER_MISMATCH * mismatches <= pairs;
    int64_t paired_entries = is_symmetric ? ft_copy_half(matrix, pairing, pairs, &primary->matrix) : 0;
    left_out->count = entries - paired_entries;
    free(per_row);
    return !is_symmetric ? "the values are not symmetric" : paired_entries < 0 ? "out of memory" : NULL;
}

/* Returns a paired entry that mirrors one in the lower half of a row. */
static int32_t ft_find_twin(const ft_left_out *left_out, const ft_real *values, int32_t row, int32_t entry) {
    const ft_matrix *matrix = &left_out->matrix;
    int32_t twin = matrix->ptr[matrix->idx[entry]];
    int32_t end = matrix->ptr[matrix->idx[entry] + 1];
    while (twin < end) {
        int32_t middle = twin + (end - twin) / 2;
        if (matrix->idx[middle] < row) {
            twin = middle + 1;
        } else {
            end = middle;
        }
    }
    /* The search has found the first of any repeated entries. */
    ft_bits bits = ft_bits_of_entry(matrix, values, entry);
    while (left_out->is_left_out[twin] || ft_bits_of_entry(matrix, values, twin) != bits) {
        twin++;
    }
    return twin;
}

/* Marks both entries of each pair that the format has left out of the half. */
static void ft_mark_left_out_pairs(const ft_section *primary, const ft_real *values, ft_left_out *left_out) {
    const ft_matrix *matrix = &left_out->matrix;
    int64_t unmarked = primary->left_out;
    for (int32_t row = 0; unmarked > 0; row++) {
        int32_t in_half = primary->matrix.ptr[row];
        int32_t end = primary->matrix.ptr[row + 1];
        for (int32_t entry = matrix->ptr[row]; in_half < end; entry++) {
            if (left_out->is_left_out[entry] || primary->entry_step[in_half++] != FT_IN_REMAINDER) {
                continue;
            }
            if (matrix->idx[entry] != row) {
                left_out->is_left_out[ft_find_twin(left_out, values, row, entry)] = 1;
                left_out->count++;
            }
            left_out->is_left_out[entry] = 1;
            left_out->count++;
            unmarked--;
        }
    }
}
