/* The binary format of ft_real, and log(2) in two parts. The first part times any exponent is exact. */
#if FT_REAL_BYTES == 4
#define FT_FRACTION_BITS 23
#define FT_EXPONENT_BIAS 127
#define FT_LOG2_HIGH 0.693359375f
#define FT_LOG2_LOW -2.12194440e-4f
#else
#define FT_FRACTION_BITS 52
#define FT_EXPONENT_BIAS 1023
#define FT_LOG2_HIGH 6.93147180369123816490e-1
#define FT_LOG2_LOW 1.90821492927058770002e-10
#endif
#define FT_SIGN_BIT ((ft_bits)1 << (8 * FT_REAL_BYTES - 1))
/* This is the lowest bit of the exponent. As a number, it is the power of two whose last place is worth 1. */
#define FT_EXPONENT_UNIT ((ft_bits)1 << FT_FRACTION_BITS)

/* FT_IN_ORDER keeps -ffast-math from merging the operations before and after it. */
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__)
#define FT_IN_ORDER(variable) __asm__("" : "+m"(variable))
#else
#define FT_IN_ORDER(variable) (void)0
#endif

/* FT_X86 names one of gcc's x86 built-in functions for vectors of ft_real. */
#if FT_REAL_BYTES == 4
#define FT_X86(operation, suffix) __builtin_ia32_##operation##ps##suffix
#else
#define FT_X86(operation, suffix) __builtin_ia32_##operation##pd##suffix
#endif
/* These are arguments of those functions: a comparison that holds unless a lane is NaN, and the usual rounding. */
#define FT_X86_ORDERED 7
#define FT_X86_ROUNDING 4
/* This is the size of the widest vector that they take, in bytes. Clang finds the same instructions by itself. */
#if defined(__clang__) || !defined(__SSE2__)
#define FT_X86_BYTES 0
#elif defined(__AVX512F__)
#define FT_X86_BYTES 64
#elif defined(__AVX__)
#define FT_X86_BYTES 32
#else
#define FT_X86_BYTES 16
#endif
