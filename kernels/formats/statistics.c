/* What a selector may ask about a valid matrix. It is C, and valid C++ too.
 *
 * All but the longest row look at a sample of its rows, so that each costs a fraction of a product. */

enum { FT_SAMPLED_SHARE = 10, FT_MOST_SAMPLED = 6000, FT_SAMPLED_ROWS = 16, FT_SAMPLED_LENGTH = 48, FT_SEEN = 1024 };

static inline double ft_longest_row(const ft_matrix *a) {
    int32_t longest = 0;
    for (int64_t row = 0; row < a->rows; row++) longest = a->ptr[row + 1] - a->ptr[row] > longest ? a->ptr[row + 1] - a->ptr[row] : longest;
    return longest;
}

/* Groups of rows are drawn by their entries, in an order whose every beginning is spread over the matrix. Each draw costs
 * a search, and counts as a few entries. */
typedef struct { int64_t left, first, end; uint32_t turn; } ft_draw;

static inline ft_draw ft_start_drawing(const ft_matrix *a) {
    int64_t entries = a->ptr[a->rows], wanted = (entries + FT_SAMPLED_SHARE - 1) / FT_SAMPLED_SHARE;
    ft_draw draw = {wanted < FT_MOST_SAMPLED ? wanted : (int64_t)FT_MOST_SAMPLED, 0, 0, 0};
    return draw;
}

static inline int ft_draw_rows(const ft_matrix *a, ft_draw *draw) {
    if (draw->left <= 0) return 0;
    int64_t entry = (int64_t)((uint64_t)(draw->turn += 0x9e3779b9u) * (uint64_t)a->ptr[a->rows] >> 32), row = 0;
    for (int64_t count = a->rows, half; (half = count / 2); count -= half) row += a->ptr[row + half] <= entry ? half : 0;
    draw->first = row - row % FT_SAMPLED_ROWS, draw->left -= 2 * FT_SAMPLED_ROWS;
    draw->end = draw->first + FT_SAMPLED_ROWS < a->rows ? draw->first + FT_SAMPLED_ROWS : a->rows;
    return 1;
}

/* The mean number of entries that share a piece of `height` rows and 2^shift columns. With a slope of 1 it follows a diagonal. */
static inline double ft_sharing(const ft_matrix *a, int64_t height, int shift, int64_t slope) {
    uint32_t seen[FT_SEEN] = {0}, stamp = 0;
    double share = 0, groups = 0;
    for (ft_draw draw = ft_start_drawing(a); ft_draw_rows(a, &draw); groups++) {
        int64_t entries = 0, pieces = 0;
        for (int64_t row = draw.first; row < draw.end; row++) {
            int64_t first = a->ptr[row], end = a->ptr[row + 1] - first > FT_SAMPLED_LENGTH ? first + FT_SAMPLED_LENGTH : a->ptr[row + 1];
            stamp += row % height ? 0 : 0x7feb352du;
            for (int64_t entry = first; entry < end; entry++) {
                uint32_t key = ((uint32_t)(a->idx[entry] - slope * row) >> shift) + stamp, *slot = &seen[key * 0x9e3779b9u >> 22];
                pieces += *slot != key, *slot = key;
            }
            entries += end - first;
        }
        share += pieces ? (double)pieces / (double)entries : 1, draw.left -= entries;
    }
    return groups ? groups / share : 1;
}

static inline double ft_entries_per_tile(const ft_matrix *a) { return ft_sharing(a, 16, 4, 0); }
static inline double ft_entries_per_block(const ft_matrix *a) { return ft_sharing(a, 4, 2, 0); }
static inline double ft_entries_per_column_piece(const ft_matrix *a) { return ft_sharing(a, 8, 0, 0); }
static inline double ft_entries_per_row_piece(const ft_matrix *a) { return ft_sharing(a, 1, 4, 0); }
static inline double ft_entries_per_diagonal_piece(const ft_matrix *a) { return ft_sharing(a, 16, 0, 1); }

/* The longest row of a group over its mean one. */
static inline double ft_row_imbalance(const ft_matrix *a) {
    double share = 0, groups = 0;
    for (ft_draw draw = ft_start_drawing(a); ft_draw_rows(a, &draw); groups++) {
        ft_matrix group = {draw.end - draw.first, a->cols, a->ptr + draw.first, NULL, NULL};
        share += (a->ptr[draw.end] - a->ptr[draw.first]) / (ft_longest_row(&group) * (double)group.rows);
    }
    return groups ? groups / share : 1;
}

/* Gives each in millionths. */
FT_HELPER const char *ft_statistics(const ft_matrix *a, ft_packed *packed) {
    int failed = 0;
#define FT_GIVE(name) ft_put_scalar(packed, #name, (int64_t)(1e6 * ft_##name(a)), &failed)
    FT_GIVE(longest_row), FT_GIVE(row_imbalance), FT_GIVE(entries_per_tile), FT_GIVE(entries_per_block);
    FT_GIVE(entries_per_column_piece), FT_GIVE(entries_per_row_piece), FT_GIVE(entries_per_diagonal_piece);
    return failed ? "out of memory" : NULL;
}
