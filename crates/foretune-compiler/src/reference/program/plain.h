/* The arithmetic of the plain loops, in the kernel's type. It has the interface of bounded.h, and ignores the bounds. */

typedef ft_real ft_wide;
typedef ft_real ft_number;
typedef ft_real *ft_array;

#define FT_ARRAY_BYTES(length) ft_padded(length, sizeof(ft_real))
#define ft_take_array(unused, length) ft_take(unused, length, sizeof(ft_real))
#define ft_load(array, offset) (array)[offset]
#define ft_store(array, offset, number) (void)((array)[offset] = (number))

#define ft_exact(value) ((ft_real)(value))
#define ft_non_finite(value) ((ft_real)(value))
#define ft_settle(number) (number)
#define ft_finite(number) (number)
#define ft_add(a, b) ((a) + (b))
#define ft_multiply(a, b, roundings) ((a) * (b))
#define ft_multiply_in_sum(a, b) ((a) * (b))
#define ft_reciprocal(a, roundings, has_positive_zero) (1 / (a))
#define ft_call(name, a, a_roundings, b, b_roundings, roundings) ft_value_of_##name(a, b)
#define ft_choose(a, a_roundings, b, c, roundings) ((a) != 0 ? (b) : (c))

FT_INLINE ft_number ft_product(int count, const ft_number *factors, __attribute__((unused)) int roundings) {
    ft_number product = factors[0];
    for (int position = 1; position < count; position++) {
        product *= factors[position];
    }
    return product;
}

#define ft_no_extremum(sign) ((ft_real)(-(sign) * INFINITY))

FT_INLINE ft_number ft_extremum(ft_number best, ft_number term, int sign, __attribute__((unused)) int roundings) {
    return (sign > 0 ? term > best : term < best) || term != term ? term : best;
}

/* The workspace is kept between calls, so that no timed call allocates. */
static char *ft_kept_workspace;
static int64_t ft_kept_bytes;

static __attribute__((destructor)) void ft_free_kept_workspace(void) {
    free(ft_kept_workspace);
}

FT_INLINE char *ft_acquire(int64_t bytes) {
    if (bytes > ft_kept_bytes) {
        free(ft_kept_workspace);
        ft_kept_workspace = malloc((size_t)bytes);
        ft_kept_bytes = ft_kept_workspace ? bytes : 0;
    }
    return ft_kept_workspace;
}

#define ft_release(workspace) (void)(workspace)
