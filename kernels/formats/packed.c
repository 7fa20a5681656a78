/* What a packer returns. It is C, and valid C++ too. */

/* Named allocations. A scalar is one int64_t. */
typedef struct {
    int64_t count;
    struct { const char *name; void *data; int64_t bytes; } item[96];
} ft_packed;

static inline void *ft_allocate(ft_packed *packed, const char *name, int64_t bytes, int *failed) {
    void *data;
    if (posix_memalign(&data, 64, (size_t)(bytes ? bytes : 1))) {
        *failed = 1;
        return NULL;
    }
    packed->item[packed->count].name = name;
    packed->item[packed->count].bytes = bytes;
    return packed->item[packed->count++].data = data;
}

FT_HELPER void ft_put_scalar(ft_packed *packed, const char *name, int64_t value, int *failed) {
    int64_t *scalar = (int64_t *)ft_allocate(packed, name, 8, failed);
    if (scalar) *scalar = value;
}

FT_HELPER void *ft_find(const ft_packed *packed, const char *name) {
    for (int64_t i = 0; i < packed->count; i++)
        if (!strcmp(packed->item[i].name, name)) return packed->item[i].data;
    return NULL;
}

static inline void ft_release(ft_packed *packed) {
    while (packed->count) free(packed->item[--packed->count].data);
}

/* Puts new values on the packed pattern. `extent` counts the entries and the cells, and `slot` maps one to the other.
 * A slot whose bits are flipped lies in `rest_value`. */
FT_HELPER void ft_refill(const ft_packed *packed, const ft_real *values) {
    const int64_t *extent = (const int64_t *)ft_find(packed, "extent");
    const int32_t *slot = (const int32_t *)ft_find(packed, "slot");
    ft_real *value = (ft_real *)ft_find(packed, "value"), *rest = (ft_real *)ft_find(packed, "rest_value");
    memset(value, 0, (size_t)extent[1] * sizeof(ft_real));
    for (int64_t entry = 0; entry < extent[0]; entry++) {
        int64_t cell = slot ? slot[entry] : entry;
        if (cell < 0) rest[~cell] = values[entry];
        else value[cell] += values[entry];
    }
}
