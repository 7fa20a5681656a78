/* Storing fewer of a section's values, where many are equal. No value changes by a bit.
 *
 * stored_group  For each group, the first one that has the same values and the same relative indices. Only those are
 *               stored, and `step_ptr` counts only them.
 * value_table   The different values. It replaces `value`.
 * code          For each cell, the place of its value in that table. It is absent where the table has one value.
 * kept_ptr      The caller's row offsets, with which `update` packs the matrix again.
 * kept_idx      The caller's columns. */

enum {
    FT_MAX_CODES = 256,  /* The number of values that a byte can name. */
    FT_CODE_SLOTS = 1024 /* The size of the hash table that finds a value's code. */
};

/* Mixes a word into a hash, whose high bits are then the best. */
static inline uint64_t ft_mix(uint64_t hash, uint64_t word) {
    return ((hash << 26 | hash >> 38) ^ word) * 0x9e3779b97f4a7c15u;
}

/* Frees all but the first bytes of a buffer in the table, and returns its new address. */
static void *ft_shrink(ft_packed *packed, void *data, int64_t bytes) {
    for (ft_allocation *found = packed->allocations; found < packed->allocations + packed->count; found++) {
        void *smaller = found->data == data ? ft_allocate_array(bytes) : NULL;
        if (smaller) {
            found->data = memcpy(smaller, data, (size_t)bytes);
            found->bytes = bytes;
            free(data);
            return smaller;
        }
    }
    return data;
}

/* The buffers of a section that hold something for each step. */
typedef struct {
    int count;             /* The number of buffers. */
    char *data[4];         /* Their memory. */
    int64_t step_bytes[4]; /* The bytes of a step in each. */
} ft_step_arrays;

/* Adds a buffer, unless it is NULL. */
static inline void ft_add_step_array(ft_step_arrays *arrays, void *data, int64_t step_bytes) {
    if (data) {
        arrays->data[arrays->count] = data;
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
    ft_step_arrays arrays = {0};
    ft_add_step_array(&arrays, buffers->index, index_bytes);
    ft_add_step_array(&arrays, buffers->value, cells_per_step * (int64_t)sizeof(ft_real));
    ft_add_step_array(&arrays, buffers->present, cells_per_step);
    ft_add_step_array(&arrays, buffers->pick, cells_per_step);

    /* A slot of this hash table holds one more than the number of a stored group, or 0 if it is free. */
    int64_t slot_count = 2 * section->groups + 1;
    int32_t *slots = calloc((size_t)slot_count, sizeof *slots);
    int failed = !slots;
    uint32_t *stored_group = ft_allocate(packed, "stored_group", section->groups * (int64_t)sizeof(int32_t), &failed);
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
    buffers->step_ptr = ft_shrink(packed, step_ptr, ((int64_t)stored + 1) * (int64_t)sizeof *step_ptr);
    buffers->index = ft_shrink(packed, buffers->index, (steps + FT_LOOKAHEAD) * index_bytes);
    buffers->value = ft_shrink(packed, buffers->value, cells * (int64_t)sizeof(ft_real));
    buffers->present = ft_shrink(packed, buffers->present, cells);
    buffers->pick = ft_shrink(packed, buffers->pick, cells);
    return cells;
}

/* Replaces the cells' values by codes. Returns NULL, or the reason for a failure. */
static const char *ft_code_values(int64_t max_values, int64_t cells, ft_real *value, ft_packed *packed) {
    int failed = 0;
    ft_real *table = ft_allocate(packed, "value_table", FT_MAX_CODES * (int64_t)sizeof *table, &failed);
    uint8_t *code = max_values > 1 ? ft_allocate(packed, "code", cells, &failed) : NULL;
    if (failed) {
        return "out of memory";
    }

    /* A slot of this hash table holds one more than a code, or 0 if it is free. */
    int16_t slots[FT_CODE_SLOTS] = {0};
    ft_bits known[FT_MAX_CODES] = {0};
    int16_t count = 0;
    for (int64_t cell = 0; cell < cells; cell++) {
        ft_bits bits;
        memcpy(&bits, &value[cell], sizeof bits);
        uint64_t slot = (ft_mix(0, bits) >> 32) * FT_CODE_SLOTS >> 32;
        while (slots[slot] && known[slots[slot] - 1] != bits) {
            slot = (slot + 1) % FT_CODE_SLOTS;
        }
        if (!slots[slot]) {
            if (count == max_values) {
                return "the matrix has too many different values";
            }
            known[count++] = bits;
            slots[slot] = count;
        }
        if (code) {
            code[cell] = (uint8_t)(slots[slot] - 1);
        }
    }
    memcpy(table, known, sizeof known);
    ft_shrink(packed, value, 0);
    return NULL;
}

/* Compresses a stored section as its options ask. Returns NULL, or the reason for a failure. */
static const char *ft_compress_section(const ft_section *section, ft_buffers *buffers, ft_packed *packed) {
    int64_t cells = section->options.shares_repeats ? ft_share_repeats(section, buffers, packed)
                                                    : section->cell_ptr[section->groups];
    if (cells < 0) {
        return "out of memory";
    }
    return section->options.max_values ? ft_code_values(section->options.max_values, cells, buffers->value, packed)
                                       : NULL;
}

/* Copies the caller's pattern into a plan whose layout depends on the values. Returns NULL, or the reason for a
 * failure. */
FT_HELPER const char *ft_keep_pattern(const ft_matrix *matrix, ft_packed *packed) {
    int64_t ptr_bytes = (matrix->rows + 1) * (int64_t)sizeof *matrix->ptr;
    int64_t idx_bytes = matrix->ptr[matrix->rows] * (int64_t)sizeof *matrix->idx;
    int failed = 0;
    void *ptr = ft_allocate(packed, "kept_ptr", ptr_bytes, &failed);
    void *idx = ft_allocate(packed, "kept_idx", idx_bytes, &failed);
    if (failed) {
        return "out of memory";
    }
    memcpy(ptr, matrix->ptr, (size_t)ptr_bytes);
    if (idx_bytes) {
        memcpy(idx, matrix->idx, (size_t)idx_bytes);
    }
    return NULL;
}

/* Makes a copy of a table point to its own names, and not to those of the original. */
FT_HELPER void ft_adopt_names(ft_packed *copy, const ft_packed *original) {
    for (int64_t i = 0; i < copy->count; i++) {
        if (copy->allocations[i].name == original->names[i]) {
            copy->allocations[i].name = copy->names[i];
        }
    }
}
