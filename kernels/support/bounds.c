/* The least that any kernel must do: read so many bytes, and do so many multiply-adds. FT_WIDEST is a register's type. */

#include <omp.h>

/* The options are the vectors to read and the vector multiply-adds to do. */
const char *ft_bounds_prepare(void *const *arguments) {
    const int64_t *option = arguments[0];
    int failed = 0;
    int64_t *state = ft_allocate(arguments[1], "state", 24, &failed), share = option[0] / omp_get_max_threads() + 64;
    FT_WIDEST *data = ft_allocate(arguments[1], "data", share * omp_get_max_threads() * (int64_t)sizeof *data, &failed);
    if (failed) return "out of memory";
    state[0] = option[0], state[1] = option[1], state[2] = 0;
#pragma omp parallel
    memset(data + share * omp_get_thread_num(), 0, (size_t)share * sizeof *data);
    return NULL;
}

/* Like a kernel with `zigzag`, it starts with what the call before left in the cache. */
FT_KERNEL void ft_read(FT_WIDEST *data, int64_t vectors, int64_t flip) {
    FT_WIDEST sum[8] = {{0}};
    for (int64_t piece = 0, size = vectors / 64 * 8; piece < 8; piece++)
        for (const FT_WIDEST *at = data + (piece ^ flip) * size, *end = at + size; at < end; at += 8)
            _Pragma("GCC unroll 8") for (int n = 0; n < 8; n++) sum[n] += at[n];
    *data = sum[0] + sum[1] + sum[2] + sum[3] + sum[4] + sum[5] + sum[6] + sum[7];
}

FT_KERNEL void ft_multiply(FT_WIDEST *data, int64_t count) {
    FT_WIDEST sum[12], factor = data[12], term = data[13];
    _Pragma("GCC unroll 12") for (int n = 0; n < 12; n++) sum[n] = data[n];
    for (; count > 0; count -= 12) _Pragma("GCC unroll 12") for (int n = 0; n < 12; n++) sum[n] = sum[n] * factor + term;
    _Pragma("GCC unroll 12") for (int n = 0; n < 12; n++) data[n] = sum[n];
}

const char *ft_bounds_threaded(void *const *arguments) {
    int64_t *state = arguments[0], flip = (state[2] ^= 1) * 7, threads = omp_get_max_threads();
#pragma omp parallel
    {
        FT_WIDEST *own = (FT_WIDEST *)arguments[1] + (state[0] / threads + 64) * omp_get_thread_num();
        if (state[0]) ft_read(own, state[0] / threads, flip);
        else ft_multiply(own, state[1] / threads);
    }
    return NULL;
}

/* For work so small that starting threads takes longer. */
const char *ft_bounds_serial(void *const *arguments) {
    int64_t *state = arguments[0];
    if (state[0]) ft_read(arguments[1], state[0], (state[2] ^= 1) * 7);
    else ft_multiply(arguments[1], state[1]);
    return NULL;
}
