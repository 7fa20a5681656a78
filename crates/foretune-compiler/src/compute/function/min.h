/* Returns the smaller of each pair of lanes, or NaN if either is NaN. x86's instruction gives `a` if either is. */
FT_HELPER$ ft_v$ ft_min_v$(ft_v$ a, ft_v$ b) {
#if $ * FT_REAL_BYTES == 64 && FT_X86_BYTES >= 64
    unsigned is_number = FT_X86(cmp, 512_mask)(b, b, FT_X86_ORDERED, -1, FT_X86_ROUNDING);
    return FT_X86(min, 512_mask)(b, a, b, is_number, FT_X86_ROUNDING);
#else
#if $ * FT_REAL_BYTES == 32 && FT_X86_BYTES >= 32
    ft_v$ smaller = FT_X86(min, 256)(b, a);
#elif $ * FT_REAL_BYTES == 16 && FT_X86_BYTES >= 16
    ft_v$ smaller = FT_X86(min, )(b, a);
#else
    ft_v$ smaller = ft_select$(b < a, b, a);
#endif
    /* A comparison that holds is all ones, which is a NaN. */
    return (ft_v$)((ft_mask$)smaller | (ft_mask$)(b != b));
#endif
}
