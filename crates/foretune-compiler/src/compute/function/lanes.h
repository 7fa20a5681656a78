/* The bits of $ lanes. */
typedef ft_bits ft_bits$ __attribute__((vector_size($ * sizeof(ft_bits))));

/* Returns a value in every lane. */
FT_HELPER$ ft_v$ ft_splat$(ft_real value) {
    return value - (ft_v$){0};
}

/* Returns the lanes of `then` where a comparison holds, and those of `otherwise` elsewhere. */
FT_HELPER$ ft_v$ ft_select$(ft_mask$ holds, ft_v$ then, ft_v$ otherwise) {
    return (ft_v$)((holds & (ft_mask$)then) | (~holds & (ft_mask$)otherwise));
}

/* Returns 1 where a comparison holds, and 0 elsewhere. */
FT_HELPER$ ft_v$ ft_indicator$(ft_mask$ holds) {
    return (ft_v$)(holds & (ft_mask$)ft_splat$(1));
}
