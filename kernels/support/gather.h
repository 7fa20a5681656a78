/* Vectors from scattered elements. */

#include <string.h>

#if defined(__clang__) || __GNUC__ >= 12
#define FT_JOIN(whole, part, low, high, ...) return __builtin_shufflevector(low, high, __VA_ARGS__)
#else
#define FT_JOIN(whole, part, low, high, ...) return (union { part halves[2]; whole joined; }){{low, high}}.joined
#endif
static inline ft_v8 ft_join8(ft_v4 low, ft_v4 high) { FT_JOIN(ft_v8, ft_v4, low, high, 0, 1, 2, 3, 4, 5, 6, 7); }
static inline ft_v16 ft_join16(ft_v8 low, ft_v8 high) {
    FT_JOIN(ft_v16, ft_v8, low, high, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
}

/* Loads are the bottleneck, so indices come 64 bits at a time. Plain loads beat the processors' gather instructions. */
static inline uint64_t ft_word(const void *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
static inline ft_v4 ft_gather4_u16(const ft_real *x, const uint16_t *index) {
    uint32_t low = (uint32_t)ft_word(index), high = (uint32_t)(ft_word(index) >> 32);
    return (ft_v4){x[(uint16_t)low], x[low >> 16], x[(uint16_t)high], x[high >> 16]};
}

static inline ft_v4 ft_gather4_i32(const ft_real *x, const int32_t *index) {
    uint64_t low = ft_word(index), high = ft_word(index + 2);
    return (ft_v4){x[(uint32_t)low], x[low >> 32], x[(uint32_t)high], x[high >> 32]};
}
#else
#define ft_gather4_u16(x, index) (ft_v4){(x)[(index)[0]], (x)[(index)[1]], (x)[(index)[2]], (x)[(index)[3]]}
#define ft_gather4_i32 ft_gather4_u16
#endif

/* Four at a time, or the indices of a wider vector would all be held at once and spill. */
#define FT_WIDER_GATHERS(kind, type)                                                     \
    static inline ft_v8 ft_gather8_##kind(const ft_real *x, const type *index) {         \
        return ft_join8(ft_gather4_##kind(x, index), ft_gather4_##kind(x, index + 4));   \
    }                                                                                    \
    static inline ft_v16 ft_gather16_##kind(const ft_real *x, const type *index) {       \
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
    static inline ft_v##n ft_permute##n(const ft_real *window, int span, const uint8_t *picks) { FT_SHUFFLE(n); }
FT_PERMUTE(2)
FT_PERMUTE(4)
FT_PERMUTE(8)
FT_PERMUTE(16)
