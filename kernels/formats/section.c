/* What the CPU's sparse formats share.
 *
 * A section holds lines of the matrix in groups of `height`, and stores a group as a run of steps. A step holds
 * height x width cells, line by line. Cells that hold no entry are fill. A format only says which step each entry joins. */

/* The step of an entry that the format leaves to another section. */
enum { FT_LEFT_OUT = -1 };
/* Prefetching reads indices up to this many steps past the last one. */
enum { FT_LOOKAHEAD = 64 };
enum { FT_MOST_ROWS = 32 };

typedef struct ft_section ft_section;

typedef struct {
    int needs_sorted_rows, has_fill, has_index_per_row, has_picks;
    /* A group has one run for each set of its lines, from all of them down, and a step has cells only for those. */
    int has_runs;
    /* Sets `step` and `offset` for the entries of a group's lines, and counts the steps of each of its runs. */
    void (*place)(const ft_section *s, const ft_line *lines, int32_t *steps);
} ft_format;

struct ft_section {
    const ft_format *format;
    ft_matrix a;
    int64_t height, width;
    int64_t span;    /* the neighbouring columns that one load of a step reads */
    int64_t least;   /* the fewest entries that are worth a step */
    int64_t longest; /* the most entries that are kept of a line, or 0 */
    int64_t index_bits, is_delta, has_row_of;

    int64_t groups, runs, parts, panels;
    ft_line *lines;
    int32_t *part_ptr; /* the first group of each part's each panel, and then the total */
    int32_t *start;    /* the first step of each group's each run, and then the total */
    int64_t *cells;    /* the first cell of each group, and then the total */
    int32_t *step;     /* for each entry, counted from the start of its run */
    uint8_t *offset;   /* for each entry: its column less its step's index, or with runs, its run */
};

static inline void ft_close(ft_section *s) {
    free(s->lines), free(s->part_ptr), free(s->start), free(s->cells), free(s->step), free(s->offset), ft_drop(&s->a);
}

/* Where a span that must cover this column starts. At the edge it moves left, so that no load passes the caller's array. */
FT_HELPER int32_t ft_first_col(const ft_section *s, int32_t leftmost) {
    return leftmost < s->a.cols - s->span ? leftmost : (int32_t)(s->a.cols - s->span);
}

/* A sweep from left to right through a group's sorted lines. `col` is INT32_MAX where a line has ended. */
typedef struct { int32_t next[FT_MOST_ROWS], end[FT_MOST_ROWS], col[FT_MOST_ROWS]; } ft_sweep;

static inline void ft_seek(ft_sweep *sweep, const ft_section *s, int line, int32_t entry) {
    sweep->next[line] = entry;
    sweep->col[line] = entry < sweep->end[line] ? s->a.idx[entry] : INT32_MAX;
}

FT_HELPER void ft_begin(ft_sweep *sweep, const ft_section *s, const ft_line *lines) {
    for (int line = 0; line < s->height; line++) {
        sweep->end[line] = lines[line].first + lines[line].length;
        ft_seek(sweep, s, line, lines[line].first);
    }
}

FT_HELPER int32_t ft_leftmost(const ft_sweep *sweep, int64_t height) {
    int32_t leftmost = INT32_MAX;
    for (int line = 0; line < height; line++) leftmost = sweep->col[line] < leftmost ? sweep->col[line] : leftmost;
    return leftmost;
}

/* A bit for each line whose next entry lies before this column. */
FT_HELPER uint32_t ft_lines_before(const ft_sweep *sweep, int64_t height, int32_t col) {
    uint32_t lines = 0;
    for (int line = 0; line < height; line++) lines |= (uint32_t)(sweep->col[line] < col) << line;
    return lines;
}

/* Places a line's next entry, and goes on to the one after. */
FT_HELPER void ft_take(ft_sweep *sweep, const ft_section *s, int line, int32_t step, int32_t offset) {
    int32_t entry = sweep->next[line];
    s->step[entry] = step, s->offset[entry] = (uint8_t)offset;
    ft_seek(sweep, s, line, entry + 1);
}

/* The lines that have cells in a run, as bits. */
static inline uint32_t ft_lines_of(const ft_section *s, int64_t run) { return (uint32_t)(s->runs - run); }

static inline int64_t ft_step_cells(const ft_section *s, int64_t run) {
    return s->format->has_runs ? __builtin_popcount(ft_lines_of(s, run)) : s->height * s->width;
}

/* Has the format place every entry. Returns 0 when memory runs out. */
static int ft_place(ft_section *s, int64_t entries) {
    s->runs = s->format->has_runs ? (1 << s->height) - 1 : 1;
    s->start = calloc((size_t)(s->groups * s->runs + 1), sizeof *s->start);
    s->cells = calloc((size_t)s->groups + 1, sizeof *s->cells);
    s->step = malloc((size_t)(entries + 1) * sizeof *s->step), s->offset = calloc((size_t)entries + 1, 1);
    if (!s->start || !s->cells || !s->step || !s->offset) return 0;
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic, 1 + s->groups / 256)
#endif
    for (int64_t group = 0; group < s->groups; group++) s->format->place(s, s->lines + group * s->height, s->start + group * s->runs + 1);
    /* No group has more steps than entries, so their sum fits. */
    for (int64_t group = 0, at = 0; group < s->groups; group++) {
        s->cells[group + 1] = s->cells[group];
        for (int64_t run = 0; run < s->runs; run++, at++) {
            s->cells[group + 1] += s->start[at + 1] * ft_step_cells(s, run);
            s->start[at + 1] += s->start[at];
        }
    }
    return 1;
}

/* The lowest column of some lines, and the one after their highest. Both are 0 if they have no entries. */
static inline void ft_columns_of(const ft_section *s, int64_t first_line, int64_t end_line, int32_t range[2]) {
    int32_t low = INT32_MAX, high = -1;
    for (const ft_line *line = s->lines + first_line; line < s->lines + end_line; line++)
        for (int32_t entry = line->first; entry < line->first + line->length; entry++) {
            if (s->a.idx[entry] < low) low = s->a.idx[entry];
            if (s->a.idx[entry] > high) high = s->a.idx[entry];
        }
    range[0] = high < 0 ? 0 : low, range[1] = high + 1;
}

/* What a kernel reads of a section. */
typedef struct {
    int32_t *step_ptr, *cell_ptr, *row_of, *base;
    void *index;
    ft_real *value;
    uint8_t *present, *pick;
} ft_arrays;

static inline void ft_put_index(const ft_section *s, void *index, int64_t place, int32_t col) {
    if (s->index_bits == 16) ((uint16_t *)index)[place] = (uint16_t)col;
    else ((int32_t *)index)[place] = col;
}

/* Each entry's cell goes to `slot`, with its bits flipped by `mark`. Returns whether the columns fit the indices. */
static inline __attribute__((always_inline)) int ft_store_group(const ft_section *s, int64_t group, const ft_real *values, const ft_arrays to, int32_t *slot, int32_t mark) {
    const ft_format format = *s->format;
    const ft_line *lines = s->lines + group * s->height;
    const int32_t *start = s->start + group * s->runs;
    int32_t range[2] = {0, 0}, some_col = 0;
    if (to.base) ft_columns_of(s, group * s->height, (group + 1) * s->height, range), to.base[group] = range[0];
    if (to.cell_ptr) to.cell_ptr[group] = (int32_t)s->cells[group];
    int64_t run_cells[1 << 4];
    run_cells[0] = s->cells[group];
    for (int64_t run = 1; run < s->runs; run++) run_cells[run] = run_cells[run - 1] + (start[run] - start[run - 1]) * ft_step_cells(s, run - 1);
    for (int64_t run = 0; run < s->runs; run++) to.step_ptr[group * s->runs + run] = start[run];
    for (int line = 0; line < s->height; line++) some_col = lines[line].length ? s->a.idx[lines[line].first] : some_col;

    for (int line = 0; line < s->height; line++) {
        const ft_line own = lines[line];
        if (to.row_of) to.row_of[group * s->height + line] = own.row;
        for (int32_t entry = own.first; entry < own.first + own.length; entry++) {
            int64_t step = s->step[entry], offset = s->offset[entry], run = format.has_runs ? offset : 0;
            if (step == FT_LEFT_OUT) continue;
            int64_t within = format.has_runs ? __builtin_popcount(ft_lines_of(s, run) & ((1u << line) - 1)) : line * s->width + (s->width > 1 ? offset : 0);
            int64_t cell = run_cells[run] + step * ft_step_cells(s, run) + within;
            int32_t source = s->a.source ? s->a.source[entry] : entry;
            some_col = s->a.idx[entry];
            ft_put_index(s, to.index, format.has_index_per_row ? cell : start[run] + step, some_col - range[0] - (int32_t)(offset - run));
            /* Repeated entries may share a cell. */
            to.value[cell] += values[source];
            if (slot) slot[source] = (int32_t)cell ^ mark;
            if (to.present) to.present[cell] = 1;
            if (to.pick) to.pick[cell] = (uint8_t)offset;
        }
        /* Fill repeats a column that is in the cache already. */
        for (int64_t step = (int64_t)start[0] + own.length; format.has_index_per_row && step < start[1]; step++)
            ft_put_index(s, to.index, step * s->height + line, some_col - range[0]);
    }
    return range[1] - range[0] <= 1 << 16;
}

/* The names of the second section's buffers begin with `rest_`. `chunk` parts in a row belong to one thread. */
static const char *ft_store(const ft_section *s, int is_rest, int64_t chunk, const ft_real *values, int32_t *slot, ft_packed *packed) {
#define FT_ALLOCATE(name, bytes) ft_allocate(packed, is_rest ? "rest_" name : name, (int64_t)(bytes), &failed)
    int64_t steps = s->start[s->groups * s->runs], cells = s->cells[s->groups], per_step = s->format->has_index_per_row ? s->height : 1;
    int failed = 0, fits = 1;
    ft_arrays to = {0};
    int32_t *part_ptr = FT_ALLOCATE("part_ptr", 4 * (s->parts * s->panels + 1));
    to.step_ptr = FT_ALLOCATE("step_ptr", 4 * (s->groups * s->runs + 1));
    to.index = FT_ALLOCATE("index", s->index_bits / 8 * (steps + FT_LOOKAHEAD) * per_step);
    to.value = FT_ALLOCATE("value", (int64_t)sizeof(ft_real) * cells);
    if (s->format->has_runs) to.cell_ptr = FT_ALLOCATE("cell_ptr", 4 * s->groups);
    if (s->has_row_of) to.row_of = FT_ALLOCATE("row_of", 4 * s->groups * s->height);
    if (s->is_delta) to.base = FT_ALLOCATE("base", 4 * s->groups);
    if (s->format->has_fill) to.present = FT_ALLOCATE("present", cells);
    if (s->format->has_picks) to.pick = FT_ALLOCATE("pick", cells);
    if (failed) return "out of memory";

    memcpy(part_ptr, s->part_ptr, 4 * (size_t)(s->parts * s->panels + 1));
    /* The same schedule as the kernel's, so that each page is first touched by the thread that will read it. */
#ifdef _OPENMP
#pragma omp parallel for schedule(static, chunk) reduction(& : fits) if (s->parts > chunk)
#endif
    for (int64_t part = 0; part < s->parts; part++) {
        int64_t first = part_ptr[part * s->panels], end = part_ptr[(part + 1) * s->panels];
        /* No store can change these copies, so their fields stay in registers. */
        const ft_format format = *s->format;
        ft_section own_copy = *s;
        own_copy.format = &format;
        size_t own = (size_t)(s->cells[end] - s->cells[first]);
        memset(to.value + s->cells[first], 0, own * sizeof(ft_real));
        if (to.present) memset(to.present + s->cells[first], 0, own);
        if (to.pick) memset(to.pick + s->cells[first], 0, own);
        for (int64_t group = first; group < end; group++) fits &= ft_store_group(&own_copy, group, values, to, slot, -is_rest);
    }
    to.step_ptr[s->groups * s->runs] = (int32_t)steps;
    for (int64_t place = steps * per_step; place < (steps + FT_LOOKAHEAD) * per_step; place++) ft_put_index(s, to.index, place, 0);
    (void)chunk;
    return fits ? NULL : "the columns of some rows lie too far apart for 16-bit indices";
}
