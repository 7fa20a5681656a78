/* The sparse formats of cuSPARSE, for a baseline. Each has the buffers `vendor_ptr`, `vendor_idx` and `vendor_value`.
 */

enum {
    FT_NO_COLUMN = -1,      /* The index of a padding cell in Sliced-ELL. */
    FT_MAX_VENDOR_CELLS = 4 /* With more cells than this for each entry, a format cannot be the library's fastest. */
};

/* Allocates the three buffers, with zeroed values. Returns NULL, or the reason for a failure. */
static const char *ft_allocate_vendor(int64_t entries, int64_t indices, int64_t cells, int32_t **idx, ft_real **value,
                                      ft_packed *packed) {
    if (cells > FT_MAX_VENDOR_CELLS * entries || cells > INT32_MAX) {
        return "the format would store too many zeros";
    }
    int failed = 0;
    *idx = ft_allocate(packed, "vendor_idx", indices * (int64_t)sizeof **idx, &failed);
    *value = ft_allocate(packed, "vendor_value", cells * (int64_t)sizeof **value, &failed);
    if (failed) {
        return "out of memory";
    }
    memset(*value, 0, (size_t)cells * sizeof **value);
    return NULL;
}

/* Sliced-ELL: each slice of `height` rows is stored column by column, padded to its longest row. */
static const char *ft_store_sliced_ell(const ft_matrix *matrix, const ft_real *values, int64_t height, int32_t *ptr,
                                       ft_packed *packed) {
    int64_t cells = 0;
    for (int64_t first = 0; first < matrix->rows; first += height) {
        int64_t longest = 0;
        for (int64_t row = first; row < first + height && row < matrix->rows; row++) {
            int64_t length = matrix->ptr[row + 1] - matrix->ptr[row];
            longest = length > longest ? length : longest;
        }
        cells += longest * height;
        ptr[first / height + 1] = (int32_t)cells;
    }
    int32_t *idx;
    ft_real *value;
    const char *error = ft_allocate_vendor(matrix->ptr[matrix->rows], cells, cells, &idx, &value, packed);
    for (int64_t cell = 0; !error && cell < cells; cell++) {
        idx[cell] = FT_NO_COLUMN;
    }
    for (int64_t row = 0; !error && row < matrix->rows; row++) {
        for (int64_t entry = matrix->ptr[row]; entry < matrix->ptr[row + 1]; entry++) {
            int64_t cell = ptr[row / height] + (entry - matrix->ptr[row]) * height + row % height;
            idx[cell] = matrix->idx[entry];
            value[cell] = values[matrix->source ? matrix->source[entry] : entry];
        }
    }
    return error;
}

/* Orders two block columns for qsort. */
static int ft_compare_columns(const void *left, const void *right) {
    return *(const int32_t *)left - *(const int32_t *)right;
}

/* Lists the block columns of each block row in `blocks`, in ascending order, and sets `ptr`. `position` is temporary
 * memory with an element for each block column. */
static void ft_list_blocks(const ft_matrix *matrix, int64_t side, int32_t *ptr, int32_t *blocks, int32_t *position) {
    for (int64_t block_col = 0; block_col < matrix->cols / side; block_col++) {
        position[block_col] = -1;
    }
    for (int64_t group = 0; group < matrix->rows / side; group++) {
        int32_t count = ptr[group];
        for (int64_t entry = matrix->ptr[group * side]; entry < matrix->ptr[(group + 1) * side]; entry++) {
            int32_t block_col = (int32_t)(matrix->idx[entry] / side);
            if (position[block_col] < ptr[group]) {
                position[block_col] = count;
                blocks[count++] = block_col;
            }
        }
        qsort(blocks + ptr[group], (size_t)(count - ptr[group]), sizeof *blocks, ft_compare_columns);
        ptr[group + 1] = count;
    }
}

/* BSR: aligned square blocks, each stored row by row. They must tile the matrix, or the dense operands would be short.
 */
static const char *ft_store_bsr(const ft_matrix *matrix, const ft_real *values, int64_t side, int32_t *ptr,
                                ft_packed *packed) {
    if (matrix->rows % side || matrix->cols % side) {
        return "the blocks do not tile the matrix";
    }
    int64_t entries = matrix->ptr[matrix->rows];
    int32_t *blocks = malloc((size_t)(entries + matrix->cols / side + 1) * sizeof *blocks);
    if (!blocks) {
        return "out of memory";
    }
    int32_t *position = blocks + entries;
    ft_list_blocks(matrix, side, ptr, blocks, position);
    int64_t count = ptr[matrix->rows / side];
    int32_t *idx;
    ft_real *value;
    const char *error = ft_allocate_vendor(entries, count, count * side * side, &idx, &value, packed);
    for (int64_t row = 0; !error && row < matrix->rows; row++) {
        for (int32_t block = ptr[row / side]; row % side == 0 && block < ptr[row / side + 1]; block++) {
            idx[block] = blocks[block];
            position[blocks[block]] = block;
        }
        for (int64_t entry = matrix->ptr[row]; entry < matrix->ptr[row + 1]; entry++) {
            int64_t cell = (position[matrix->idx[entry] / side] * side + row % side) * side + matrix->idx[entry] % side;
            value[cell] += values[matrix->source ? matrix->source[entry] : entry];
        }
    }
    free(blocks);
    return error;
}

/* Stores a valid matrix in one of the two formats. Returns NULL, or the reason why it does not fit. */
static const char *ft_store_for_vendor(const ft_vendor_options *options, ft_matrix matrix, const ft_real *values,
                                       ft_packed *packed) {
    if (options->is_transposed && !ft_transpose(&matrix)) {
        return "out of memory";
    }
    int failed = 0;
    int64_t groups = (matrix.rows + options->height - 1) / options->height;
    int32_t *ptr = ft_allocate(packed, "vendor_ptr", (groups + 1) * (int64_t)sizeof *ptr, &failed);
    ft_put_scalar(packed, "vendor_entries", matrix.ptr[matrix.rows], &failed);
    const char *error = "out of memory";
    if (!failed) {
        ptr[0] = 0;
        error =
            (options->has_blocks ? ft_store_bsr : ft_store_sliced_ell)(&matrix, values, options->height, ptr, packed);
    }
    ft_free_matrix(&matrix);
    return error;
}
