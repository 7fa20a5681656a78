/* Renumbering a matrix, and sorting its rows.
 *
 * old_of             The caller's number of each renumbered row and column.
 * new_of             The inverse of `old_of`.
 * renumbered_input   The room for the dense operand in the new order, which the kernel fills in each call.
 * renumbered_output  The room for the rows' totals in the new order. */

enum {
    FT_MAX_INSERTION_SORT = 48, /* A longer row is sorted by radix. */
    FT_PERMUTATION_TASKS = 1024 /* Threads take the rows in about this many dynamic chunks. */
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

/* Sorts one row's entries stably by column. Returns 0 if memory runs out. */
static inline int ft_sort_row(int32_t *idx, int32_t *source, int32_t length) {
    if (length <= FT_MAX_INSERTION_SORT) {
        for (int32_t next = 1; next < length; next++) {
            int32_t col = idx[next];
            int32_t position = source[next];
            int32_t gap = next;
            for (; gap > 0 && idx[gap - 1] > col; gap--) {
                idx[gap] = idx[gap - 1];
                source[gap] = source[gap - 1];
            }
            idx[gap] = col;
            source[gap] = position;
        }
        return 1;
    }

    /* Each entry poses as a line whose length falls as its column rises. */
    ft_line *entries = (ft_line *)malloc(2 * (size_t)length * sizeof *entries);
    if (!entries) {
        return 0;
    }
    for (int32_t entry = 0; entry < length; entry++) {
        entries[entry] = (ft_line){idx[entry], source[entry], INT32_MAX - idx[entry]};
    }
    ft_sort_lines(entries, entries + length, length, length);
    for (int32_t entry = 0; entry < length; entry++) {
        idx[entry] = entries[entry].row;
        source[entry] = entries[entry].first;
    }
    free(entries);
    return 1;
}

/* Replaces the matrix by one whose rows and columns are renumbered. With `old_of` and `new_of` NULL, they keep their
 * numbers. Returns 0 if memory runs out. */
static int ft_permute(ft_matrix *matrix, const int32_t *old_of, const int32_t *new_of, int sorts_rows) {
    const ft_matrix old = *matrix;
    int64_t entries = old.ptr[old.rows];
    int32_t *ptr = (int32_t *)ft_allocate_array((old.rows + 1 + 2 * entries) * (int64_t)sizeof *ptr);
    if (!ptr) {
        return 0;
    }
    int32_t *idx = ptr + old.rows + 1;
    int32_t *source = idx + entries;
    ptr[0] = 0;
    for (int64_t row = 0; row < old.rows; row++) {
        int64_t old_row = old_of ? old_of[row] : row;
        ptr[row + 1] = ptr[row] + (old.ptr[old_row + 1] - old.ptr[old_row]);
    }

    int succeeded = 1;
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic, 1 + old.rows / FT_PERMUTATION_TASKS) reduction(& : succeeded)
#endif
    for (int64_t row = 0; row < old.rows; row++) {
        int32_t old_entry = old.ptr[old_of ? old_of[row] : row];
        int32_t end = ptr[row + 1];
        for (int32_t entry = ptr[row]; entry < end; entry++) {
            idx[entry] = new_of ? new_of[old.idx[old_entry]] : old.idx[old_entry];
            source[entry] = old.source ? old.source[old_entry] : old_entry;
            old_entry++;
        }
        succeeded &= !sorts_rows || ft_sort_row(idx + ptr[row], source + ptr[row], end - ptr[row]);
    }
    ft_free_matrix(&old);
    *matrix = (ft_matrix){old.rows, old.cols, ptr, idx, source};
    return succeeded;
}

/* Renumbers the matrix as the options ask, and allocates the buffers above. Returns NULL, or the reason for a
 * failure. */
static const char *ft_renumber(const ft_matrix_options *options, ft_matrix *matrix, int sorts_rows, ft_packed *packed) {
    int64_t size = matrix->rows;
    if (size != matrix->cols) {
        return "only a square matrix can be renumbered";
    }
    int failed = 0;
    int32_t *old_of = (int32_t *)ft_allocate(packed, "old_of", size * (int64_t)sizeof *old_of, &failed);
    int32_t *new_of = (int32_t *)ft_allocate(packed, "new_of", size * (int64_t)sizeof *new_of, &failed);
    ft_allocate(packed, "renumbered_input", size * (int64_t)sizeof(ft_real), &failed);
    ft_allocate(packed, "renumbered_output", size * (int64_t)sizeof(ft_real), &failed);
    if (failed || !(options->numbers_by_degree ? ft_number_by_degree(size, matrix->ptr, matrix->idx, old_of)
                                               : ft_number_by_neighbours(size, matrix->ptr, matrix->idx, old_of))) {
        return "out of memory";
    }
    for (int32_t number = 0; number < size; number++) {
        new_of[old_of[number]] = number;
    }
    return ft_permute(matrix, old_of, new_of, sorts_rows) ? NULL : "out of memory";
}
