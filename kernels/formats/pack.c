/* What the CPU's sparse formats share.
 *
 * Every format cuts the rows into groups of `height`, and stores a group as a run of steps. A step holds
 * height x width cells, row by row. Cells that hold no entry are fill. Threads take parts: runs of groups. */

#ifdef _OPENMP
#include <omp.h>
#endif

enum { FT_TRANSPOSED, FT_INDEX_BITS, FT_SPLIT, FT_CHUNKS, FT_HEIGHT, FT_WIDTH, FT_SPAN, FT_SORTED, FT_OPTIONS };
enum { FT_SPLIT_NONE, FT_SPLIT_ROWS, FT_SPLIT_NONZEROS, FT_SPLIT_DYNAMIC };
/* Prefetching reads indices up to this many steps past the last one. */
enum { FT_LOOKAHEAD = 64 };

typedef struct {
    ft_matrix a;
    const ft_real *values;
    int64_t height, width, groups;
    int64_t span;   /* the neighbouring columns that one load of a step reads */
    
    int32_t *order; /* the rows in the order that they are stored, or NULL for their own */
    int32_t *start; /* each group's first step, and then the total */
    uint16_t *narrow_index;
    int32_t *wide_index, *slot;
    ft_real *value;
    uint8_t *present, *pick;
} ft_packing;

typedef struct {
    int needs_sorted_rows, has_fill, has_index_per_row, has_picks;
    int32_t (*count_steps)(const ft_packing *p, int64_t group);
    void (*store_group)(const ft_packing *p, int64_t group);
} ft_format;

static inline void ft_put_index(const ft_packing *p, int64_t place, int32_t col) {
    if (p->narrow_index) p->narrow_index[place] = (uint16_t)col;
    else p->wide_index[place] = col;
}

/* Repeated entries may share a cell. */
static inline void ft_put_entry(const ft_packing *p, int64_t cell, int32_t entry) {
    int32_t source = p->a.source ? p->a.source[entry] : entry;
    p->value[cell] += p->values[source];
    if (p->slot) p->slot[source] = (int32_t)cell;
    if (p->present) p->present[cell] = 1;
}

/* The length of the row stored at a place, and its first entry. Places past the last row are empty. */
static inline int32_t ft_row_at(const ft_packing *p, int64_t place, int32_t *first) {
    if (place >= p->a.rows) return *first = 0;
    int64_t row = p->order ? p->order[place] : place;
    *first = p->a.ptr[row];
    return p->a.ptr[row + 1] - *first;
}

/* Where a span that must cover this column starts. At the edge it moves left, so that no load passes the caller's array. */
static inline int64_t ft_first_col(const ft_packing *p, int32_t leftmost) {
    return leftmost < p->a.cols - p->span ? leftmost : p->a.cols - p->span;
}

static inline int ft_is_sorted(const ft_matrix *a) {
    for (int64_t row = 0; row < a->rows; row++)
        for (int64_t entry = (int64_t)a->ptr[row] + 1; entry < a->ptr[row + 1]; entry++)
            if (a->idx[entry] < a->idx[entry - 1]) return 0;
    return 1;
}

static int ft_ascending(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

/* The rows, longest first within each run of so many. Equal ones keep their order, and with it their locality. */
static inline int32_t *ft_order_by_length(const ft_matrix *a, int64_t run) {
    int64_t *keys = malloc((size_t)(a->rows + 1) * sizeof *keys);
    int32_t *order = keys ? malloc((size_t)(a->rows + 1) * sizeof *order) : NULL;
#pragma omp parallel for schedule(static)
    for (int64_t first = 0; first < (order ? a->rows : 0); first += run) {
        int64_t end = first + run < a->rows ? first + run : a->rows;
        for (int64_t row = first; row < end; row++) keys[row] = (int64_t)(INT32_MAX - (a->ptr[row + 1] - a->ptr[row])) << 32 | row;
        qsort(keys + first, (size_t)(end - first), sizeof *keys, ft_ascending);
        for (int64_t place = first; place < end; place++) order[place] = (int32_t)(keys[place] & INT32_MAX);
    }
    free(keys);
    return order;
}

/* Small matrices may grow 8 times, and large ones 3 times. */
static inline int64_t ft_most_cells(int64_t entries) {
    int64_t small = 8 * entries < 1 << 24 ? 8 * entries : 1 << 24;
    int64_t most = (small > 3 * entries ? small : 3 * entries) + 4096;
    return most < INT32_MAX ? most : INT32_MAX;
}

static inline int64_t ft_count_parts(const int64_t *option) {
    int64_t threads = 1;
#ifdef _OPENMP
    threads = omp_get_max_threads();
#endif
    return option[FT_SPLIT] == FT_SPLIT_NONE ? 1 : option[FT_SPLIT] == FT_SPLIT_DYNAMIC ? threads * option[FT_CHUNKS] : threads;
}

/* Writing a row's result costs about as much as two cells. */
static inline double ft_work_before(const ft_packing *p, int64_t group, int by_rows) {
    return by_rows ? (double)group : (double)p->start[group] * (double)p->width + 2.0 * (double)group;
}

static inline void ft_partition(const ft_packing *p, int by_rows, int64_t parts, int32_t *part_ptr) {
    int64_t group = 0;
    for (int64_t part = 0; part < parts; part++) {
        double twice_target = 2 * ft_work_before(p, p->groups, by_rows) * (double)part / (double)parts;
        while (group < p->groups && ft_work_before(p, group, by_rows) + ft_work_before(p, group + 1, by_rows) < twice_target) group++;
        part_ptr[part] = (int32_t)group;
    }
    part_ptr[parts] = (int32_t)p->groups;
}

static const char *ft_count(const ft_format *format, ft_packing *p) {
    if (!(p->start = calloc((size_t)p->groups + 1, sizeof *p->start))) return "out of memory";
#pragma omp parallel for schedule(guided)
    for (int64_t group = 0; group < p->groups; group++) p->start[group + 1] = format->count_steps(p, group);
    /* No group has more steps than entries, so the sum fits. */
    for (int64_t group = 0; group < p->groups; group++) p->start[group + 1] += p->start[group];
    int64_t cells = p->start[p->groups] * p->height * p->width;
    return cells > ft_most_cells(p->a.ptr[p->a.rows]) ? "the format would store too many zeros" : NULL;
}

static const char *ft_store(const ft_format *format, const int64_t *option, ft_packing *p, ft_packed *packed) {
    int64_t steps = p->start[p->groups], entries = p->a.ptr[p->a.rows], parts = ft_count_parts(option);
    int64_t step_cells = p->height * p->width, step_indices = format->has_index_per_row ? p->height : 1;
    int failed = 0;
    int64_t *part_count = ft_allocate(packed, "parts", 8, &failed), *extent = ft_allocate(packed, "extent", 16, &failed);
    int32_t *part_ptr = ft_allocate(packed, "part_ptr", 4 * (parts + 1), &failed);
    int32_t *step_ptr = ft_allocate(packed, "step_ptr", 4 * (p->groups + 1), &failed);
    int32_t *row_of = p->order ? ft_allocate(packed, "row_of", 4 * p->groups * p->height, &failed) : NULL;
    void *index = ft_allocate(packed, "index", option[FT_INDEX_BITS] / 8 * (steps + FT_LOOKAHEAD) * step_indices, &failed);
    p->value = ft_allocate(packed, "value", (int64_t)sizeof(ft_real) * steps * step_cells, &failed);
    if (format->has_fill) p->present = ft_allocate(packed, "present", steps * step_cells, &failed);
    if (format->has_picks) p->pick = ft_allocate(packed, "pick", steps * step_cells, &failed);
    if (format->has_fill || p->a.source) p->slot = ft_allocate(packed, "slot", 4 * entries, &failed);
    if (failed) return "out of memory";
    if (option[FT_INDEX_BITS] == 16) p->narrow_index = index;
    else p->wide_index = index;

    *part_count = parts, extent[0] = entries, extent[1] = steps * step_cells;
    ft_partition(p, option[FT_SPLIT] == FT_SPLIT_ROWS, parts, part_ptr);
    /* The same schedule as the kernel's, so that each page is first touched by the thread that will read it. */
#pragma omp parallel for schedule(static, 1) if (parts > 1)
    for (int64_t part = 0; part < parts; part++) {
        int64_t first = p->start[part_ptr[part]] * step_cells, cells = p->start[part_ptr[part + 1]] * step_cells - first;
        memset(p->value + first, 0, (size_t)cells * sizeof(ft_real));
        if (p->present) memset(p->present + first, 0, (size_t)cells);
        for (int64_t group = part_ptr[part]; group < part_ptr[part + 1]; group++) {
            step_ptr[group] = p->start[group];
            for (int64_t place = group * p->height; row_of && place < (group + 1) * p->height; place++)
                row_of[place] = place < p->a.rows ? p->order[place] : 0;
            format->store_group(p, group);
        }
    }
    step_ptr[p->groups] = (int32_t)steps;
    for (int64_t place = steps * step_indices; place < (steps + FT_LOOKAHEAD) * step_indices; place++) ft_put_index(p, place, 0);
    return NULL;
}

/* Packs a valid matrix. Returns NULL, or why the format does not fit it. */
static const char *ft_pack(const ft_format *format, const int64_t *option, ft_matrix a, const ft_real *values, ft_packed *packed) {
    ft_packing p = {.a = a, .values = values, .height = option[FT_HEIGHT], .width = option[FT_WIDTH], .span = option[FT_SPAN]};
    const char *refusal = NULL;
    int transposes = option[FT_TRANSPOSED] ? 1 : format->needs_sorted_rows && !ft_is_sorted(&a) ? 2 : 0;
    while (!refusal && transposes--)
        if (!ft_transpose(&p.a)) refusal = "out of memory";
    p.groups = (p.a.rows + p.height - 1) / p.height;
    if (!refusal && option[FT_INDEX_BITS] == 16 && p.a.cols > 1 << 16) refusal = "the columns do not fit 16-bit indices";
    if (!refusal && p.a.cols < p.span && p.a.ptr[p.a.rows] > 0) refusal = "the matrix is narrower than a step";
    if (!refusal && option[FT_SORTED] > 1 && !(p.order = ft_order_by_length(&p.a, option[FT_SORTED]))) refusal = "out of memory";
    if (!refusal) refusal = ft_count(format, &p);
    if (!refusal) refusal = ft_store(format, option, &p, packed);
    if (refusal) ft_release(packed);
    free(p.start);
    free(p.order);
    ft_drop(&p.a);
    return refusal;
}
