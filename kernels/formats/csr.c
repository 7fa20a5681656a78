/* Compressed sparse rows: a group is one row, and a step is one entry. */

static int32_t ft_csr_count(const ft_packing *p, int64_t row) { return p->a.ptr[row + 1] - p->a.ptr[row]; }

static void ft_csr_store(const ft_packing *p, int64_t row) {
    for (int32_t entry = p->a.ptr[row]; entry < p->a.ptr[row + 1]; entry++) {
        ft_put_index(p, entry, p->a.idx[entry]);
        ft_put_entry(p, entry, entry);
    }
}

static const ft_format ft_csr = {.count_steps = ft_csr_count, .store_group = ft_csr_store};
