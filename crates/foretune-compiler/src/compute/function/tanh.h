/* Returns the hyperbolic tangent of each lane. Near zero, where exponentials cancel, it is a Pade approximant. */
FT_HELPER$ ft_v$ ft_tanh_v$(ft_v$ a) {
    ft_v$ magnitude = ft_abs_v$(a);
    ft_mask$ is_small = magnitude < (ft_real)0.375;
    ft_v$ square = ft_select$(is_small, a * a, ft_splat$(0));
    ft_v$ odd_tail = (ft_real)(2.0 / 715) + square * (ft_real)(1.0 / 135135);
    ft_v$ even_tail = (ft_real)(10.0 / 429) + square * (ft_real)(4.0 / 19305);
    ft_v$ odd_part = 1 + square * ((ft_real)(5.0 / 39) + square * odd_tail);
    ft_v$ even_part = 1 + square * ((ft_real)(6.0 / 13) + square * even_tail);
    ft_v$ decay = ft_exp_v$(-2 * magnitude);
    ft_v$ result = ft_select$(is_small, magnitude * odd_part, 1 - decay) / ft_select$(is_small, even_part, 1 + decay);
    return (ft_v$)((ft_bits$)result | ((ft_bits$)a & FT_SIGN_BIT));
}
