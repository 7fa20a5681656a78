/* Runs the export `op` on each case in the file `input`, and writes its outputs to `output`. Both hold doubles.
 * REAL is the export's type, and OPERANDS lists the dense arguments of its run. For CUDA, STREAM ends them. */

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "op.h"

#ifndef STREAM
#define STREAM
#endif

static FILE *input, *output;

static double next(void) {
    double number;
    if (fread(&number, sizeof number, 1, input) != 1) exit(2);
    return number;
}

/* Exactly this long, so that AddressSanitizer sees any overrun. With a shift of 1 it is on no vector's boundary. */
static REAL *allocate(size_t length, int shift) {
    void *start;
    if (posix_memalign(&start, 64, (length + shift) * sizeof(REAL))) exit(3);
    return (REAL *)start + shift;
}

static REAL *read_reals(size_t length, int shift) {
    REAL *reals = allocate(length, shift);
    for (size_t i = 0; i < length; i++) reals[i] = (REAL)next();
    return reals;
}

static void refuses_invalid_matrices(void) {
    const REAL values[] = {1, 1};
    assert(!op_prepare(1, 2, (int32_t[]){1, 2}, (int32_t[]){1, 1}, values));
    assert(!op_prepare(1, 2, (int32_t[]){0, 1}, (int32_t[]){2}, values));
    assert(!op_prepare(1, 2, (int32_t[]){0, 1}, (int32_t[]){-1}, values));
    assert(!op_prepare(2, 2, (int32_t[]){0, 2, 1}, (int32_t[]){0, 1}, values));
    assert(!op_prepare(1, 2, (int32_t[]){0, 1}, (int32_t[]){0}, NULL));
    assert(!op_prepare(-1, 2, (int32_t[]){0}, NULL, NULL));
    op_free(NULL);
}

static void run_case(int64_t rows, int shift) {
    int64_t cols = next(), operands = next(), outputs = next();
    int32_t *row_ptr = calloc(rows + 1, sizeof *row_ptr);
    for (int64_t row = 0; row < rows; row++) row_ptr[row + 1] = row_ptr[row] + next();
    size_t entries = row_ptr[rows];
    int32_t *col_idx = malloc(entries * sizeof *col_idx);
    for (size_t entry = 0; entry < entries; entry++) col_idx[entry] = next();
    REAL *values = read_reals(entries, 0), *new_values = read_reals(entries, 0), *dense[8], *out = allocate(outputs, shift);
    for (int64_t operand = 0; operand < operands; operand++) dense[operand] = read_reals(next(), shift);

    op_plan *plan = op_prepare(rows, cols, row_ptr, col_idx, values);
    assert(plan);
    puts(op_variant(plan));
    memset(col_idx, -1, entries * sizeof *col_idx), memset(values, -1, entries * sizeof *values);
    free(row_ptr), free(col_idx), free(values);
    for (int round = 0; round < 2; round++) {
        if (round) op_update(plan, new_values), free(new_values);
        /* Neither zero nor NaN, either of which an output might rightly be. */
        for (int64_t i = 0; i < outputs; i++) out[i] = 1e30;
        op_run(plan, OPERANDS out STREAM);
        for (int64_t i = 0; i < outputs; i++) fwrite(&(double){out[i]}, sizeof(double), 1, output);
    }
    op_free(plan);
    free(out - shift);
    while (operands--) free(dense[operands] - shift);
}

int main(void) {
    refuses_invalid_matrices();
    input = fopen("input", "rb"), output = fopen("output", "wb");
    double rows;
    for (int number = 0; fread(&rows, sizeof rows, 1, input) == 1; number++) run_case(rows, number % 2);
    return fclose(input) || fclose(output);
}
