/* Parts of vectors. A lane that is left out touches no memory, so a part may end where an array does. */

#if FT_REAL_BYTES == 4
#define FT_FOR_WIDTHS(each) each(2, 8, ps) each(4, 16, ps) each(8, 32, ps) each(16, 64, ps)
#else
#define FT_FOR_WIDTHS(each) each(2, 16, pd) each(4, 32, pd) each(8, 64, pd) each(16, 128, pd)
#endif

#define FT_UP2(first, step) (first), (first) + (step)
#define FT_UP4(first, step) FT_UP2(first, step), FT_UP2((first) + 2 * (step), step)
#define FT_UP8(first, step) FT_UP4(first, step), FT_UP4((first) + 4 * (step), step)
#define FT_UP16(first, step) FT_UP8(first, step), FT_UP8((first) + 8 * (step), step)

#ifdef __clang__
#define FT_TAKE(n, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define FT_TAKE(n, a, b, ...) __builtin_shuffle(a, b, (ft_mask##n){__VA_ARGS__})
#endif

FT_HELPER int ft_clamp(int64_t lane, int lanes) { return lane < 0 ? 0 : lane > lanes ? lanes : (int)lane; }
FT_HELPER unsigned ft_bits_between(int from, int to) { return ((1u << to) - 1) & ~((1u << from) - 1); }

/* The ways to move the lanes `from` to before `to` of the vector `at` an address. Those named by bytes choose among them. */
#define FT_LOAD_LANES(n, kind)                                  \
    if (to - from == n) return *(const ft_v##n *)at;            \
    ft_real lanes[n] = {0};                                     \
    for (int lane = from; lane < to; lane++) lanes[lane] = at[lane]; \
    return *(const ft_v##n *)lanes
#define FT_STORE_LANES(n, kind) for (int lane = 0; lane < to; lane++) at[lane] = v[lane]
#define FT_LOAD_BY_BITS(n, kind, bits) return __builtin_ia32_loadu##kind##bits##_mask((const void *)at, (ft_v##n){0}, ft_bits_between(from, to))
#define FT_STORE_BY_BITS(n, kind, bits) __builtin_ia32_storeu##kind##bits##_mask((void *)at, v, ft_bits_between(0, to))
#define FT_LOAD_BY_SIGNS(n, kind, bits) return __builtin_ia32_maskload##kind##bits((const void *)at, ft_between##n(from, to))

#define FT_LOAD8 FT_LOAD_LANES
#define FT_LOAD128 FT_LOAD_LANES
#define FT_STORE8 FT_STORE_LANES
#define FT_STORE128 FT_STORE_LANES
#ifdef __AVX512VL__
#define FT_LOAD16(n, kind) FT_LOAD_BY_BITS(n, kind, 128)
#define FT_LOAD32(n, kind) FT_LOAD_BY_BITS(n, kind, 256)
#define FT_LOAD64(n, kind) FT_LOAD_BY_BITS(n, kind, 512)
#define FT_STORE16(n, kind) FT_STORE_BY_BITS(n, kind, 128)
#define FT_STORE32(n, kind) FT_STORE_BY_BITS(n, kind, 256)
#define FT_STORE64(n, kind) FT_STORE_BY_BITS(n, kind, 512)
#else
#ifdef __AVX2__
#define FT_LOAD16(n, kind) FT_LOAD_BY_SIGNS(n, kind, )
#define FT_LOAD32(n, kind) FT_LOAD_BY_SIGNS(n, kind, 256)
#else
#define FT_LOAD16 FT_LOAD_LANES
#define FT_LOAD32 FT_LOAD_LANES
#endif
#define FT_LOAD64 FT_LOAD_LANES
/* AVX2's masked stores are slower than these on AMD's processors. */
#define FT_STORE16 FT_STORE_LANES
#define FT_STORE32 FT_STORE_LANES
#define FT_STORE64 FT_STORE_LANES
#endif

#if FT_REAL_BYTES == 4
typedef int ft_sign;
#else
typedef long long ft_sign;
#endif

#define FT_PARTS(n, bytes, kind)                                                                                    \
    typedef ft_sign ft_mask##n __attribute__((vector_size(bytes)));                                                 \
    FT_HELPER##n ft_mask##n ft_between##n(int from, int to) {                                                       \
        ft_mask##n lane = {FT_UP##n(0, 1)};                                                                         \
        return (ft_mask##n)((lane >= from) & (lane < to));                                                          \
    }                                                                                                               \
    /* Lanes `first` to before `end` of the vector at `offset`, which may start before the array, and zeros. */     \
    FT_HELPER##n ft_v##n ft_load_part##n(const ft_real *array, int64_t offset, int64_t first, int64_t end) {        \
        const ft_real *at = (const ft_real *)((uintptr_t)array + (uintptr_t)offset * sizeof(ft_real));              \
        int from = ft_clamp(first, n), to = ft_clamp(end, n);                                                       \
        FT_LOAD##bytes(n, kind);                                                                                    \
    }                                                                                                               \
    FT_HELPER##n void ft_store_part##n(ft_real *at, ft_v##n v, int64_t end) {                                       \
        int to = ft_clamp(end, n);                                                                                  \
        FT_STORE##bytes(n, kind);                                                                                   \
    }                                                                                                               \
    /* Zeros the later lanes by their bits, whatever they hold. */                                                  \
    FT_HELPER##n ft_v##n ft_keep##n(ft_v##n v, int64_t end) { return (ft_v##n)((ft_mask##n)v & ft_between##n(0, ft_clamp(end, n))); } \
    FT_HELPER##n ft_v##n ft_evens##n(ft_v##n a, ft_v##n b) { return FT_TAKE(n, a, b, FT_UP##n(0, 2)); }             \
    FT_HELPER##n ft_v##n ft_odds##n(ft_v##n a, ft_v##n b) { return FT_TAKE(n, a, b, FT_UP##n(1, 2)); }
FT_FOR_WIDTHS(FT_PARTS)
