/* Vectors from scattered elements. */

#include <string.h>

#if defined(__clang__) || __GNUC__ >= 12
#define FT_JOIN(whole, part, low, high, ...) return __builtin_shufflevector(low, high, __VA_ARGS__)
#else
#define FT_JOIN(whole, part, low, high, ...) return (union { part halves[2]; whole joined; }){{low, high}}.joined
#endif
FT_HELPER8 ft_v8 ft_join8(ft_v4 low, ft_v4 high) { FT_JOIN(ft_v8, ft_v4, low, high, 0, 1, 2, 3, 4, 5, 6, 7); }
FT_HELPER16 ft_v16 ft_join16(ft_v8 low, ft_v8 high) {
    FT_JOIN(ft_v16, ft_v8, low, high, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
}

/* Loads are the bottleneck, so indices come 64 bits at a time. Plain loads beat the processors' gather instructions. */
FT_HELPER uint64_t ft_word(const void *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
FT_HELPER4 ft_v4 ft_gather4_u16(const ft_real *x, const uint16_t *index) {
    uint32_t low = (uint32_t)ft_word(index), high = (uint32_t)(ft_word(index) >> 32);
    return (ft_v4){x[(uint16_t)low], x[low >> 16], x[(uint16_t)high], x[high >> 16]};
}

FT_HELPER4 ft_v4 ft_gather4_i32(const ft_real *x, const int32_t *index) {
    uint64_t low = ft_word(index), high = ft_word(index + 2);
    return (ft_v4){x[(uint32_t)low], x[low >> 32], x[(uint32_t)high], x[high >> 32]};
}
#else
#define ft_gather4_u16(x, index) (ft_v4){(x)[(index)[0]], (x)[(index)[1]], (x)[(index)[2]], (x)[(index)[3]]}
#define ft_gather4_i32 ft_gather4_u16
#endif

/* Four at a time, or the indices of a wider vector would all be held at once and spill. */
#define FT_WIDER_GATHERS(kind, type)                                                     \
    FT_HELPER8 ft_v8 ft_gather8_##kind(const ft_real *x, const type *index) {            \
        return ft_join8(ft_gather4_##kind(x, index), ft_gather4_##kind(x, index + 4));   \
    }                                                                                    \
    FT_HELPER16 ft_v16 ft_gather16_##kind(const ft_real *x, const type *index) {         \
        return ft_join16(ft_gather8_##kind(x, index), ft_gather8_##kind(x, index + 8));  \
    }
FT_WIDER_GATHERS(u16, uint16_t)
FT_WIDER_GATHERS(i32, int32_t)

/* Loads a window of one or two vectors, and picks each lane from it in registers. */
#define FT_LANES2(each) each(0), each(1)
#define FT_LANES4(each) FT_LANES2(each), each(2), each(3)
#define FT_LANES8(each) FT_LANES4(each), each(4), each(5), each(6), each(7)
#define FT_LANES16(each) FT_LANES8(each), each(8), each(9), each(10), each(11), each(12), each(13), each(14), each(15)
#ifdef __clang__
#define FT_PICK(lane) window[picks[lane]]
#define FT_SHUFFLE(n) return (void)span, (ft_v##n){FT_LANES##n(FT_PICK)}
#else
#define FT_PICK(lane) bytes[lane]
#define FT_SHUFFLE(n)                                                                    \
    typedef uint8_t ft_picks __attribute__((vector_size(n), aligned(1)));                \
    ft_picks bytes = *(const ft_picks *)picks;                                           \
    const ft_v##n *halves = (const ft_v##n *)window;                                     \
    ft_bits order FT_VECTOR(n) = {FT_LANES##n(FT_PICK)};                                 \
    return span == n ? __builtin_shuffle(halves[0], order) : __builtin_shuffle(halves[0], halves[1], order)
#endif
#define FT_PERMUTE(n) \
    FT_HELPER##n ft_v##n ft_permute##n(const ft_real *window, int span, const uint8_t *picks) { FT_SHUFFLE(n); }
FT_PERMUTE(2)
FT_PERMUTE(4)
FT_PERMUTE(8)
FT_PERMUTE(16)

/* The processor's own gather instruction, where it has one for that width. */
#define FT_GATHER_INDICES(n, type)                                                                       \
    typedef type ft_stored __attribute__((vector_size(n * sizeof(type)), aligned(sizeof(type))));           \
    typedef int32_t ft_offsets __attribute__((vector_size(n * 4)));                                         \
    ft_offsets offsets = {FT_LANES##n(FT_STORED)};                                                          \
    ft_v##n found = {0}
#define FT_READS(base) [x] "r"(base), "m"(*(const ft_real(*)[1 << 27])(base))
#define FT_STORED(lane) (*(const ft_stored *)index)[lane]
#if FT_REAL_BYTES == 4
#define FT_GATHER_TEXT(mask, result) "vgatherdps " mask "(%[x], %[offsets], 4), %[found]" result
#else
#define FT_GATHER_TEXT(mask, result) "vgatherdpd " mask "(%[x], %[offsets], 8), %[found]" result
#endif
#define FT_GATHER_PLAIN(n, kind, type) \
    FT_HELPER##n ft_v##n ft_hardware_gather##n##_##kind(const ft_real *x, const type *index) { return ft_gather##n##_##kind(x, index); }
#ifdef __AVX2__
#define FT_GATHER32(n, kind, type)                                                                          \
    FT_HELPER##n ft_v##n ft_hardware_gather##n##_##kind(const ft_real *x, const type *index) {              \
        FT_GATHER_INDICES(n, type);                                                                         \
        ft_v##n mask = (ft_v##n)(found == found);                                                           \
        __asm__(FT_GATHER_TEXT("%[mask], ", "") : [found] "+&x"(found), [mask] "+&x"(mask) : FT_READS(x), [offsets] "x"(offsets)); \
        return found;                                                                                       \
    }
#else
#define FT_GATHER32 FT_GATHER_PLAIN
#endif
#ifdef __AVX512F__
#define FT_GATHER64(n, kind, type)                                                                          \
    FT_HELPER##n ft_v##n ft_hardware_gather##n##_##kind(const ft_real *x, const type *index) {              \
        FT_GATHER_INDICES(n, type);                                                                         \
        uint16_t mask = 0xffff;                                                                             \
        __asm__(FT_GATHER_TEXT("", "%{%[mask]%}") : [found] "+&v"(found), [mask] "+Yk"(mask) : FT_READS(x), [offsets] "v"(offsets)); \
        return found;                                                                                       \
    }
#else
#define FT_GATHER64 FT_GATHER_PLAIN
#endif
#if FT_REAL_BYTES == 4
FT_GATHER_PLAIN(4, u16, uint16_t) FT_GATHER32(8, u16, uint16_t) FT_GATHER64(16, u16, uint16_t)
FT_GATHER_PLAIN(4, i32, int32_t) FT_GATHER32(8, i32, int32_t) FT_GATHER64(16, i32, int32_t)
#else
FT_GATHER32(4, u16, uint16_t) FT_GATHER64(8, u16, uint16_t)
FT_GATHER32(4, i32, int32_t) FT_GATHER64(8, i32, int32_t)
#endif
