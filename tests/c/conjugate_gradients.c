/* Solves a 2-D Poisson problem with an f64 export of spmv. At first the vertical couplings are stored zeros, and
 * update then gives them values. Each answer is compared with the known solution. Prints the variant in use. */

#include <math.h>
#include <stdio.h>

#include "spmv.h"

enum { SIDE = 37, N = SIDE * SIDE };

static int32_t row_ptr[N + 1], col_idx[5 * N];
static double values[5 * N];

static void assemble(double vertical) {
    int32_t entry = 0;
    for (int row = 0; row < N; row++) {
        const int cols[] = {row, row % SIDE ? row - 1 : -1, (row + 1) % SIDE ? row + 1 : -1, row - SIDE, row + SIDE};
        const double weights[] = {4, -1, -1, vertical, vertical};
        for (int n = 0; n < 5; n++)
            if (cols[n] >= 0 && cols[n] < N) col_idx[entry] = cols[n], values[entry++] = weights[n];
        row_ptr[row + 1] = entry;
    }
}

static double dot(const double *a, const double *b) {
    double sum = 0;
    for (int i = 0; i < N; i++) sum += a[i] * b[i];
    return sum;
}

static int solves(spmv_plan *plan) {
    static double x[N], r[N], p[N], q[N];
    for (int row = 0; row < N; row++) {
        x[row] = r[row] = 0;
        for (int entry = row_ptr[row]; entry < row_ptr[row + 1]; entry++) r[row] += values[entry] * sin(col_idx[entry]);
        p[row] = r[row];
    }
    double residual = dot(r, r);
    for (int iteration = 0; iteration < N && residual > 1e-24; iteration++) {
        spmv_run(plan, p, q);
        double step = residual / dot(p, q), before = residual;
        for (int i = 0; i < N; i++) x[i] += step * p[i], r[i] -= step * q[i];
        residual = dot(r, r);
        for (int i = 0; i < N; i++) p[i] = r[i] + residual / before * p[i];
    }
    for (int i = 0; i < N; i++)
        if (!(fabs(x[i] - sin(i)) < 1e-9)) return fprintf(stderr, "x[%d] is %g, and not %g\n", i, x[i], sin(i)), 0;
    return 1;
}

int main(void) {
    assemble(0);
    spmv_plan *plan = spmv_prepare(N, N, row_ptr, col_idx, values);
    if (!plan || !solves(plan)) return 1;
    assemble(-1);
    spmv_update(plan, values);
    if (!solves(plan)) return 2;
    puts(spmv_variant(plan));
    spmv_free(plan);
    return 0;
}
