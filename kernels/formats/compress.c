/* Storing fewer of a section's values, where whole groups repeat or few values differ. No value changes by a bit.
 *
 * stored_group  For each group, the first one that has the same values and the same relative indices. Only those are
 *               stored, and `step_ptr` counts only them. */

/* The buffers of a section that hold something for each step. */
typedef struct {
    int count;             /* The number of buffers. */
    char *data[4];         /* Their memory. */
    int64_t step_bytes[4]; /* The bytes of a step in each. */
} ft_step_arrays;

/* Adds a buffer, unless it is NULL. */
static inline void ft_add_step_array(ft_step_arrays *arrays, void *data, int64_t step_bytes) {
    if (data) {
        arrays->data[arrays->count] = (char *)data;
        arrays->step_bytes[arrays->count++] = step_bytes;
    }
}

/* Returns a hash of a range of steps. */
static inline uint32_t ft_hash_steps(const ft_step_arrays *arrays, int64_t first, int64_t steps) {
    uint64_t hash = 0;
    for (int array = 0; array < arrays->count; array++) {
        const char *byte = arrays->data[array] + first * arrays->step_bytes[array];
        const char *end = byte + steps * arrays->step_bytes[array];
        for (uint64_t word; end - byte >= (int64_t)sizeof word; byte += sizeof word) {
            memcpy(&word, byte, sizeof word);
            hash = ft_mix(hash, word);
        }
        for (; byte < end; byte++) {
            hash = ft_mix(hash, (uint8_t)*byte);
        }
    }
    return (uint32_t)(hash >> 32);
}

/* Returns whether two ranges of steps have the same bytes. */
static inline int ft_are_equal_steps(const ft_step_arrays *arrays, int64_t first, int64_t second, int64_t steps) {
    for (int array = 0; array < arrays->count; array++) {
        int64_t bytes = arrays->step_bytes[array];
        if (memcmp(arrays->data[array] + first * bytes, arrays->data[array] + second * bytes,
                   (size_t)(steps * bytes))) {
            return 0;
        }
    }
    return 1;
}

/* Keeps only the first of equal groups. The format must have one run. Returns the cells that are left, or -1 if memory
 * runs out. */
static int64_t ft_share_repeats(const ft_section *section, ft_buffers *buffers, ft_packed *packed) {
    int64_t cells_per_step = ft_cells_per_step(section, 0);
    int64_t index_bytes = ft_indices_per_step(section) * section->options.index_bits / 8;
    ft_step_arrays arrays = FT_ZEROED;
    ft_add_step_array(&arrays, buffers->index, index_bytes);
    ft_add_step_array(&arrays, buffers->value, cells_per_step * (int64_t)sizeof(ft_real));
    ft_add_step_array(&arrays, buffers->present, cells_per_step);
    ft_add_step_array(&arrays, buffers->pick, cells_per_step);

    /* A slot of this hash table holds one more than the number of a stored group, or 0 if it is free. */
    int64_t slot_count = 2 * section->groups + 1;
    int32_t *slots = (int32_t *)calloc((size_t)slot_count, sizeof *slots);
    int failed = !slots;
    uint32_t *stored_group =
        (uint32_t *)ft_allocate(packed, "stored_group", section->groups * (int64_t)sizeof(int32_t), &failed);
    if (failed) {
        free(slots);
        return -1;
    }

    /* Each group's element of `stored_group` holds its hash at first. */
    const int32_t *old_step_ptr = section->step_ptr;
#ifdef _OPENMP
#pragma omp parallel for schedule(static)
#endif
    for (int64_t group = 0; group < section->groups; group++) {
        stored_group[group] =
            ft_hash_steps(&arrays, old_step_ptr[group], old_step_ptr[group + 1] - old_step_ptr[group]);
    }

    int32_t *step_ptr = buffers->step_ptr;
    int32_t stored = 0;
    for (int64_t group = 0; group < section->groups; group++) {
        int32_t first = old_step_ptr[group];
        int32_t steps = old_step_ptr[group + 1] - first;
        int64_t slot = (int64_t)(stored_group[group] * (uint64_t)slot_count >> 32);
        while (slots[slot] && (step_ptr[slots[slot]] - step_ptr[slots[slot] - 1] != steps ||
                               !ft_are_equal_steps(&arrays, step_ptr[slots[slot] - 1], first, steps))) {
            slot = slot + 1 < slot_count ? slot + 1 : 0;
        }
        if (!slots[slot]) {
            for (int array = 0; array < arrays.count; array++) {
                int64_t bytes = arrays.step_bytes[array];
                memmove(arrays.data[array] + step_ptr[stored] * bytes, arrays.data[array] + first * bytes,
                        (size_t)(steps * bytes));
            }
            step_ptr[stored + 1] = step_ptr[stored] + steps;
            slots[slot] = ++stored;
        }
        stored_group[group] = (uint32_t)slots[slot] - 1;
    }
    free(slots);

    int64_t steps = step_ptr[stored];
    int64_t cells = steps * cells_per_step;
    buffers->step_ptr = (int32_t *)ft_shrink(packed, step_ptr, ((int64_t)stored + 1) * (int64_t)sizeof *step_ptr);
    buffers->index = ft_shrink(packed, buffers->index, (steps + FT_LOOKAHEAD) * index_bytes);
    buffers->value = (ft_real *)ft_shrink(packed, buffers->value, cells * (int64_t)sizeof(ft_real));
    buffers->present = (uint8_t *)ft_shrink(packed, buffers->present, cells);
    buffers->pick = (uint8_t *)ft_shrink(packed, buffers->pick, cells);
    return cells;
}

/* Compresses a stored section as its options ask. Returns NULL, or the reason for a failure. */
static const char *ft_compress_section(const ft_section *section, ft_buffers *buffers, ft_packed *packed) {
    int64_t cells = section->options.shares_repeats ? ft_share_repeats(section, buffers, packed)
                                                    : section->cell_ptr[section->groups];
    if (cells < 0) {
        return "out of memory";
    }
    return section->options.max_values ? ft_code_values(section->options.max_values, (int)section->options.keeps_values,
                                                        cells, buffers->value, packed)
                                       : NULL;
}
