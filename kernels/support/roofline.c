/* The probes of the roofline bound: one only reads memory, and the other only does multiply-adds. FT_WIDEST is the
 * type of the processor's widest vector register. */

#include <omp.h>

enum {
    FT_SLICE_PADDING = 64,    /* The vectors between threads' slices of the data, which also serve ft_multiply_add. */
    FT_READ_SEGMENTS = 8,     /* The data are read in this many segments, whose order alternates between calls. */
    FT_READ_ACCUMULATORS = 8, /* This many independent sums hide the latency of an addition. */
    FT_FMA_ACCUMULATORS = 12  /* This many independent sums hide the latency of a multiply-add. */
};

/* The state of a probe. Exactly one of the two amounts of work is non-zero. */
typedef struct {
    int64_t read_vectors;  /* The vectors to read, over all threads. */
    int64_t multiply_adds; /* The vector multiply-adds to do, over all threads. */
    int64_t is_reversed;   /* Whether the latest call read the segments in reverse order. */
} ft_probe_state;

/* Allocates the state and the data. The two options are the vectors to read and the vector multiply-adds to do. */
const char *ft_bounds_prepare(void *const *arguments) {
    const int64_t *options = arguments[0];
    int failed = 0;
    ft_probe_state *state = ft_allocate(arguments[1], "state", sizeof *state, &failed);
    int64_t slice = options[0] / omp_get_max_threads() + FT_SLICE_PADDING;
    FT_WIDEST *data = ft_allocate(arguments[1], "data", slice * omp_get_max_threads() * (int64_t)sizeof *data, &failed);
    if (failed) {
        return "out of memory";
    }
    *state = (ft_probe_state){options[0], options[1], 0};
    /* Each thread first touches the slice that it will read. */
#pragma omp parallel
    memset(data + slice * omp_get_thread_num(), 0, (size_t)slice * sizeof *data);
    return NULL;
}

/* Reads the data. Segment numbers are XORed with `order_mask`, so that a call can start with what the previous one
 * left in the cache. */
FT_KERNEL void ft_read(FT_WIDEST *data, int64_t vectors, int64_t order_mask) {
    FT_WIDEST sums[FT_READ_ACCUMULATORS] = {{0}};
    int64_t length = vectors / (FT_READ_SEGMENTS * FT_READ_ACCUMULATORS) * FT_READ_ACCUMULATORS;
    for (int64_t segment = 0; segment < FT_READ_SEGMENTS; segment++) {
        const FT_WIDEST *first = data + (segment ^ order_mask) * length;
        for (const FT_WIDEST *vector = first; vector < first + length; vector += FT_READ_ACCUMULATORS) {
#pragma GCC unroll 8
            for (int i = 0; i < FT_READ_ACCUMULATORS; i++) {
                sums[i] += vector[i];
            }
        }
    }
    *data = sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7];
}

/* Does `count` vector multiply-adds in registers. */
FT_KERNEL void ft_multiply_add(FT_WIDEST *data, int64_t count) {
    FT_WIDEST sums[FT_FMA_ACCUMULATORS];
    FT_WIDEST factor = data[FT_FMA_ACCUMULATORS];
    FT_WIDEST term = data[FT_FMA_ACCUMULATORS + 1];
#pragma GCC unroll 12
    for (int i = 0; i < FT_FMA_ACCUMULATORS; i++) {
        sums[i] = data[i];
    }
    for (; count > 0; count -= FT_FMA_ACCUMULATORS) {
#pragma GCC unroll 12
        for (int i = 0; i < FT_FMA_ACCUMULATORS; i++) {
            sums[i] = sums[i] * factor + term;
        }
    }
#pragma GCC unroll 12
    for (int i = 0; i < FT_FMA_ACCUMULATORS; i++) {
        data[i] = sums[i];
    }
}

/* Reverses the order of the segments, and returns the `order_mask` of ft_read for this call. */
static inline int64_t ft_alternate_order(ft_probe_state *state) {
    state->is_reversed ^= 1;
    return state->is_reversed * (FT_READ_SEGMENTS - 1);
}

/* Runs the probe on all threads. The arguments are the state and the data. */
const char *ft_bounds_threaded(void *const *arguments) {
    ft_probe_state *state = arguments[0];
    int64_t order_mask = ft_alternate_order(state);
    int64_t threads = omp_get_max_threads();
#pragma omp parallel
    {
        FT_WIDEST *slice =
            (FT_WIDEST *)arguments[1] + (state->read_vectors / threads + FT_SLICE_PADDING) * omp_get_thread_num();
        if (state->read_vectors) {
            ft_read(slice, state->read_vectors / threads, order_mask);
        } else {
            ft_multiply_add(slice, state->multiply_adds / threads);
        }
    }
    return NULL;
}

/* Runs the probe on one thread, for work that takes less time than starting the others. */
const char *ft_bounds_serial(void *const *arguments) {
    ft_probe_state *state = arguments[0];
    if (state->read_vectors) {
        ft_read(arguments[1], state->read_vectors, ft_alternate_order(state));
    } else {
        ft_multiply_add(arguments[1], state->multiply_adds);
    }
    return NULL;
}
