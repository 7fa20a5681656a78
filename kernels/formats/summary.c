/* Dense vectors that are derived from the sparse operand. This code is valid as C and as C++.
 *
 * summary           All the vectors. Vector n starts at the scalar `summary<n>_at`.
 * diagonal_entries  The entries that a vector of the diagonal's values adds up. */

/* One of the caller's entries on the diagonal. */
typedef struct {
    int64_t entry;   /* Its position among the caller's entries. */
    int64_t element; /* The element of `summary` that it is added to. */
} ft_diagonal_entry;

/* Allocates the vectors, which start at zero. `extents` has the size of each mode. Returns NULL, or the reason for a
 * failure. */
static const char *ft_allocate_summaries(const ft_summary_options *options, const ft_vector_options *vectors,
                                         int64_t vector_count, const int64_t *extents, ft_packed *packed) {
    int failed = 0;
    int64_t elements = 0;
    for (int64_t vector = 0; vector < vector_count; vector++) {
        ft_put_numbered_scalar(packed, "summary", vector, "_at", elements, &failed);
        elements += ft_round_to_lines(extents[vectors[vector].mode]);
    }
    if (options->has_narrow_offsets && elements > FT_MAX_NARROW_ELEMENTS) {
        return "the sparse operand is too large for 32-bit offsets";
    }
    void *summary = ft_allocate(packed, "summary", elements * (int64_t)sizeof(ft_real), &failed);
    if (failed) {
        return "out of memory";
    }
    memset(summary, 0, (size_t)elements * sizeof(ft_real));
    return NULL;
}

/* Replaces the values of the diagonal, if one of the vectors holds them. Repeated entries are added up. */
FT_HELPER void ft_update_diagonal(const ft_packed *packed, const ft_real *values) {
    const ft_allocation *list = ft_find_allocation(packed, "diagonal_entries");
    if (!list) {
        return;
    }
    const ft_diagonal_entry *diagonal = (const ft_diagonal_entry *)list->data;
    ft_real *summary = (ft_real *)ft_find(packed, "summary");
    for (int64_t i = 0; i < list->bytes / (int64_t)sizeof *diagonal; i++) {
        ft_real value = values[diagonal[i].entry];
        int is_repeated = i > 0 && diagonal[i - 1].element == diagonal[i].element;
        summary[diagonal[i].element] = is_repeated ? summary[diagonal[i].element] + value : value;
    }
}

/* Lists the entries on the diagonal, for a vector that starts at element `start`. Returns 0 if memory runs out. */
FT_HELPER int ft_list_diagonal(const ft_matrix *matrix, int64_t start, ft_packed *packed) {
    int64_t count = 0;
    for (int64_t row = 0; row < matrix->rows; row++) {
        for (int32_t entry = matrix->ptr[row]; entry < matrix->ptr[row + 1]; entry++) {
            count += matrix->idx[entry] == row;
        }
    }
    int failed = 0;
    ft_diagonal_entry *next =
        (ft_diagonal_entry *)ft_allocate(packed, "diagonal_entries", count * (int64_t)sizeof *next, &failed);
    for (int64_t row = 0; next && row < matrix->rows; row++) {
        for (int32_t entry = matrix->ptr[row]; entry < matrix->ptr[row + 1]; entry++) {
            if (matrix->idx[entry] == row) {
                next->entry = entry;
                next->element = start + row;
                next++;
            }
        }
    }
    return !failed;
}

/* Sets a vector to 1 at the coordinate of each entry that it counts. */
FT_HELPER void ft_mark_entries(const ft_vector_options *vector, const ft_matrix *matrix, ft_real *elements) {
    for (int64_t row = 0; row < matrix->rows; row++) {
        for (int32_t entry = matrix->ptr[row]; entry < matrix->ptr[row + 1]; entry++) {
            if (!vector->is_diagonal || matrix->idx[entry] == row) {
                elements[vector->mode ? matrix->idx[entry] : row] = 1;
            }
        }
    }
}

/* Derives the vectors from a valid matrix. Returns NULL, or the reason for a failure. */
FT_HELPER const char *ft_summarise_matrix(const ft_summary_options *options, const ft_vector_options *vectors,
                                          int64_t vector_count, const ft_matrix *matrix, const ft_real *values,
                                          ft_packed *packed) {
    const int64_t extents[] = {matrix->rows, matrix->cols};
    const char *error = ft_allocate_summaries(options, vectors, vector_count, extents, packed);
    if (error) {
        return error;
    }
    int64_t start = 0;
    for (int64_t vector = 0; vector < vector_count; vector++) {
        if (!vectors[vector].holds_values) {
            ft_mark_entries(&vectors[vector], matrix, (ft_real *)ft_find(packed, "summary") + start);
        } else if (!ft_list_diagonal(matrix, start, packed)) {
            return "out of memory";
        }
        start += ft_round_to_lines(extents[vectors[vector].mode]);
    }
    ft_update_diagonal(packed, values);
    return NULL;
}

/* Derives the vectors from a valid tensor, which has no diagonal. Returns NULL, or the reason for a failure. */
FT_HELPER const char *ft_summarise_tensor(const ft_summary_options *options, const ft_vector_options *vectors,
                                          int64_t vector_count, const ft_tensor *tensor, ft_packed *packed) {
    const char *error = ft_allocate_summaries(options, vectors, vector_count, tensor->extent, packed);
    ft_real *elements = (ft_real *)ft_find(packed, "summary");
    for (int64_t vector = 0; !error && vector < vector_count; vector++) {
        for (int64_t entry = 0; entry < tensor->entries; entry++) {
            elements[tensor->coords[vectors[vector].mode][entry]] = 1;
        }
        elements += ft_round_to_lines(tensor->extent[vectors[vector].mode]);
    }
    return error;
}
