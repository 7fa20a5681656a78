/* Checks several exports of one sparse product against plain loops, and times them in turn in one process.
 *
 * Usage: time_exports N LIBRARY... < PATTERN
 * N is the number of dense columns, and 1 means SpMV. Each further argument is a shared library built from an export.
 * The program prints the median time of each in microseconds.
 */

#include "timing.h"

enum { ROUNDS = 15 };
static const double ROUND_SECONDS = 4e-3;

/* An export for a range of N takes N last. On x86-64, one for a fixed N ignores that argument. */
typedef void *prepare_function(int64_t, int64_t, const int32_t *, const int32_t *, const float *, int64_t);
typedef void run_function(void *, const float *, float *);

typedef struct {
    void *plan;
    run_function *run;
    double seconds[ROUNDS];
} candidate;

static double *expected_product(const csr_pattern *a, const float *values, const float *dense, size_t n) {
    double *expected = calloc(a->rows * n, sizeof *expected);
    for (int32_t row = 0; row < a->rows; row++) {
        for (int32_t entry = a->row_ptr[row]; entry < a->row_ptr[row + 1]; entry++) {
            for (size_t j = 0; j < n; j++) expected[row * n + j] += values[entry] * dense[a->col_idx[entry] * n + j];
        }
    }
    return expected;
}

/* The first two calls are not timed, because they bring the candidate's own data back into the caches. */
static double seconds_per_call(const candidate *timed, const float *dense, float *output, int calls) {
    for (int call = 0; call < 2; call++) timed->run(timed->plan, dense, output);
    double start = omp_get_wtime();
    for (int call = 0; call < calls; call++) timed->run(timed->plan, dense, output);
    return (omp_get_wtime() - start) / calls;
}

int main(int argc, char **argv) {
    if (argc < 3) fail("usage: time_exports N LIBRARY... < PATTERN");
    size_t n = atoi(argv[1]);
    int count = argc - 2;
    csr_pattern a = read_pattern();
    const float *values = random_floats(a.nonzeros);
    const float *dense = random_floats(a.cols * n);
    float *output = random_floats(a.rows * n);
    const double *expected = expected_product(&a, values, dense, n);

    candidate *candidates = calloc(count, sizeof *candidates);
    for (int index = 0; index < count; index++) {
        const char *library = argv[index + 2];
        candidate *loaded = &candidates[index];
        prepare_function *prepare = load_symbol(library, n == 1 ? "spmv_prepare" : "spmm_prepare");
        loaded->plan = prepare(a.rows, a.cols, a.row_ptr, a.col_idx, values, n);
        if (!loaded->plan) fail("prepare returned NULL");
        loaded->run = load_symbol(library, n == 1 ? "spmv_run" : "spmm_run");
        poison(output, a.rows * n);
        loaded->run(loaded->plan, dense, output);
        check_output(library, output, expected, a.rows * n);
    }

    /* The number of calls is even, because a kernel may alternate between two orders of its rows. */
    int calls = 2 + 2 * (int)(ROUND_SECONDS / 2 / seconds_per_call(candidates, dense, output, 2));
    for (int round = 0; round < ROUNDS; round++) {
        for (int turn = 0; turn < count; turn++) {
            candidate *timed = &candidates[(round + turn) % count];
            timed->seconds[round] = seconds_per_call(timed, dense, output, calls);
        }
    }
    for (int index = 0; index < count; index++) printf("%g\n", 1e6 * median(candidates[index].seconds, ROUNDS));
}
