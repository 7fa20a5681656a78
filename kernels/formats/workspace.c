/* The memory in which a plan's kernels work. This code is valid as C and as C++.
 *
 * threads         The number of parts that the CPU's threads divide among them. It is a multiple of `part_multiple`.
 * thread_scratch  Memory for each of those parts' copies of tiles.
 * partial         All the arrays that the kernels write and then read: temporaries, and the partial sums of split
 *                 reductions. Array n starts at the scalar `array<n>_at`. */

#ifdef _OPENMP
#include <omp.h>
#endif

/* The longest array that 32-bit offsets may address. The margin is for threads that step past its end. */
enum {
    FT_MAX_NARROW_ELEMENTS = 1 << 30
};

/* No memory holds an array of more elements, and a sum of such lengths cannot overflow. */
#define FT_MAX_ELEMENTS 1e15

/* Returns the number of threads that a parallel region will have. */
static inline int64_t ft_count_threads(void) {
#ifdef _OPENMP
    return omp_get_max_threads();
#else
    return 1;
#endif
}

/* Rounds a number of elements up to whole cache lines. */
static inline int64_t ft_round_to_lines(int64_t elements) {
    const int64_t line = FT_ALIGNMENT / sizeof(ft_real);
    return (elements + line - 1) / line * line;
}

/* Reserves elements of `partial`, and returns the position of the first. */
static inline int64_t ft_reserve_partial(ft_packed *packed, int64_t elements) {
    int64_t *reserved = (int64_t *)ft_find(packed, "partial_elements");
    int64_t start = ft_round_to_lines(*reserved);
    *reserved = start + elements;
    return start;
}

/* Begins a plan: it allocates the scratch, and reserves the arrays. `lengths` is computed in doubles, which cannot
 * overflow. Returns NULL, or the reason for a failure. */
static const char *ft_begin_workspace(const ft_workspace_options *options, const ft_array_options *arrays,
                                      int64_t array_count, const double *lengths, ft_packed *packed) {
    int64_t threads = ft_count_threads();
    threads = threads < options->part_multiple ? options->part_multiple : threads - threads % options->part_multiple;
    int failed = 0;
    ft_put_scalar(packed, "threads", threads, &failed);
    ft_put_scalar(packed, "partial_elements", 0, &failed);
    ft_allocate(packed, "thread_scratch", threads * options->scratch_elements * (int64_t)sizeof(ft_real), &failed);
    for (int64_t array = 0; !failed && array < array_count; array++) {
        int64_t copies = arrays[array].copies * (arrays[array].is_per_thread ? threads : 1);
        double elements = lengths[arrays[array].length] * (double)copies;
        if (elements < 0 || elements > FT_MAX_ELEMENTS) {
            return "a temporary array has an impossible length";
        }
        ft_put_numbered_scalar(packed, "array", array, "_at", ft_reserve_partial(packed, (int64_t)elements), &failed);
    }
    return failed ? "out of memory" : NULL;
}

/* Ends a plan: it allocates all that has been reserved. Returns NULL, or the reason for a failure. */
static const char *ft_allocate_partial(const ft_partial_options *options, ft_packed *packed) {
    int64_t elements = ft_get_scalar(packed, "partial_elements");
    if (options->has_narrow_offsets && elements > FT_MAX_NARROW_ELEMENTS) {
        return "the workspace is too large for 32-bit offsets";
    }
    int failed = 0;
    void *partial = ft_allocate(packed, "partial", elements * (int64_t)sizeof(ft_real), &failed);
    if (!partial) {
        return "out of memory";
    }
    /* An element that the kernel reads but never writes stays NaN, and so fails verification. */
    memset(partial, FT_NAN_BYTE, (size_t)elements * sizeof(ft_real));
    return NULL;
}
