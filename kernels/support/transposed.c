/* The transpose of the caller's matrix in CSR. A vendor's library gets it for a transposed product, as our kernels do. */

static const char *ft_store_transposed(ft_matrix a, const ft_real *values, ft_packed *packed) {
    if (!ft_transpose(&a)) return "out of memory";
    int64_t entries = a.ptr[a.rows];
    int failed = 0;
    int32_t *ptr = ft_allocate(packed, "transposed_ptr", (a.rows + 1) * (int64_t)sizeof *ptr, &failed);
    int32_t *idx = ft_allocate(packed, "transposed_idx", entries * (int64_t)sizeof *idx, &failed);
    ft_real *value = ft_allocate(packed, "transposed_value", entries * (int64_t)sizeof *value, &failed);
    if (failed) {
        ft_release(packed);
    } else {
        memcpy(ptr, a.ptr, (size_t)(a.rows + 1) * sizeof *ptr);
        memcpy(idx, a.idx, (size_t)entries * sizeof *idx);
        for (int64_t entry = 0; entry < entries; entry++) value[entry] = values[a.source[entry]];
    }
    ft_drop(&a);
    return failed ? "out of memory" : NULL;
}
