/* Vectors of ft_real. The compiler splits those that the processor lacks, and none needs alignment. */

#pragma GCC diagnostic ignored "-Wpsabi"
#define FT_VECTOR(lanes) __attribute__((vector_size(lanes * sizeof(ft_real)), aligned(sizeof(ft_real))))
typedef ft_real ft_v2 FT_VECTOR(2);
typedef ft_real ft_v4 FT_VECTOR(4);
typedef ft_real ft_v8 FT_VECTOR(8);
typedef ft_real ft_v16 FT_VECTOR(16);

/* FT_HELPERn begins a function on vectors of n lanes. Where the processor lacks those it is always inlined, because gcc
   warns about the calling convention of each specialised copy that it makes, and the pragma does not cover them. */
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

FT_HELPER ft_real ft_sum2(ft_v2 v) { return v[0] + v[1]; }

FT_HELPER4 ft_real ft_sum4(ft_v4 v) {
    v += (ft_v4){v[2], v[3], v[2], v[3]};
    return v[0] + v[1];
}

FT_HELPER8 ft_real ft_sum8(ft_v8 v) {
    union { ft_v8 whole; ft_v4 half[2]; } parts = {v};
    return ft_sum4(parts.half[0] + parts.half[1]);
}

FT_HELPER16 ft_real ft_sum16(ft_v16 v) {
    union { ft_v16 whole; ft_v8 half[2]; } parts = {v};
    return ft_sum8(parts.half[0] + parts.half[1]);
}

FT_HELPER int64_t ft_min(int64_t a, int64_t b) { return a < b ? a : b; }

/* A kernel compiles the same whoever calls it, so that an export runs the instructions that were measured. */
#ifdef __clang__
#define FT_KERNEL static __attribute__((noinline))
#else
#define FT_KERNEL static __attribute__((noipa, aligned(64)))
#endif

/* A branch that calls this is taken to be rare, so its loops do not take registers from those that matter. */
static __attribute__((cold, noinline, unused)) void ft_rarely(void) { __asm__ volatile(""); }

/* Reads the exponent's bits through a volatile, because -ffast-math removes any test that it can see through. */
FT_HELPER int ft_non_finite(ft_real value) {
    const ft_bits exponent = (ft_bits)(sizeof value == 4 ? 0xffull << 23 : 0x7ffull << 52);
    volatile ft_bits bits = (union { ft_real real; ft_bits bits; }){value}.bits;
    return (bits & exponent) == exponent;
}

/* Streaming stores bypass the cache, where the processor has them and the address is aligned. */
#define FT_FLOATS(bytes) float __attribute__((vector_size(bytes)))
#ifdef __clang__
#define FT_MOVNT(instruction, bytes, at, v) __builtin_nontemporal_store((FT_FLOATS(bytes))(v), (FT_FLOATS(bytes) *)(at))
#else
#define FT_MOVNT(instruction, bytes, at, v) __builtin_ia32_##instruction((float *)(at), (FT_FLOATS(bytes))(v))
#endif
#define FT_STORE(type, at, v) (void)(*(type *)(at) = (v))
#define FT_STREAM(instruction, bytes, type, at, v) \
    ((uintptr_t)(at) % bytes == 0 ? FT_MOVNT(instruction, bytes, at, v) : FT_STORE(type, at, v))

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
