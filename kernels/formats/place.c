/* What a sparse format's `place` function works with.
 *
 * section  A packed matrix has a primary section, and may have a remainder section for the entries that do not suit
 *          the primary section's format.
 * group    A section stores its lines in groups of `height`, like the slices of SELL or the block rows of BCSR.
 * step     A group is a sequence of steps. A step is what one iteration of the kernel's inner loop reads.
 * cell     A step has height x width cells, line by line. A cell holds the value of an entry, or zero fill.
 * run      A run is a sequence of a group's steps that cover the same lines. In most formats a group is one run.
 *
 * A format only decides which step each entry belongs to. */

enum {
    FT_IN_REMAINDER = -1,                      /* The step of an entry that the format leaves to the remainder. */
    FT_MAX_HEIGHT = 32,                        /* A set of a group's lines must fit a 32-bit mask. */
    FT_MAX_RUN_HEIGHT = 4,                     /* The maximum height of a format that has runs. */
    FT_MAX_RUNS = (1 << FT_MAX_RUN_HEIGHT) - 1 /* There is one run for each non-empty set of lines. */
};

/* The limits on the cells that a format may store, fill included. */
enum {
    FT_SMALL_GROWTH = 8,      /* A small matrix may have this many cells for each entry. */
    FT_SMALL_CELLS = 1 << 24, /* That allowance ends at this many cells. */
    FT_LARGE_GROWTH = 3,      /* Any matrix may have this many cells for each entry. */
    FT_EXTRA_CELLS = 4096     /* This many more let a tiny matrix take any format. */
};

/* Returns the maximum number of cells that a matrix of `entries` entries may be packed into. */
static inline int64_t ft_max_cells(int64_t entries) {
    int64_t small_limit =
        FT_SMALL_GROWTH * entries < FT_SMALL_CELLS ? FT_SMALL_GROWTH * entries : (int64_t)FT_SMALL_CELLS;
    int64_t large_limit = FT_LARGE_GROWTH * entries;
    int64_t limit = (small_limit > large_limit ? small_limit : large_limit) + FT_EXTRA_CELLS;
    return limit < INT32_MAX ? limit : INT32_MAX;
}

/* A line is a range of consecutive entries of one row. */
typedef struct {
    int32_t row;    /* The row that the entries belong to. */
    int32_t first;  /* The position of the first entry. */
    int32_t length; /* The number of entries. */
} ft_line;

/* The input and the output of a `place` function.
 *
 * Where a format that does not read the columns only has its steps counted, `entry_step` and `entry_offset` are NULL.
 */
typedef struct {
    const int32_t *idx;       /* The column of each entry. */
    int64_t entries;          /* The number of entries. */
    int64_t first_col;        /* No cell may lie in a lower column than this. */
    int64_t cols;             /* No cell may lie in this column or a higher one. */
    int64_t height;           /* The lines in a group. */
    int64_t width;            /* The cells of each line in a step. */
    int64_t span;             /* The adjacent columns that one load of a step reads. */
    int64_t min_step_entries; /* A step with fewer entries is left to the remainder. */
    int64_t max_line_entries; /* A line's further entries are left to the remainder. 0 means no limit. */
    int32_t *entry_step;      /* Each entry's step, counted from the start of its run, or FT_IN_REMAINDER. */
    uint8_t *entry_offset;    /* Each entry's column minus its step's index. In a format with runs, its run. */
} ft_placement;

/* A format's one function. It sets `entry_step` and `entry_offset` for the entries of one group, and counts the steps
 * of each of its runs in `step_counts`, which starts at zero. It returns the number of entries in the remainder. */
typedef int32_t ft_place(const ft_placement *placement, const ft_line *lines, int32_t *step_counts);

/* Assigns the first `stored` entries of a line to consecutive steps, and leaves the others to the remainder. */
FT_HELPER void ft_assign_in_order(const ft_placement *placement, const ft_line *line, int32_t stored) {
    if (!placement->entry_step) {
        return;
    }
    int32_t *entry_step = placement->entry_step + line->first;
    int32_t length = line->length;
    for (int32_t step = 0; step < length; step++) {
        entry_step[step] = step < stored ? step : FT_IN_REMAINDER;
    }
}

/* Returns the first column of a span that covers `col`. Near the matrix's right edge the span starts earlier, so that
 * no load passes the end of the dense operand. */
FT_HELPER int32_t ft_span_start(const ft_placement *placement, int32_t col) {
    return col < placement->cols - placement->span ? col : (int32_t)(placement->cols - placement->span);
}

/* The column of a line that has no more entries. It is greater than every real column. */
enum {
    FT_END_OF_LINE = INT32_MAX
};

/* The state of a left-to-right sweep through the sorted lines of a group. */
typedef struct {
    int32_t next[FT_MAX_HEIGHT]; /* Each line's next entry. */
    int32_t end[FT_MAX_HEIGHT];  /* The position after each line's last entry. */
    int32_t col[FT_MAX_HEIGHT];  /* The column of each line's next entry, or FT_END_OF_LINE. */
} ft_sweep;

/* Makes `entry` the next entry of a line. */
FT_HELPER void ft_seek(ft_sweep *sweep, const ft_placement *placement, int line, int32_t entry) {
    sweep->next[line] = entry;
    sweep->col[line] = entry < sweep->end[line] ? placement->idx[entry] : FT_END_OF_LINE;
}

/* Starts a sweep at the first entry of each of a group's lines. */
FT_HELPER void ft_start_sweep(ft_sweep *sweep, const ft_placement *placement, const ft_line *lines) {
    for (int line = 0; line < placement->height; line++) {
        sweep->end[line] = lines[line].first + lines[line].length;
        ft_seek(sweep, placement, line, lines[line].first);
    }
}

/* Returns the lowest column among the lines' next entries, or FT_END_OF_LINE if the sweep has finished. */
FT_HELPER int32_t ft_leftmost_col(const ft_sweep *sweep, int64_t height) {
    int32_t leftmost = FT_END_OF_LINE;
    for (int line = 0; line < height; line++) {
        leftmost = sweep->col[line] < leftmost ? sweep->col[line] : leftmost;
    }
    return leftmost;
}

/* Returns a bit mask of the lines whose next entry lies to the left of `col`. */
FT_HELPER uint32_t ft_lines_before(const ft_sweep *sweep, int64_t height, int32_t col) {
    uint32_t line_mask = 0;
    for (int line = 0; line < height; line++) {
        line_mask |= (uint32_t)(sweep->col[line] < col) << line;
    }
    return line_mask;
}

/* Assigns a line's next entry to a step, and advances the line. */
FT_HELPER void ft_assign_entry(ft_sweep *sweep, const ft_placement *placement, int line, int32_t step, int32_t offset) {
    int32_t entry = sweep->next[line];
    placement->entry_step[entry] = step;
    placement->entry_offset[entry] = (uint8_t)offset;
    ft_seek(sweep, placement, line, entry + 1);
}
