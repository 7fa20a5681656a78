/* The caller's matrix: checking it and transposing it. It is C, and valid C++ too. */

#include <stdlib.h>
#include <string.h>

typedef struct {
    int64_t rows, cols;
    const int32_t *ptr, *idx;
    /* Where each entry stands in the caller's arrays. NULL while these are the caller's arrays, which are not ours to free. */
    const int32_t *source;
} ft_matrix;

FT_HELPER int ft_is_valid(int64_t rows, int64_t cols, const int32_t *ptr, const int32_t *idx, const ft_real *values) {
    if (rows < 0 || cols < 0 || rows > INT32_MAX || cols > INT32_MAX || !ptr || ptr[0] != 0) return 0;
    for (int64_t row = 0; row < rows; row++)
        if (ptr[row + 1] < ptr[row]) return 0;
    if (ptr[rows] > 0 && (!idx || !values)) return 0;
    uint32_t is_outside = 0;
    for (int64_t entry = 0; entry < ptr[rows]; entry++) is_outside |= (uint32_t)idx[entry] >= (uint32_t)cols;
    return !is_outside;
}

static inline void ft_drop(const ft_matrix *a) {
    if (a->source) free((void *)a->ptr);
}

/* Replaces the matrix by its transpose, whose rows come out sorted. Returns 0 when memory runs out. */
FT_HELPER int ft_transpose(ft_matrix *a) {
    int64_t entries = a->ptr[a->rows];
    int32_t *ptr = (int32_t *)calloc((size_t)(a->cols + 2 + 2 * entries), sizeof *ptr);
    if (!ptr) return 0;
    int32_t *idx = ptr + a->cols + 2, *source = idx + entries;
    /* Counts stand two places on, so that using the next place as a cursor leaves the offsets behind. */
    for (int64_t entry = 0; entry < entries; entry++) ptr[(int64_t)a->idx[entry] + 2]++;
    for (int64_t col = 2; col < a->cols + 2; col++) ptr[col] += ptr[col - 1];
    for (int64_t row = 0; row < a->rows; row++)
        for (int32_t entry = a->ptr[row]; entry < a->ptr[row + 1]; entry++) {
            int32_t place = ptr[a->idx[entry] + 1]++;
            idx[place] = (int32_t)row;
            source[place] = a->source ? a->source[entry] : entry;
        }
    ft_drop(a);
    ft_matrix transposed = {a->cols, a->rows, ptr, idx, source};
    *a = transposed;
    return 1;
}
