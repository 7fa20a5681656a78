/* SIMD vectors of ft_real. The compiler splits those that are wider than the processor's, and none needs alignment. */

#pragma GCC diagnostic ignored "-Wpsabi"
#define FT_VECTOR(lanes) __attribute__((vector_size(lanes * sizeof(ft_real)), aligned(sizeof(ft_real))))
typedef ft_real ft_v2 FT_VECTOR(2);
typedef ft_real ft_v4 FT_VECTOR(4);
typedef ft_real ft_v8 FT_VECTOR(8);
typedef ft_real ft_v16 FT_VECTOR(16);

/* FT_HELPERn begins a function on vectors of n lanes. If the processor lacks those, the function is always inlined: gcc
 * warns about the calling convention of each specialised copy that it makes, and the pragma does not cover them. */
#ifdef __AVX__
#define FT_HELPER_32_BYTES FT_HELPER
#else
#define FT_HELPER_32_BYTES FT_HELPER __attribute__((always_inline))
#endif
#ifdef __AVX512F__
#define FT_HELPER_64_BYTES FT_HELPER
#else
#define FT_HELPER_64_BYTES FT_HELPER __attribute__((always_inline))
#endif
#define FT_HELPER2 FT_HELPER
#if FT_REAL_BYTES == 4
#define FT_HELPER4 FT_HELPER
#define FT_HELPER8 FT_HELPER_32_BYTES
#else
#define FT_HELPER4 FT_HELPER_32_BYTES
#define FT_HELPER8 FT_HELPER_64_BYTES
#endif
#define FT_HELPER16 FT_HELPER_64_BYTES

/* Returns the sum of 2 lanes. */
FT_HELPER ft_real ft_sum2(ft_v2 vector) {
    return vector[0] + vector[1];
}

/* Returns the sum of 4 lanes. Like the wider sums, it adds the upper half to the lower. */
FT_HELPER4 ft_real ft_sum4(ft_v4 vector) {
    vector += (ft_v4){vector[2], vector[3], vector[2], vector[3]};
    return vector[0] + vector[1];
}

/* Returns the sum of 8 lanes. */
FT_HELPER8 ft_real ft_sum8(ft_v8 vector) {
    union {
        ft_v8 whole;
        ft_v4 halves[2];
    } split = {vector};
    return ft_sum4(split.halves[0] + split.halves[1]);
}

/* Returns the sum of 16 lanes. */
FT_HELPER16 ft_real ft_sum16(ft_v16 vector) {
    union {
        ft_v16 whole;
        ft_v8 halves[2];
    } split = {vector};
    return ft_sum8(split.halves[0] + split.halves[1]);
}

/* Returns the smaller of two integers. */
FT_HELPER int64_t ft_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* Returns the remainder of `value` that is not negative. A modulus below 1 counts as 1. */
FT_HELPER int64_t ft_wrap(int64_t value, int64_t modulus) {
    if (modulus < 1) {
        return 0;
    }
    int64_t nearer = value < 0 ? value + modulus : value >= modulus ? value - modulus : value;
    if (__builtin_expect((uint64_t)nearer < (uint64_t)modulus, 1)) {
        return nearer;
    }
    return (value % modulus + modulus) % modulus;
}

/* Returns positive infinity. */
FT_HELPER ft_real ft_infinity(void) {
    union {
        uint32_t bits;
        float real;
    } punned = {0x7f800000u};
    return punned.real;
}

/* Returns a quiet NaN. */
FT_HELPER ft_real ft_nan(void) {
    union {
        uint32_t bits;
        float real;
    } punned = {0x7fc00000u};
    return punned.real;
}

/* Returns whether a stored value marks a cell that holds no entry. All the bits of such a value are ones. */
FT_HELPER int ft_is_fill(ft_real value) {
    union {
        ft_real real;
        ft_bits bits;
    } punned = {value};
    return punned.bits == (ft_bits)-1;
}

/* FT_KERNEL begins a function that compiles alike for every caller, so that an export runs the measured code. */
#ifdef __clang__
#define FT_KERNEL static __attribute__((noinline))
#else
#define FT_KERNEL static __attribute__((noipa, aligned(64)))
#endif

/* Marks the branch that calls it as cold, so that its loops do not take registers from the hot ones. */
static __attribute__((cold, noinline, unused)) void ft_cold_path(void) {
    __asm__ volatile("");
}

/* Returns whether a value is infinite or NaN. It reads the exponent's bits through a volatile, because -ffast-math
 * removes any test that the compiler can recognise. */
FT_HELPER int ft_is_non_finite(ft_real value) {
    const ft_bits exponent_mask = (ft_bits)(sizeof value == 4 ? 0xffull << 23 : 0x7ffull << 52);
    union {
        ft_real real;
        ft_bits bits;
    } punned = {value};
    volatile ft_bits bits = punned.bits;
    return (bits & exponent_mask) == exponent_mask;
}

/* FT_STREAMn stores the n-byte vector `v` at the address `at`. The store is non-temporal, and so bypasses the cache,
 * if the processor has such stores and the address is aligned. FT_FENCE orders those stores before later ones. */
#define FT_FLOATS(bytes) float __attribute__((vector_size(bytes)))
#ifdef __clang__
#define FT_STORE_NONTEMPORAL(instruction, bytes, at, v) \
    __builtin_nontemporal_store((FT_FLOATS(bytes))(v), (FT_FLOATS(bytes) *)(at))
#else
#define FT_STORE_NONTEMPORAL(instruction, bytes, at, v) \
    __builtin_ia32_##instruction((float *)(at), (FT_FLOATS(bytes))(v))
#endif
#define FT_STORE(type, at, v) (void)(*(type *)(at) = (v))
#define FT_STREAM(instruction, bytes, type, at, v) \
    ((uintptr_t)(at) % bytes == 0 ? FT_STORE_NONTEMPORAL(instruction, bytes, at, v) : FT_STORE(type, at, v))

#ifdef __SSE__
#define FT_STREAM16(type, at, v) FT_STREAM(movntps, 16, type, at, v)
#define FT_FENCE() __builtin_ia32_sfence()
#else
#define FT_STREAM16 FT_STORE
#define FT_FENCE() (void)0
#endif
#ifdef __AVX__
#define FT_STREAM32(type, at, v) FT_STREAM(movntps256, 32, type, at, v)
#else
#define FT_STREAM32 FT_STORE
#endif
#ifdef __AVX512F__
#define FT_STREAM64(type, at, v) FT_STREAM(movntps512, 64, type, at, v)
#else
#define FT_STREAM64 FT_STORE
#endif
