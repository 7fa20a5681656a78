/* Rows that are too long for one thread. They are cut into pieces, and every piece is then packed as a row.
 *
 * pieces       The number of pieces. A row that is not cut is one.
 * first_piece  The first piece of each row, followed by their number.
 * piece_ptr    The first entry of each piece, followed by the number of entries.
 * piece_total  The room for the total of each piece. */

enum {
    FT_PIECES_PER_PART = 8,   /* A part has about this many of the longest pieces, so that the parts balance. */
    FT_MIN_PIECE_ENTRIES = 32 /* A shorter piece would cost more than it saves. */
};

/* Replaces the caller's matrix by one whose rows are its pieces. Returns NULL, or the reason for a failure. */
static const char *ft_cut_into_pieces(ft_matrix *matrix, int64_t parts, ft_packed *packed) {
    const int32_t *ptr = matrix->ptr;
    int64_t max_length = ptr[matrix->rows] / (FT_PIECES_PER_PART * parts) + FT_MIN_PIECE_ENTRIES;
    int64_t max_pieces = matrix->rows + ptr[matrix->rows] / max_length;
    if (max_pieces > INT32_MAX) {
        return "there would be too many pieces";
    }
    int failed = 0;
    int32_t *first_piece =
        (int32_t *)ft_allocate(packed, "first_piece", (matrix->rows + 1) * (int64_t)sizeof(int32_t), &failed);
    int32_t *piece_ptr =
        (int32_t *)ft_allocate(packed, "piece_ptr", (max_pieces + 1) * (int64_t)sizeof(int32_t), &failed);
    ft_allocate(packed, "piece_total", max_pieces * (int64_t)sizeof(ft_real), &failed);
    if (failed) {
        return "out of memory";
    }

    int32_t pieces = 0;
    for (int64_t row = 0; row < matrix->rows; row++) {
        first_piece[row] = pieces;
        int64_t first = ptr[row];
        do {
            piece_ptr[pieces++] = (int32_t)first;
            first += max_length;
        } while (first < ptr[row + 1]);
    }
    first_piece[matrix->rows] = pieces;
    piece_ptr[pieces] = ptr[matrix->rows];
    matrix->rows = pieces;
    matrix->ptr = piece_ptr;
    ft_put_scalar(packed, "pieces", pieces, &failed);
    return failed ? "out of memory" : NULL;
}
