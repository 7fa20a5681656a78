/* Returns the square root of each lane. */
FT_HELPER$ ft_v$ ft_sqrt_v$(ft_v$ a) {
#if $ * FT_REAL_BYTES == 64 && FT_X86_BYTES >= 64
    return FT_X86(sqrt, 512_mask)(a, a, -1, FT_X86_ROUNDING);
#elif $ * FT_REAL_BYTES == 32 && FT_X86_BYTES >= 32
    return FT_X86(sqrt, 256)(a);
#elif $ * FT_REAL_BYTES == 16 && FT_X86_BYTES >= 16
    return FT_X86(sqrt, )(a);
#elif defined(__clang__) && __clang_major__ >= 18
    return __builtin_elementwise_sqrt(a);
#else
    for (int lane = 0; lane < $; lane++) {
        a[lane] = (ft_real)__builtin_sqrt(a[lane]);
    }
    return a;
#endif
}
