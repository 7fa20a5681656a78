/* Row orderings. Sorting by length gives neighbouring rows similar trip counts. Ordering by shared columns keeps the
 * dense operand in the cache. */

enum {
    FT_RADIX_BITS = 8,            /* The bits of a line's length that one pass of the radix sort handles. */
    FT_RADIX = 1 << FT_RADIX_BITS /* The number of buckets in a pass. */
};

/* Sorts each window of `window` lines by decreasing length. The radix sort is stable, so lines of equal length keep
 * their locality. `buffer` must hold one window. */
static inline void ft_sort_lines(ft_line *all_lines, ft_line *buffer, int64_t total, int64_t window) {
    for (int64_t first = 0; window > 1 && first < total; first += window) {
        ft_line *lines = all_lines + first;
        int32_t count = (int32_t)(total - first < window ? total - first : window);
        int32_t max_length = 0;
        int32_t min_length = INT32_MAX;
        for (int32_t line = 0; line < count; line++) {
            if (lines[line].length > max_length) {
                max_length = lines[line].length;
            }
            if (lines[line].length < min_length) {
                min_length = lines[line].length;
            }
        }

        /* A line's key is max_length - length, so similar lengths need only one pass. */
        int32_t max_key = max_length - min_length;
        for (int shift = 0; shift < 32 && max_key >> shift; shift += FT_RADIX_BITS) {
            int32_t cursors[FT_RADIX + 1] = {0};
            for (int32_t line = 0; line < count; line++) {
                int32_t digit = ((max_length - lines[line].length) >> shift) & (FT_RADIX - 1);
                cursors[digit + 1]++;
            }
            for (int32_t digit = 1; digit < FT_RADIX && digit <= max_key >> shift; digit++) {
                cursors[digit] += cursors[digit - 1];
            }
            for (int32_t line = 0; line < count; line++) {
                int32_t digit = ((max_length - lines[line].length) >> shift) & (FT_RADIX - 1);
                buffer[cursors[digit]++] = lines[line];
            }
            memcpy(lines, buffer, (size_t)count * sizeof *lines);
        }
    }
}

enum {
    FT_LEVELS = 16,           /* The number of priorities in the bucket queue of rows. */
    FT_LEVEL_SCORE = 1 << 24, /* The score that corresponds to one level, in fixed point. */
    FT_ORDERED = -1,          /* The score of a row that has its position in the order. */
    FT_NO_ROW = -1            /* No row has been selected. */
};

/* The fraction of a row's columns that earlier rows have read. */
typedef struct {
    int32_t value;     /* The fraction, scaled to FT_LEVELS - 1 levels, or FT_ORDERED. */
    int32_t increment; /* What each further column adds to the value. */
} ft_row_score;

/* An element of the bucket queue. Each level is a linked stack, which holds every row that has reached it. */
typedef struct {
    int32_t row;   /* The row, which may have been ordered since it was pushed. */
    int32_t below; /* The next node of the stack, or 0 at its bottom. */
} ft_queue_node;

/* Orders the rows greedily: the next is the row with the largest fraction of its columns already read. Among rows of
 * one level, the last to reach it comes first. Returns the order, which the caller frees, or NULL if memory runs out.
 */
static inline int32_t *ft_order_by_columns(const ft_matrix *matrix) {
    int64_t rows = matrix->rows;
    int64_t entries = matrix->ptr[rows];
    int64_t max_pushes = (FT_LEVELS * rows < entries ? FT_LEVELS * rows : entries) + 1;
    ft_row_score *scores = (ft_row_score *)malloc((size_t)(rows + 1) * sizeof *scores);
    ft_queue_node *nodes = (ft_queue_node *)malloc((size_t)(max_pushes + 1) * sizeof *nodes);
    int32_t *order = (int32_t *)malloc((size_t)(rows + 1) * sizeof *order);
    int32_t *col_ptr = (int32_t *)calloc((size_t)matrix->cols + 2, sizeof *col_ptr);
    int32_t *row_idx = (int32_t *)malloc((size_t)(entries + 1) * sizeof *row_idx);
    uint8_t *is_col_read = (uint8_t *)calloc((size_t)matrix->cols + 1, 1);
    if (!scores || !nodes || !col_ptr || !row_idx || !is_col_read) {
        free(order);
        order = NULL;
    }

    /* The pattern is converted to CSC, by the same counting sort as in ft_transpose. */
    for (int64_t entry = 0; order && entry < entries; entry++) {
        col_ptr[(int64_t)matrix->idx[entry] + 2]++;
    }
    for (int64_t col = 2; order && col < matrix->cols + 2; col++) {
        col_ptr[col] += col_ptr[col - 1];
    }
    for (int32_t row = 0; order && row < rows; row++) {
        int32_t first = matrix->ptr[row];
        int32_t length = matrix->ptr[row + 1] - first;
        scores[row] = (ft_row_score){0, (FT_LEVELS - 1) * FT_LEVEL_SCORE / (length + !length)};
        for (int32_t entry = first; entry < first + length; entry++) {
            row_idx[col_ptr[matrix->idx[entry] + 1]++] = row;
        }
    }

    int32_t stack_top[FT_LEVELS + 1] = {0};
    int32_t next_node = 1;
    int32_t top_level = 0;
    int32_t first_unordered = 0;
    for (int32_t position = 0; order && position < rows; position++) {
        /* Nodes are popped from the highest level until one names a row that is not yet ordered. */
        int32_t row = FT_NO_ROW;
        while (top_level > 0 && row == FT_NO_ROW) {
            ft_queue_node top = stack_top[top_level] ? nodes[stack_top[top_level]] : (ft_queue_node){FT_NO_ROW, 0};
            stack_top[top_level] = top.below;
            top_level -= top.row == FT_NO_ROW;
            if (top.row != FT_NO_ROW && scores[top.row].value != FT_ORDERED) {
                row = top.row;
            }
        }
        /* If no remaining row shares a column with an ordered one, the first of them comes next. */
        if (row == FT_NO_ROW) {
            while (scores[first_unordered].value == FT_ORDERED) {
                first_unordered++;
            }
            row = first_unordered;
        }
        order[position] = row;
        scores[row] = (ft_row_score){FT_ORDERED, 0};

        /* Each column that this row is the first to read raises the score of every row that has it. */
        for (int32_t entry = matrix->ptr[row]; entry < matrix->ptr[row + 1]; entry++) {
            int32_t col = matrix->idx[entry];
            if (is_col_read[col]) {
                continue;
            }
            is_col_read[col] = 1;
            int32_t col_end = col_ptr[col + 1];
            for (int32_t col_entry = col_ptr[col]; col_entry < col_end; col_entry++) {
                ft_row_score *score = &scores[row_idx[col_entry]];
                int32_t old_level = (score->value + FT_LEVEL_SCORE - 1) / FT_LEVEL_SCORE;
                score->value += score->increment;
                int32_t new_level = (score->value + FT_LEVEL_SCORE - 1) / FT_LEVEL_SCORE;
                /* Whether a row changes level is unpredictable, so the push is branchless: the node is always
                 * written, and is linked only if the level changed. An ordered row stays at level 0. */
                nodes[next_node] = (ft_queue_node){row_idx[col_entry], stack_top[new_level]};
                stack_top[new_level] += (new_level != old_level) * (next_node - stack_top[new_level]);
                next_node += new_level != old_level;
                top_level = new_level > top_level ? new_level : top_level;
            }
        }
    }

    free(scores);
    free(nodes);
    free(col_ptr);
    free(row_idx);
    free(is_col_read);
    return order;
}
