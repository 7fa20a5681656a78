/* The result of a packer: a table of named buffers and scalars. This code is valid as C and as C++. */

#include <stdio.h>
#ifdef __linux__
#include <sys/mman.h>
#endif

enum {
    FT_MAX_ALLOCATIONS = 512, /* The capacity of the table. Foretune's worker declares the same layout. */
    FT_NAME_BYTES = 32,       /* The room for a name that is put together at run time. */
    FT_ALIGNMENT = 64,        /* Every allocation begins on a cache line of this many bytes. */
    FT_16_BIT_COLS = 1 << 16, /* The number of columns that a 16-bit index can address. */
    FT_NAN_BYTE = 0xff        /* A float or a double that is filled with this byte is a NaN. */
};

/* The initialiser that zeroes a struct. Each language warns about the other's. */
#ifdef __cplusplus
#define FT_ZEROED \
    {             \
    }
#else
#define FT_ZEROED {0}
#endif

/* A buffer, or a scalar, which is a buffer of one int64_t. */
typedef struct {
    const char *name; /* The name of the kernel's argument: a string literal, or an element of the table's `names`. */
    void *data;       /* The memory, which the table owns. */
    int64_t bytes;    /* The requested size, which may be 0. */
} ft_allocation;

/* All the allocations of one plan. */
typedef struct {
    int64_t count;                                 /* The number of allocations in use. */
    ft_allocation allocations[FT_MAX_ALLOCATIONS]; /* The allocations, oldest first. */
    char names[FT_MAX_ALLOCATIONS][FT_NAME_BYTES]; /* The names that have a number or a prefix. */
} ft_packed;

/* Asks for huge pages under a large allocation, which may be NULL, and returns it. They save most of the page faults
 * of packing, and most of the TLB misses of a kernel. */
static inline void *ft_prefer_huge_pages(void *data, int64_t bytes) {
#ifdef MADV_HUGEPAGE
    const uintptr_t page = (uintptr_t)1 << 21;
    uintptr_t first = ((uintptr_t)data + page - 1) / page * page;
    uintptr_t end = ((uintptr_t)data + (uintptr_t)bytes) / page * page;
    if (data && end > first + page) {
        madvise((void *)first, end - first, MADV_HUGEPAGE);
    }
#endif
    (void)bytes;
    return data;
}

/* Returns uninitialised memory that the caller frees, or NULL if there is none. */
static inline void *ft_allocate_array(int64_t bytes) {
    void *data;
    return posix_memalign(&data, FT_ALIGNMENT, (size_t)(bytes ? bytes : 1)) ? NULL : ft_prefer_huge_pages(data, bytes);
}

/* Adds an uninitialised buffer to the table. If memory runs out, it sets `*failed` and returns NULL. */
static inline void *ft_allocate(ft_packed *packed, const char *name, int64_t bytes, int *failed) {
    void *data = packed->count < FT_MAX_ALLOCATIONS ? ft_allocate_array(bytes) : NULL;
    if (!data) {
        *failed = 1;
        return NULL;
    }
    packed->allocations[packed->count].name = name;
    packed->allocations[packed->count].bytes = bytes;
    packed->allocations[packed->count].data = data;
    packed->count++;
    return data;
}

/* Adds a scalar to the table. If memory runs out, it sets `*failed`. */
FT_HELPER void ft_put_scalar(ft_packed *packed, const char *name, int64_t value, int *failed) {
    int64_t *scalar = (int64_t *)ft_allocate(packed, name, sizeof *scalar, failed);
    if (scalar) {
        *scalar = value;
    }
}

/* Does what ft_put_scalar does, for a name that has a number between two texts. */
FT_HELPER void ft_put_numbered_scalar(ft_packed *packed, const char *stem, int64_t number, const char *suffix,
                                      int64_t value, int *failed) {
    if (packed->count == FT_MAX_ALLOCATIONS) {
        *failed = 1;
        return;
    }
    char *name = packed->names[packed->count];
    *failed |= snprintf(name, FT_NAME_BYTES, "%s%d%s", stem, (int)number, suffix) >= FT_NAME_BYTES;
    ft_put_scalar(packed, name, value, failed);
}

/* Writes a name with the prefix of a request, and returns its length. A plan has a request for each form in which it
 * stores the sparse operand. Request 0 has no prefix, and the others have `s1_`, `s2_` and so on. */
FT_HELPER int ft_write_name(char *text, int64_t request, const char *name) {
    return request ? snprintf(text, FT_NAME_BYTES, "s%d_%s", (int)request, name)
                   : snprintf(text, FT_NAME_BYTES, "%s", name);
}

/* Gives the allocations from `first` on the prefix of a request. */
FT_HELPER void ft_prefix_names(ft_packed *packed, int64_t first, int64_t request) {
    for (int64_t i = first; request && i < packed->count; i++) {
        char text[FT_NAME_BYTES] = {0};
        if (ft_write_name(text, request, packed->allocations[i].name) < FT_NAME_BYTES) {
            packed->allocations[i].name = (const char *)memcpy(packed->names[i], text, sizeof text);
        }
    }
}

/* Returns the allocation that has this name, or NULL if there is none. */
FT_HELPER const ft_allocation *ft_find_allocation(const ft_packed *packed, const char *name) {
    for (int64_t i = 0; i < packed->count; i++) {
        if (!strcmp(packed->allocations[i].name, name)) {
            return &packed->allocations[i];
        }
    }
    return NULL;
}

/* Returns the allocation that has this name after the prefix of a request, or NULL if there is none. */
FT_HELPER const ft_allocation *ft_find_in_request(const ft_packed *packed, int64_t request, const char *name) {
    char text[FT_NAME_BYTES];
    if (request && ft_write_name(text, request, name) < FT_NAME_BYTES) {
        name = text;
    }
    return ft_find_allocation(packed, name);
}

/* Returns the memory of the allocation that has this name, or NULL if there is none. */
FT_HELPER void *ft_find(const ft_packed *packed, const char *name) {
    const ft_allocation *allocation = ft_find_allocation(packed, name);
    return allocation ? allocation->data : NULL;
}

/* Returns the value of the scalar that has this name, or -1 if there is none. */
FT_HELPER int64_t ft_get_scalar(const ft_packed *packed, const char *name) {
    const int64_t *scalar = (const int64_t *)ft_find(packed, name);
    return scalar ? *scalar : -1;
}

/* Frees every allocation, and leaves the table empty. */
static inline void ft_release(ft_packed *packed) {
    while (packed->count) {
        packed->count--;
        free(packed->allocations[packed->count].data);
    }
}
