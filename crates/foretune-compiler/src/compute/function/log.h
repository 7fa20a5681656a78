/* Returns the natural logarithm of each lane, as n * log(2) + log(1 + f), where 1 + f is from sqrt(1/2) to sqrt(2). */
FT_HELPER$ ft_v$ ft_log_v$(ft_v$ a) {
    const ft_v$ unit = ft_splat$((ft_real)FT_EXPONENT_UNIT);
    ft_mask$ is_subnormal = a < (ft_v$)((ft_bits$){0} + FT_EXPONENT_UNIT);
    ft_bits$ bits = (ft_bits$)ft_select$(is_subnormal, a * unit, a);
    const ft_bits$ root_of_half = (ft_bits$)ft_splat$((ft_real)0.70710678118654752);
    bits += (ft_bits$)ft_splat$(1) - root_of_half;
    ft_v$ f = (ft_v$)((bits & (FT_EXPONENT_UNIT - 1)) + root_of_half) - 1;
    FT_IN_ORDER(f);

    /* The exponent becomes a real number by being placed in the low bits of `unit`. */
    ft_v$ bias = ft_select$(is_subnormal, unit + (FT_EXPONENT_BIAS + FT_FRACTION_BITS), unit + FT_EXPONENT_BIAS);
    ft_v$ n = (ft_v$)((bits >> FT_FRACTION_BITS) | (ft_bits$)unit) - bias;
    FT_IN_ORDER(n);

    /* With s = f / (2 + f), log(1 + f) is 2s + 2s^3 / 3 + 2s^5 / 5 + ..., and 2s is f - sf. */
    ft_v$ s = f / (2 + f);
    ft_v$ square = s * s;
    ft_v$ series = ft_splat$(0);
#pragma GCC unroll 16
    for (int power = FT_REAL_BYTES == 4 ? 9 : 21; power >= 3; power -= 2) {
        series = series * square + (ft_real)2 / (ft_real)power;
    }
    ft_v$ result = n * FT_LOG2_HIGH + (f + (n * FT_LOG2_LOW - s * (f - series * square)));

    result = ft_select$(a < ft_infinity(), result, a);
    result = ft_select$(a == 0, ft_splat$(-ft_infinity()), result);
    return ft_select$(a < 0, ft_splat$(ft_nan()), result);
}
