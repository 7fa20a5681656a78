/* What the reference and the plain loops share. */

#ifndef __clang__
/* Predictive commoning in gcc 12 stores old values back into elements that belong to another thread. */
#pragma GCC optimize("no-predictive-commoning")
#endif
#include <float.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <tgmath.h>

#define FT_INLINE static inline __attribute__((always_inline, unused))

/* Returns the bytes that an array takes in the workspace. */
FT_INLINE int64_t ft_padded(int64_t length, int64_t element_bytes) {
    return (length * element_bytes / 64 + 1) * 64;
}

/* Takes an array from the start of the workspace's unused part. */
FT_INLINE void *ft_take(char **unused, int64_t length, int64_t element_bytes) {
    char *array = *unused;
    *unused += ft_padded(length, element_bytes);
    return array;
}

/* Returns the remainder of `value` that is not negative. A modulus below 1 counts as 1. */
FT_INLINE int64_t ft_remainder(int64_t value, int64_t modulus) {
    if (0 <= value && value < modulus) {
        return value;
    }
    return modulus < 1 ? 0 : (value % modulus + modulus) % modulus;
}

/* Writes the row of each of a matrix's entries. */
FT_INLINE void ft_find_rows(int32_t *row_idx, int64_t rows, const int32_t *row_ptr) {
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t entry = row_ptr[row]; entry < row_ptr[row + 1]; entry++) {
            row_idx[entry] = (int32_t)row;
        }
    }
}

/* Writes the number of entries before each coordinate of one mode, and then the number of all entries. */
FT_INLINE void ft_count_slices(int32_t *starts, int64_t extent, int64_t entries, const int32_t *coordinates) {
    memset(starts, 0, (size_t)(extent + 1) * sizeof *starts);
    for (int64_t entry = 0; entry < entries; entry++) {
        starts[coordinates[entry] + 1]++;
    }
    for (int64_t coordinate = 0; coordinate < extent; coordinate++) {
        starts[coordinate + 1] += starts[coordinate];
    }
}

/* Lists the entries in the order of one mode. It uses `starts` as cursors, and then restores it. */
FT_INLINE void ft_sort_entries(int32_t *order, int32_t *starts, int64_t extent, int64_t entries,
                               const int32_t *coordinates) {
    for (int64_t entry = 0; entry < entries; entry++) {
        order[starts[coordinates[entry]]++] = (int32_t)entry;
    }
    memmove(starts + 1, starts, (size_t)extent * sizeof *starts);
    starts[0] = 0;
}

/* Returns whether a row stores an entry on the diagonal. */
FT_INLINE int ft_has_diagonal(int64_t row, const int32_t *row_ptr, const int32_t *col_idx) {
    for (int64_t entry = row_ptr[row]; entry < row_ptr[row + 1]; entry++) {
        if (col_idx[entry] == row) {
            return 1;
        }
    }
    return 0;
}
