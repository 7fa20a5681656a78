/* Runs the export `op` on each case in the file `input`, and writes its outputs to the file `output`. Both files hold
 * doubles. The compiler's command line defines these macros:
 *
 *   REAL      the export's element type
 *   MODES     the number of modes of its sparse operand, or 0
 *   RANGED    the number of sizes that its prepare takes
 *   ARRAYS    the array arguments of its run, each after a comma
 *   STREAM    for CUDA, a comma and the stream
 *   WIDE      if it is defined, a matrix goes to prepare64 */

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "op.h"

#ifndef STREAM
#define STREAM
#endif

#if RANGED == 0
#define SIZES
#elif RANGED == 1
#define SIZES , sizes[0]
#elif RANGED == 2
#define SIZES , sizes[0], sizes[1]
#else
#define SIZES , sizes[0], sizes[1], sizes[2]
#endif
#if defined(WIDE) && MODES == 2
typedef int64_t offset;
#define PREPARE(...) op_prepare64(__VA_ARGS__ SIZES)
#else
typedef int32_t offset;
#define PREPARE(...) op_prepare(__VA_ARGS__ SIZES)
#endif
/* A dense kernel takes only the sizes, so these two macros drop a dummy argument and the comma that begins SIZES. */
#define PREPARE_WITHOUT_FIRST(first, ...) op_prepare(__VA_ARGS__)
#define EXPAND_AND_CALL(macro, ...) macro(__VA_ARGS__)

enum { MAX_MODES = 3, MAX_RANGED = 3, MAX_ARRAYS = 64, WIDEST_VECTOR_BYTES = 64 };
enum { EXIT_TRUNCATED_INPUT = 2, EXIT_OUT_OF_MEMORY = 3 };

/* An argument of the export's run. If the run writes it, `initial` has the values that it starts each run with. */
typedef struct {
    REAL *values;
    REAL *initial;
    size_t length;
} array;

static int64_t sizes[MAX_RANGED] = {1, 1, 1};
static FILE *input;
static FILE *output;

static double read_number(void) {
    double number;
    if (fread(&number, sizeof number, 1, input) != 1) exit(EXIT_TRUNCATED_INPUT);
    return number;
}

/* The array has no slack, so AddressSanitizer sees any overrun. It starts `misalignment` elements past
 * a vector boundary. */
static REAL *allocate(size_t length, int misalignment) {
    void *start;
    if (posix_memalign(&start, WIDEST_VECTOR_BYTES, (length + misalignment) * sizeof(REAL))) exit(EXIT_OUT_OF_MEMORY);
    return (REAL *)start + misalignment;
}

static REAL *read_reals(size_t length, int misalignment) {
    REAL *reals = allocate(length, misalignment);
    for (size_t i = 0; i < length; i++) reals[i] = (REAL)read_number();
    return reals;
}

static array read_array(int misalignment) {
    int is_written = read_number();
    size_t length = read_number();
    REAL *given = read_reals(length, misalignment);
    if (is_written) return (array){allocate(length, misalignment), given, length};
    return (array){given, NULL, length};
}

static void poison_and_free(void *memory, size_t bytes) {
    memset(memory, -1, bytes);
    free(memory);
}

static void assert_invalid_inputs_are_refused(void) {
    const REAL values[] = {1, 1};
#if MODES == 2
    assert(!PREPARE(1, 2, (offset[]){1, 2}, (int32_t[]){1, 1}, values));
    assert(!PREPARE(1, 2, (offset[]){0, 1}, (int32_t[]){2}, values));
    assert(!PREPARE(1, 2, (offset[]){0, 1}, (int32_t[]){-1}, values));
    assert(!PREPARE(2, 2, (offset[]){0, 2, 1}, (int32_t[]){0, 1}, values));
    assert(!PREPARE(1, 2, (offset[]){0, 1}, (int32_t[]){0}, NULL));
    assert(!PREPARE(-1, 2, (offset[]){0}, NULL, NULL));
#elif MODES == 3
    const int32_t zero[] = {0};
    assert(!PREPARE(1, 1, 1, 1, zero, zero, (int32_t[]){1}, values));
    assert(!PREPARE(1, 1, 1, 1, (int32_t[]){-1}, zero, zero, values));
    assert(!PREPARE(1, 1, 1, 1, zero, NULL, zero, values));
    assert(!PREPARE(1, 1, 1, -1, zero, zero, zero, values));
#endif
    op_free(NULL);
}

/* Reads a sparse operand and prepares a plan. It then destroys the arrays, which the plan must have copied. */
static op_plan *read_and_prepare(int64_t entries) {
    int64_t extents[MAX_MODES];
    int32_t *coordinates[MAX_MODES];
    for (int size = 0; size < RANGED; size++) sizes[size] = read_number();
    for (int mode = 0; mode < MODES; mode++) {
        extents[mode] = read_number();
        coordinates[mode] = malloc(entries * sizeof **coordinates);
        for (int64_t entry = 0; entry < entries; entry++) coordinates[mode][entry] = read_number();
    }
    REAL *values = read_reals(entries, 0);
#if MODES == 0
    op_plan *plan = EXPAND_AND_CALL(PREPARE_WITHOUT_FIRST, 0 SIZES);
#elif MODES == 2
    offset *row_ptr = calloc(extents[0] + 1, sizeof *row_ptr);
    for (int64_t entry = 0; entry < entries; entry++) row_ptr[coordinates[0][entry] + 1]++;
    for (int64_t row = 0; row < extents[0]; row++) row_ptr[row + 1] += row_ptr[row];
    op_plan *plan = PREPARE(extents[0], extents[1], row_ptr, coordinates[1], values);
    free(row_ptr);
#else
    op_plan *plan =
        PREPARE(extents[0], extents[1], extents[2], entries, coordinates[0], coordinates[1], coordinates[2], values);
#endif
    for (int mode = 0; mode < MODES; mode++) poison_and_free(coordinates[mode], entries * sizeof **coordinates);
    poison_and_free(values, entries * sizeof *values);
    return plan;
}

static void run_and_write(op_plan *plan, const array *arrays, int count) {
    for (const array *written = arrays; written < arrays + count; written++) {
        if (written->initial) memcpy(written->values, written->initial, written->length * sizeof(REAL));
    }
    op_run(plan ARRAYS STREAM);
    for (const array *written = arrays; written < arrays + count; written++) {
        for (size_t i = 0; written->initial && i < written->length; i++) {
            double number = written->values[i];
            fwrite(&number, sizeof number, 1, output);
        }
    }
}

/* Runs one case twice, before and after an update of the sparse values, and prints the name of its variant. */
static void run_case(int64_t entries, int misalignment) {
    int count = read_number();
    assert(count <= MAX_ARRAYS);
    op_plan *plan = read_and_prepare(entries);
    REAL *new_values = read_reals(entries, 0);
    array arrays[MAX_ARRAYS];
    for (int number = 0; number < count; number++) arrays[number] = read_array(misalignment);
    assert(plan);
    puts(op_variant(plan));

    run_and_write(plan, arrays, count);
#if MODES
    op_update(plan, new_values);
#endif
    free(new_values);
    run_and_write(plan, arrays, count);

    op_free(plan);
    for (int number = 0; number < count; number++) {
        free(arrays[number].values - misalignment);
        if (arrays[number].initial) free(arrays[number].initial - misalignment);
    }
}

int main(void) {
    assert_invalid_inputs_are_refused();
    input = fopen("input", "rb");
    output = fopen("output", "wb");
    double entries;
    for (int number = 0; fread(&entries, sizeof entries, 1, input) == 1; number++) run_case(entries, number % 2);
    return fclose(input) || fclose(output);
}
