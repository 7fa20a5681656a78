/* The loop that times a sequence of calls, and wrappers of MKL and GraphBLAS that take only integers and pointers.
 * library_calls.py builds and loads this file. Dense matrices are row-major. */

#include "timing.h"

#include <mkl.h>

enum { MAX_ARGUMENTS = 8, EXPECTED_CALLS = 100000 };

/* On x86-64, a function ignores the integer arguments beyond its own, so one signature serves every call. */
typedef struct {
    void (*function)(intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t);
    intptr_t arguments[MAX_ARGUMENTS];
} call;

/* Makes the calls in order, `repeats` times over, and returns the seconds that this took. */
double time_calls(const call *calls, int count, int repeats) {
    double start = omp_get_wtime();
    for (int repeat = 0; repeat < repeats; repeat++) {
        for (int index = 0; index < count; index++) {
            const intptr_t *a = calls[index].arguments;
            calls[index].function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
        }
    }
    return omp_get_wtime() - start;
}

typedef struct {
    sparse_matrix_t handle;
    struct matrix_descr structure;
} mkl_matrix;

/* The matrix refers to the caller's arrays. If `is_symmetric` is set, they hold only the upper triangle. */
mkl_matrix *create_matrix(int rows, int cols, int *row_ptr, int *col_idx, float *values, int is_symmetric) {
    mkl_matrix *a = malloc(sizeof *a);
    a->structure.type = is_symmetric ? SPARSE_MATRIX_TYPE_SYMMETRIC : SPARSE_MATRIX_TYPE_GENERAL;
    a->structure.mode = SPARSE_FILL_MODE_UPPER;
    a->structure.diag = SPARSE_DIAG_NON_UNIT;
    if (mkl_sparse_s_create_csr(&a->handle, SPARSE_INDEX_BASE_ZERO, rows, cols, row_ptr, row_ptr + 1, col_idx, values)) {
        fail("MKL refused the matrix");
    }
    return a;
}

void optimise_for_spmm(mkl_matrix *a, int width) {
    mkl_sparse_set_mm_hint(a->handle, SPARSE_OPERATION_NON_TRANSPOSE, a->structure, SPARSE_LAYOUT_ROW_MAJOR, width,
                           EXPECTED_CALLS);
    mkl_sparse_optimize(a->handle);
}

void optimise_for_spmv(mkl_matrix *a) {
    mkl_sparse_set_mv_hint(a->handle, SPARSE_OPERATION_NON_TRANSPOSE, a->structure, EXPECTED_CALLS);
    mkl_sparse_optimize(a->handle);
}

void optimise_for_dotmv(mkl_matrix *a) {
    mkl_sparse_set_dotmv_hint(a->handle, SPARSE_OPERATION_NON_TRANSPOSE, a->structure, EXPECTED_CALLS);
    mkl_sparse_optimize(a->handle);
}

void spmm(const mkl_matrix *a, const float *b, float *c, int width, int beta) {
    mkl_sparse_s_mm(SPARSE_OPERATION_NON_TRANSPOSE, 1, a->handle, a->structure, SPARSE_LAYOUT_ROW_MAJOR, b, width, width,
                    beta, c, width);
}

void spmv(const mkl_matrix *a, const float *x, float *y) {
    mkl_sparse_s_mv(SPARSE_OPERATION_NON_TRANSPOSE, 1, a->handle, a->structure, x, 0, y);
}

void dotmv(const mkl_matrix *a, const float *x, float *y, float *x_dot_y) {
    mkl_sparse_s_dotmv(SPARSE_OPERATION_NON_TRANSPOSE, 1, a->handle, a->structure, x, 0, y, x_dot_y);
}

void dot(int length, const float *x, const float *y, float *result) { *result = cblas_sdot(length, x, 1, y, 1); }

void gemm(int m, int n, int k, const float *a, const float *b, float *c) {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, k, b, n, 0, c, n);
}

/* Returns the right operand in the layout that `packed_gemm` takes. */
float *pack_weights(int m, int n, int k, const float *b) {
    float *packed = mkl_malloc(cblas_sgemm_pack_get_size(CblasBMatrix, m, n, k), CACHE_LINE_BYTES);
    cblas_sgemm_pack(CblasRowMajor, CblasBMatrix, CblasNoTrans, m, n, k, 1, b, n, packed);
    return packed;
}

void packed_gemm(int m, int n, int k, const float *a, const float *packed, float *c) {
    cblas_sgemm_compute(CblasRowMajor, CblasNoTrans, CblasPacked, m, n, k, a, k, packed, n, 0, c, n);
}

void exponentiate(int length, float *values) { vmsExp(length, values, values, VML_LA | VML_ERRMODE_IGNORE); }

/* Finishes a step of conjugate gradients, given q = A p and the product of p and q. */
void update_iterates(int length, float *x, float *r, float *p, float *rr, const float *q, const float *p_dot_q) {
    float alpha = *rr / *p_dot_q;
    cblas_saxpy(length, alpha, p, 1, x, 1);
    cblas_saxpy(length, -alpha, q, 1, r, 1);
    float next_rr = cblas_sdot(length, r, 1, r, 1);
    cblas_saxpby(length, 1, r, 1, next_rr / *rr, p, 1);
    *rr = next_rr;
}

/* GraphBLAS is loaded at run time, so its functions arrive as pointers. */
typedef int assign_vector_function(void *, void *, void *, float, const void *, uint64_t, void *);
typedef int assign_matrix_function(void *, void *, void *, float, const void *, uint64_t, const void *, uint64_t, void *);

void fill_vector(assign_vector_function *assign, void *vector, const float *value, const void *all, uint64_t length) {
    assign(vector, NULL, NULL, *value, all, length, NULL);
}

void fill_matrix(assign_matrix_function *assign, void *matrix, const float *value, const void *all, uint64_t rows,
                 uint64_t cols) {
    assign(matrix, NULL, NULL, *value, all, rows, all, cols, NULL);
}

void set_option(int (*set)(int, double), int option, int value) { set(option, value); }

/* GraphBLAS calls these operators only where its JIT has not compiled their text. */
void smaller(float *z, const float *x, const float *y) { *z = *x < *y ? *x : *y; }
void larger(float *z, const float *x, const float *y) { *z = *x > *y ? *x : *y; }
