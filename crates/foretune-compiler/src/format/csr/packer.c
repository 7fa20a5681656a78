/* Compressed sparse rows: a group is one line, and a step is one of its entries. */

/* The `place` function of CSR. */
static int32_t ft_csr_place(const ft_placement *placement, const ft_line *lines, int32_t *step_counts) {
    ft_assign_in_order(placement, lines, lines->length);
    *step_counts = lines->length;
    return 0;
}
