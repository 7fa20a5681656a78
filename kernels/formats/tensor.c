/* Validation of the caller's tensor in coordinates. This code is valid as C and as C++. */

/* A sparse operand is a matrix or a tensor of three modes. */
enum {
    FT_MAX_MODES = 3
};

/* The pattern of a sparse tensor, in the caller's coordinate arrays. */
typedef struct {
    int64_t modes;                       /* The number of modes: 2 or 3. */
    int64_t extent[FT_MAX_MODES];        /* The size of each mode. */
    int64_t entries;                     /* The number of entries. */
    const int32_t *coords[FT_MAX_MODES]; /* For each mode, the coordinate of each entry. */
} ft_tensor;

/* Returns whether the arrays describe a tensor of three modes with these extents. */
FT_HELPER int ft_is_valid_tensor(const ft_tensor *tensor, const ft_real *values) {
    if (tensor->entries < 0 || tensor->entries > INT32_MAX || (tensor->entries && !values)) {
        return 0;
    }
    /* The unsigned comparison also rejects negative coordinates. */
    uint32_t is_out_of_range = 0;
    for (int mode = 0; mode < FT_MAX_MODES; mode++) {
        if (tensor->extent[mode] < 0 || tensor->extent[mode] > INT32_MAX ||
            (tensor->entries && !tensor->coords[mode])) {
            return 0;
        }
        for (int64_t entry = 0; entry < tensor->entries; entry++) {
            is_out_of_range |= (uint32_t)tensor->coords[mode][entry] >= (uint32_t)tensor->extent[mode];
        }
    }
    return !is_out_of_range;
}
