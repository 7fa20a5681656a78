/* Returns e to the power of each lane, as 2^n * exp(r), where n is whole and |r| is at most log(2) / 2. */
FT_HELPER$ ft_v$ ft_exp_v$(ft_v$ a) {
    static const double taylor[] = {1.0,          1.0,           1.0 / 2,        1.0 / 6,         1.0 / 24,
                                    1.0 / 120,    1.0 / 720,     1.0 / 5040,     1.0 / 40320,     1.0 / 362880,
                                    1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800};
    const int degree = FT_REAL_BYTES == 4 ? 7 : 13;
    const ft_real lowest = FT_REAL_BYTES == 4 ? -104 : -746;
    const ft_real highest = FT_REAL_BYTES == 4 ? 89 : 710;
    /* The lanes whose result is zero are computed as exp(0), because an underflow is slow. */
    ft_mask$ vanishes = a < lowest;
    a = ft_select$(a > highest, ft_splat$(highest), (ft_v$)((ft_mask$)a & ~vanishes));

    /* Adding this rounds to a whole number, and leaves n plus twice the bias in the low bits. */
    const ft_real shift = (ft_real)(FT_EXPONENT_UNIT + FT_EXPONENT_UNIT / 2 + 2 * FT_EXPONENT_BIAS);
    ft_v$ shifted = a * (ft_real)1.4426950408889634 + shift;
    FT_IN_ORDER(shifted);
    ft_v$ n = shifted - shift;
    FT_IN_ORDER(n);
    ft_v$ r = a - n * FT_LOG2_HIGH;
    FT_IN_ORDER(r);
    r -= n * FT_LOG2_LOW;

    ft_v$ result = ft_splat$((ft_real)taylor[degree]);
#pragma GCC unroll 16
    for (int power = degree - 1; power >= 0; power--) {
        result = result * r + (ft_real)taylor[power];
    }
    /* 2^n is applied in two halves, so that the result overflows or becomes subnormal in the last rounding. */
    ft_bits$ half = (ft_bits$)shifted >> 1;
    result *= (ft_v$)(half << FT_FRACTION_BITS);
    FT_IN_ORDER(result);
    result *= (ft_v$)(((ft_bits$)shifted - half) << FT_FRACTION_BITS);
    return (ft_v$)((ft_mask$)result & ~vanishes);
}
