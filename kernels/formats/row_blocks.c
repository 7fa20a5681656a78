/* The blocks of rows in which fused nests run. This code is valid as C and as C++.
 *
 * blocks_per_thread  The number of consecutive blocks that each of the `threads` takes.
 * block_rows         The first row of each block, followed by the total.
 * block_entries      The first entry of each block, followed by the total. */

/* When blocks are balanced, a row costs as much as this many entries. */
enum {
    FT_BLOCK_ROW_COST = 4
};

/* Returns the work of the rows before `row`. */
static inline double ft_work_before_row(const ft_matrix *matrix, int64_t row) {
    return (double)(matrix->ptr[row] + FT_BLOCK_ROW_COST * row);
}

/* Cuts a valid matrix into blocks of about equal work. Returns NULL, or the reason for a failure. */
static const char *ft_cut_row_blocks(const ft_row_block_options *options, const ft_matrix *matrix, ft_packed *packed) {
    int64_t threads = ft_get_scalar(packed, "threads");
    int64_t blocks_per_thread = (matrix->rows / threads + options->rows / 2) / options->rows;
    blocks_per_thread = blocks_per_thread ? blocks_per_thread : 1;
    int64_t blocks = threads * blocks_per_thread;
    int64_t bytes = (blocks + 1) * (int64_t)sizeof(int32_t);
    int failed = 0;
    ft_put_scalar(packed, "blocks_per_thread", blocks_per_thread, &failed);
    int32_t *block_rows = (int32_t *)ft_allocate(packed, "block_rows", bytes, &failed);
    int32_t *block_entries = (int32_t *)ft_allocate(packed, "block_entries", bytes, &failed);
    if (failed) {
        return "out of memory";
    }

    /* Each block starts at the multiple that lies nearest to its share of the work. */
    int64_t row = 0;
    for (int64_t block = 0; block < blocks; block++) {
        double twice_share = 2 * ft_work_before_row(matrix, matrix->rows) * (double)block / (double)blocks;
        while (row + options->multiple <= matrix->rows &&
               ft_work_before_row(matrix, row) + ft_work_before_row(matrix, row + options->multiple) < twice_share) {
            row += options->multiple;
        }
        block_rows[block] = (int32_t)row;
        block_entries[block] = matrix->ptr[row];
    }
    block_rows[blocks] = (int32_t)matrix->rows;
    block_entries[blocks] = matrix->ptr[matrix->rows];
    return NULL;
}
