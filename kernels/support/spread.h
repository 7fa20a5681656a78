/* Broadcasts that share a load. FT_SPREADn(at, pick) gives `at[pick]` in each of n lanes, where `at` has four elements
 * and `pick` is a constant. The compiler merges the loads of one address, which leaves one shuffle for each element.
 * The load is in assembly, because the compiler would otherwise turn each shuffle back into a load of its own. */

#define FT_FOUR_TIMES(lane) lane, lane, lane, lane
#define FT_IN_TWO_PARTS(lane) FT_FOUR_TIMES(lane), FT_FOUR_TIMES((lane) + 4)

#if FT_REAL_BYTES == 4 && defined(__AVX__)
FT_HELPER ft_v8 ft_load_four8(const ft_real *at) {
    ft_v8 repeated;
    __asm__("vbroadcastf128 %1, %0" : "=x"(repeated) : "m"(*(const ft_v4 *)at));
    return repeated;
}
#define FT_SPREAD8(at, pick) FT_SELECT_LANES(8, ft_load_four8(at), (ft_v8){0}, FT_IN_TWO_PARTS(pick))
#else
#define FT_SPREAD8(at, pick) ((ft_v8){FT_FOUR_TIMES((at)[pick]), FT_FOUR_TIMES((at)[pick])})
#endif

#if FT_REAL_BYTES == 4 && defined(__AVX512F__)
FT_HELPER ft_v16 ft_load_four16(const ft_real *at) {
    ft_v16 repeated;
    __asm__("vbroadcastf32x4 %1, %0" : "=v"(repeated) : "m"(*(const ft_v4 *)at));
    return repeated;
}
#define FT_SPREAD16(at, pick) \
    FT_SELECT_LANES(16, ft_load_four16(at), (ft_v16){0}, FT_IN_TWO_PARTS(pick), FT_IN_TWO_PARTS((pick) + 8))
#else
#define FT_SPREAD16(at, pick) ft_concat16(FT_SPREAD8(at, pick), FT_SPREAD8(at, pick))
#endif
