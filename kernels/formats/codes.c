/* Coded values, and what `update` needs of a layout that follows the values.
 *
 * value_table   The different values. On a CPU it replaces `value`.
 * is_coded      0 once an update has brought too many different values. A GPU's kernel then reads `value` instead, so
 *               that its launches stay the same, and a captured graph stays valid.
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

/* Fills the table of the different values, and each cell's code unless `code` is NULL. Returns 0 if there are more than
 * `max_values`. */
static int ft_encode(int64_t max_values, int64_t cells, const ft_real *value, ft_real *table, uint8_t *code) {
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
                return 0;
            }
            known[count++] = bits;
            slots[slot] = count;
        }
        if (code) {
            code[cell] = (uint8_t)(slots[slot] - 1);
        }
    }
    memcpy(table, known, sizeof known);
    return 1;
}

/* Codes the cells' values, and frees them unless it `keeps_values`. Returns NULL, or the reason for a failure. */
static const char *ft_code_values(int64_t max_values, int keeps_values, int64_t cells, ft_real *value,
                                  ft_packed *packed) {
    int failed = 0;
    ft_real *table = (ft_real *)ft_allocate(packed, "value_table", FT_MAX_CODES * (int64_t)sizeof *table, &failed);
    uint8_t *code = max_values > 1 ? (uint8_t *)ft_allocate(packed, "code", cells, &failed) : NULL;
    int32_t *is_coded = (int32_t *)ft_allocate(packed, "is_coded", sizeof *is_coded, &failed);
    if (failed) {
        return "out of memory";
    }
    *is_coded = ft_encode(max_values, cells, value, table, code);
    if (!keeps_values) {
        ft_shrink(packed, value, 0);
    }
    return *is_coded ? NULL : "the matrix has too many different values";
}

/* Codes the new values of a request that has kept them, if it has codes. */
FT_HELPER void ft_update_codes(const ft_packed *packed, int64_t request) {
    const ft_allocation *is_coded = ft_find_in_request(packed, request, "is_coded");
    if (is_coded) {
        const ft_allocation *value = ft_find_in_request(packed, request, "value");
        const ft_allocation *code = ft_find_in_request(packed, request, "code");
        ft_real *table = (ft_real *)ft_find_in_request(packed, request, "value_table")->data;
        *(int32_t *)is_coded->data =
            ft_encode(code ? FT_MAX_CODES : 1, value->bytes / (int64_t)sizeof *table, (const ft_real *)value->data,
                      table, code ? (uint8_t *)code->data : NULL);
    }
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
