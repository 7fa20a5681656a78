/* Returns the larger of each pair of lanes, or NaN if either is NaN. x86's instruction gives `a` if either is. */
FT_HELPER$ ft_v$ ft_max_v$(ft_v$ a, ft_v$ b) {
#if $ * FT_REAL_BYTES == 64 && FT_X86_BYTES >= 64
    unsigned is_number = FT_X86(cmp, 512_mask)(b, b, FT_X86_ORDERED, -1, FT_X86_ROUNDING);
    return FT_X86(max, 512_mask)(b, a, b, is_number, FT_X86_ROUNDING);
#else
#if $ * FT_REAL_BYTES == 32 && FT_X86_BYTES >= 32
    ft_v$ larger = FT_X86(max, 256)(b, a);
#elif $ * FT_REAL_BYTES == 16 && FT_X86_BYTES >= 16
    ft_v$ larger = FT_X86(max, )(b, a);
#else
    ft_v$ larger = ft_select$(b > a, b, a);
#endif
    /* A comparison that holds is all ones, which is a NaN. */
    return (ft_v$)((ft_mask$)larger | (ft_mask$)(b != b));
#endif
}
