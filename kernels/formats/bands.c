/* A matrix with 64-bit row offsets is packed in bands of rows, each of which has 32-bit offsets of its own. */

/* A matrix of at most this many entries is one band. The bands of a larger one have an eighth of that, which leaves
 * their formats room for fill. */
#ifndef FT_MAX_WHOLE_ENTRIES
#define FT_MAX_WHOLE_ENTRIES INT32_MAX
#endif
enum {
    FT_BAND_ENTRIES = FT_MAX_WHOLE_ENTRIES / 8
};

/* This is an array without its first elements. An empty array may be NULL, to which C forbids adding even 0. */
#define FT_SKIP(array, elements) ((array) ? (array) + (elements) : NULL)

/* Returns whether the offsets start at zero and never fall. */
static inline int ft_are_valid_offsets(int64_t rows, const int64_t *ptr) {
    if (rows < 0 || rows > INT32_MAX || !ptr || ptr[0] != 0) {
        return 0;
    }
    for (int64_t row = 0; row < rows; row++) {
        if (ptr[row + 1] < ptr[row]) {
            return 0;
        }
    }
    return 1;
}

/* Returns the number of rows in the band that starts at `first_row`. It has at least one, unless the matrix has none.
 */
FT_HELPER int64_t ft_count_band_rows(int64_t rows, const int64_t *ptr, int64_t first_row) {
    if (ptr[rows] <= FT_MAX_WHOLE_ENTRIES) {
        return rows;
    }
    int64_t end_row = first_row + 1;
    while (end_row < rows && ptr[end_row + 1] - ptr[first_row] <= FT_BAND_ENTRIES) {
        end_row++;
    }
    return end_row - first_row;
}

/* Returns a band's own offsets, which the caller frees. It returns NULL if they do not fit, or if memory runs out. */
static inline int32_t *ft_narrow_offsets(int64_t rows, const int64_t *ptr) {
    int32_t *narrow = ptr[rows] - ptr[0] <= INT32_MAX ? malloc((size_t)(rows + 1) * sizeof *narrow) : NULL;
    for (int64_t row = 0; narrow && row <= rows; row++) {
        narrow[row] = (int32_t)(ptr[row] - ptr[0]);
    }
    return narrow;
}
