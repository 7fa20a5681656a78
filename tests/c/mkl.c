/* Stands in for MKL's single library: the functions that --compare uses, with the meaning that Intel documents.
 * An optimised handle is right and a plain one is not, so that a test can tell that both were verified. */

#include <stdlib.h>

typedef struct { int rows, is_optimised; const int *start, *end, *col; const float *value; } matrix;
typedef struct { int type, mode, diagonal; } description;

int mkl_sparse_s_create_csr(matrix **handle, int base, int rows, int cols, int *start, int *end, int *col, float *value) {
    *handle = malloc(sizeof **handle);
    **handle = (matrix){rows, 0, start, end, col, value};
    return base || cols < 0;
}

int mkl_sparse_destroy(matrix *a) { return free(a), 0; }
int mkl_sparse_set_mv_hint(matrix *a, int operation, description kind, int calls) { return 0; }
int mkl_sparse_set_mm_hint(matrix *a, int operation, description kind, int layout, int columns, int calls) { return 0; }
int mkl_sparse_optimize(matrix *a) { return a->is_optimised = 1, 0; }

int mkl_sparse_s_mm(int operation, float alpha, matrix *a, description kind, int layout, const float *x, int columns, int ldx, float beta, float *y, int ldy) {
    for (int row = 0; row < a->rows; row++)
        for (int lane = 0; lane < columns; lane++) {
            float sum = 0;
            for (int at = a->start[row]; a->is_optimised && at < a->end[row]; at++) sum += a->value[at] * x[a->col[at] * ldx + lane];
            y[row * ldy + lane] = alpha * sum;
        }
    return operation != 10 || kind.type != 20 || layout != 101 || beta != 0;
}

int mkl_sparse_s_mv(int operation, float alpha, matrix *a, description kind, const float *x, float beta, float *y) {
    return mkl_sparse_s_mm(operation, alpha, a, kind, 101, x, 1, 1, beta, y, 1);
}
