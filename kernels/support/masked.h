/* Masked loads and stores, and deinterleaving. A masked-off lane touches no memory, so a partial vector may lie at
 * either end of an array. */

/* FT_SEQUENCEn lists n numbers from `first` on, `step` apart. */
#define FT_SEQUENCE2(first, step) (first), (first) + (step)
#define FT_SEQUENCE4(first, step) FT_SEQUENCE2(first, step), FT_SEQUENCE2((first) + 2 * (step), step)
#define FT_SEQUENCE8(first, step) FT_SEQUENCE4(first, step), FT_SEQUENCE4((first) + 4 * (step), step)
#define FT_SEQUENCE16(first, step) FT_SEQUENCE8(first, step), FT_SEQUENCE8((first) + 8 * (step), step)

/* This selects the listed lanes from the concatenation of two vectors of n lanes. */
#ifdef __clang__
#define FT_SELECT_LANES(n, low, high, ...) __builtin_shufflevector(low, high, __VA_ARGS__)
#else
#define FT_SELECT_LANES(n, low, high, ...) __builtin_shuffle(low, high, (ft_mask##n){__VA_ARGS__})
#endif

/* Clamps a lane number to the range from 0 to `lanes`, inclusive. */
FT_HELPER int ft_clamp_lane(int64_t lane, int lanes) {
    return lane < 0 ? 0 : lane > lanes ? lanes : (int)lane;
}

/* Returns a bit mask of the lanes from `first_lane` to before `end_lane`. */
FT_HELPER unsigned ft_bit_mask(int first_lane, int end_lane) {
    return ((1u << end_lane) - 1) & ~((1u << first_lane) - 1);
}

/* These macros are alternative bodies of a masked load and a masked store of n lanes at `address`. A load takes the
 * lanes from `first_lane` to before `end_lane`, and a store takes those of `vector` before `end_lane`. `suffix` is the
 * intrinsics' ps or pd, and `bits` is the vector's width. */
#define FT_LOAD_SCALAR(n, suffix)                          \
    if (end_lane - first_lane == n) {                      \
        return *(const ft_v##n *)address;                  \
    }                                                      \
    ft_real lanes[n] = {0};                                \
    for (int lane = first_lane; lane < end_lane; lane++) { \
        lanes[lane] = address[lane];                       \
    }                                                      \
    return *(const ft_v##n *)lanes
#define FT_STORE_SCALAR(n, suffix)                \
    for (int lane = 0; lane < end_lane; lane++) { \
        address[lane] = vector[lane];             \
    }
#define FT_LOAD_AVX512(n, suffix, bits)                                                   \
    return __builtin_ia32_loadu##suffix##bits##_mask((const void *)address, (ft_v##n){0}, \
                                                     ft_bit_mask(first_lane, end_lane))
#define FT_STORE_AVX512(n, suffix, bits) \
    __builtin_ia32_storeu##suffix##bits##_mask((void *)address, vector, ft_bit_mask(0, end_lane))
#define FT_LOAD_AVX2(n, suffix, bits) \
    return __builtin_ia32_maskload##suffix##bits((const void *)address, ft_lane_mask##n(first_lane, end_lane))

/* FT_MASKED_LOADb and FT_MASKED_STOREb are the best of those bodies for a vector of b bytes on this processor. */
#define FT_MASKED_LOAD8 FT_LOAD_SCALAR
#define FT_MASKED_LOAD128 FT_LOAD_SCALAR
#define FT_MASKED_STORE8 FT_STORE_SCALAR
#define FT_MASKED_STORE128 FT_STORE_SCALAR
#ifdef __AVX512VL__
#define FT_MASKED_LOAD16(n, suffix) FT_LOAD_AVX512(n, suffix, 128)
#define FT_MASKED_LOAD32(n, suffix) FT_LOAD_AVX512(n, suffix, 256)
#define FT_MASKED_LOAD64(n, suffix) FT_LOAD_AVX512(n, suffix, 512)
#define FT_MASKED_STORE16(n, suffix) FT_STORE_AVX512(n, suffix, 128)
#define FT_MASKED_STORE32(n, suffix) FT_STORE_AVX512(n, suffix, 256)
#define FT_MASKED_STORE64(n, suffix) FT_STORE_AVX512(n, suffix, 512)
#else
#ifdef __AVX2__
#define FT_MASKED_LOAD16(n, suffix) FT_LOAD_AVX2(n, suffix, )
#define FT_MASKED_LOAD32(n, suffix) FT_LOAD_AVX2(n, suffix, 256)
#else
#define FT_MASKED_LOAD16 FT_LOAD_SCALAR
#define FT_MASKED_LOAD32 FT_LOAD_SCALAR
#endif
#define FT_MASKED_LOAD64 FT_LOAD_SCALAR
/* On AMD's processors, AVX2's masked stores are slower than scalar ones. */
#define FT_MASKED_STORE16 FT_STORE_SCALAR
#define FT_MASKED_STORE32 FT_STORE_SCALAR
#define FT_MASKED_STORE64 FT_STORE_SCALAR
#endif

/* An element of a vector mask is an integer as wide as ft_real. */
#if FT_REAL_BYTES == 4
typedef int ft_mask_element;
#else
typedef long long ft_mask_element;
#endif

/* This defines the functions on vectors of n lanes, which have `bytes` bytes. */
#define FT_DEFINE_MASKED_FUNCTIONS(n, bytes, suffix)                                                         \
    typedef ft_mask_element ft_mask##n __attribute__((vector_size(bytes)));                                  \
                                                                                                             \
    /* Returns a vector mask of the lanes from `first_lane` to before `end_lane`. */                         \
    FT_HELPER##n ft_mask##n ft_lane_mask##n(int first_lane, int end_lane) {                                  \
        ft_mask##n lane = {FT_SEQUENCE##n(0, 1)};                                                            \
        return (ft_mask##n)((lane >= first_lane) & (lane < end_lane));                                       \
    }                                                                                                        \
                                                                                                             \
    /* Loads the lanes from `first` to before `end`, and zeros the others. `offset` may be negative. */      \
    FT_HELPER##n ft_v##n ft_load_part##n(const ft_real *array, int64_t offset, int64_t first, int64_t end) { \
        const ft_real *address = (const ft_real *)((uintptr_t)array + (uintptr_t)offset * sizeof(ft_real));  \
        int first_lane = ft_clamp_lane(first, n);                                                            \
        int end_lane = ft_clamp_lane(end, n);                                                                \
        FT_MASKED_LOAD##bytes(n, suffix);                                                                    \
    }                                                                                                        \
                                                                                                             \
    /* Stores the lanes before `end`. */                                                                     \
    FT_HELPER##n void ft_store_part##n(ft_real *address, ft_v##n vector, int64_t end) {                      \
        int end_lane = ft_clamp_lane(end, n);                                                                \
        FT_MASKED_STORE##bytes(n, suffix);                                                                   \
    }                                                                                                        \
                                                                                                             \
    /* Keeps the lanes before `end`, and replaces the others with `filler`, even if they are NaN. */         \
    FT_HELPER##n ft_v##n ft_keep##n(ft_v##n vector, int64_t end, ft_real filler) {                           \
        ft_mask##n kept = ft_lane_mask##n(0, ft_clamp_lane(end, n));                                         \
        return (ft_v##n)(((ft_mask##n)vector & kept) | ((ft_mask##n)(filler - (ft_v##n){0}) & ~kept));       \
    }                                                                                                        \
                                                                                                             \
    /* Returns the even-numbered lanes of two concatenated vectors. */                                       \
    FT_HELPER##n ft_v##n ft_evens##n(ft_v##n low, ft_v##n high) {                                            \
        return FT_SELECT_LANES(n, low, high, FT_SEQUENCE##n(0, 2));                                          \
    }                                                                                                        \
                                                                                                             \
    /* Returns the odd-numbered lanes of two concatenated vectors. */                                        \
    FT_HELPER##n ft_v##n ft_odds##n(ft_v##n low, ft_v##n high) {                                             \
        return FT_SELECT_LANES(n, low, high, FT_SEQUENCE##n(1, 2));                                          \
    }

#if FT_REAL_BYTES == 4
FT_DEFINE_MASKED_FUNCTIONS(2, 8, ps)
FT_DEFINE_MASKED_FUNCTIONS(4, 16, ps)
FT_DEFINE_MASKED_FUNCTIONS(8, 32, ps)
FT_DEFINE_MASKED_FUNCTIONS(16, 64, ps)
#else
FT_DEFINE_MASKED_FUNCTIONS(2, 16, pd)
FT_DEFINE_MASKED_FUNCTIONS(4, 32, pd)
FT_DEFINE_MASKED_FUNCTIONS(8, 64, pd)
FT_DEFINE_MASKED_FUNCTIONS(16, 128, pd)
#endif
