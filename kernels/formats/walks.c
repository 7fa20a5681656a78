/* The sparse operand of a loop nest, in coordinate or compressed-fibre form. It is C, and valid C++ too.
 *
 * Each term that uses the operand has a *walk*: the entries, sorted by its order of the modes. Those that agree in the
 * first FT_SLICE_MODES form a slice, and in the first FT_FIBRE_MODES, a fibre. Either level may be left out. Each
 * coordinate is stored once for each node of the first level that fixes it.
 *
 * index        all the walks' arrays. The scalars named in FT_NAMES say where each starts.
 * short_index  with FT_SHORT, the entries' own coordinates lie here instead, in 16 bits
 * value        for each walk, the values in its order
 * source       for each of those, the caller's entry */

enum { FT_MODE0, FT_MODE1, FT_MODE2, FT_SORTS, FT_SLICE_MODES, FT_FIBRE_MODES, FT_EVERY_SLICE, FT_WINDOW, FT_CHUNKS, FT_PLACES, FT_SHORT, FT_WALK_OPTIONS };
enum { FT_AT0, FT_AT1, FT_AT2, FT_SLICES_AT, FT_FIBRES_AT, FT_PARTS_AT, FT_PLACES_AT, FT_SLICES, FT_SCALARS };
#define FT_NAMES(n) {"first_at" #n, "second_at" #n, "third_at" #n, "slices_at" #n, "fibres_at" #n, "parts_at" #n, "places_at" #n, "slices" #n}
enum {
    FT_AHEAD = 64,    /* zeros after the coordinates, which a prefetch may read */
    FT_SLICE_COST = 2 /* in entries, when parts are balanced */
};

typedef struct {
    int64_t modes, extent[3], count;
    const int32_t *at[3];
} ft_tensor;

typedef struct { int32_t first, length, lead; } ft_slice;

FT_HELPER int ft_is_valid_tensor(const ft_tensor *a, const ft_real *values) {
    if (a->count < 0 || a->count > INT32_MAX || (a->count && !values)) return 0;
    uint32_t is_outside = 0;
    for (int mode = 0; mode < 3; mode++) {
        if (a->extent[mode] < 0 || a->extent[mode] > INT32_MAX || (a->count && !a->at[mode])) return 0;
        for (int64_t entry = 0; entry < a->count; entry++) is_outside |= (uint32_t)a->at[mode][entry] >= (uint32_t)a->extent[mode];
    }
    return !is_outside;
}

/* Whether two of the caller's entries agree in the walk's first modes. */
static inline int ft_agree(const ft_tensor *a, const int64_t *option, int64_t modes, int32_t one, int32_t other) {
    while (modes--)
        if (a->at[option[modes]][one] != a->at[option[modes]][other]) return 0;
    return 1;
}

/* A stable counting sort by one mode, unless they are in order already. Returns 0 when memory runs out. */
static int ft_sort_by(const ft_tensor *a, int64_t mode, int32_t *source, int32_t *spare) {
    const int32_t *key = a->at[mode];
    int64_t ordered = 1;
    while (ordered < a->count && key[source[ordered - 1]] <= key[source[ordered]]) ordered++;
    if (ordered >= a->count) return 1;
    int32_t *next = (int32_t *)calloc((size_t)a->extent[mode] + 1, sizeof *next);
    if (!next) return 0;
    for (int64_t entry = 0; entry < a->count; entry++) next[(int64_t)key[entry] + 1]++;
    for (int64_t at = 0; at < a->extent[mode]; at++) next[at + 1] += next[at];
    for (int64_t entry = 0; entry < a->count; entry++) spare[next[key[source[entry]]]++] = source[entry];
    memcpy(source, spare, (size_t)a->count * sizeof *source);
    free(next);
    return 1;
}

static int ft_longest_first(const void *one, const void *other) {
    const ft_slice *a = (const ft_slice *)one, *b = (const ft_slice *)other;
    return a->length != b->length ? (a->length < b->length) - (a->length > b->length) : (a->lead > b->lead) - (a->lead < b->lead);
}

/* Lists the slices, sorts them by length within each window, and moves their entries to match. Returns their number. */
static int64_t ft_slices(const ft_tensor *a, const int64_t *option, int32_t *source, int32_t *spare, ft_slice *slice) {
    const int32_t *lead = a->at[option[FT_MODE0]];
    int64_t slices = 0, modes = option[FT_SLICE_MODES], window = option[FT_WINDOW];
    for (int64_t first = 0, end = 0; option[FT_EVERY_SLICE] ? slices < a->extent[option[FT_MODE0]] : modes ? first < a->count : !slices; first = end) {
        int32_t own = option[FT_EVERY_SLICE] || !modes ? (int32_t)slices : lead[source[first]];
        while (end < a->count && (!modes || (lead[source[end]] == own && ft_agree(a, option, modes, source[first], source[end])))) end++;
        ft_slice found = {(int32_t)first, (int32_t)(end - first), own};
        slice[slices++] = found;
    }
    if (window <= 1) return slices;
    for (int64_t first = 0; first < slices; first += window)
        qsort(slice + first, (size_t)(slices - first < window ? slices - first : window), sizeof *slice, ft_longest_first);
    memcpy(spare, source, (size_t)a->count * sizeof *source);
    for (int64_t n = 0, first = 0; n < slices; first += slice[n++].length) {
        memcpy(source + first, spare + slice[n].first, (size_t)slice[n].length * sizeof *source);
        slice[n].first = (int32_t)first;
    }
    return slices;
}

/* Where each part starts: at a slice, or with no slices at an entry whose first coordinate differs from the last one's. */
static int32_t *ft_put_parts(const ft_tensor *a, const int64_t *option, const int32_t *source, const ft_slice *slice, int64_t slices, int64_t parts, int32_t *next) {
    int64_t node = 0;
    for (int64_t part = 0; part <= parts; part++) {
        if (option[FT_SLICE_MODES]) {
            while (node < slices && slice[node].first + FT_SLICE_COST * node < (a->count + FT_SLICE_COST * slices) * part / parts) node++;
        } else {
            if (node < a->count * part / parts) node = a->count * part / parts;
            while (option[FT_SORTS] && node && node < a->count && ft_agree(a, option, 1, source[node - 1], source[node])) node++;
        }
        *next++ = (int32_t)node;
    }
    return next;
}

/* Appends a walk's arrays at `next`, and returns their end. `starts` has room for a number for each entry. */
static int32_t *ft_put_walk(const ft_tensor *a, const int64_t *option, const int32_t *source, const ft_slice *slice, int64_t slices,
                            int32_t *starts, const int32_t *index, int32_t *next, int64_t *scalar) {
    int64_t fibres = 0, fibre_modes = option[FT_FIBRE_MODES];
    scalar[FT_SLICES] = slices, scalar[FT_SLICES_AT] = next - index;
    for (int64_t n = 0; n < slices; n++) {
        *next++ = fibre_modes ? (int32_t)fibres : slice[n].first;
        for (int32_t entry = slice[n].first; fibre_modes && entry < slice[n].first + slice[n].length; entry++)
            if (entry == slice[n].first || !ft_agree(a, option, fibre_modes, source[entry - 1], source[entry])) starts[fibres++] = entry;
    }
    *next++ = (int32_t)(fibre_modes ? fibres : a->count);
    scalar[FT_FIBRES_AT] = next - index;
    for (int64_t n = 0; n < fibres; n++) *next++ = starts[n];
    *next++ = (int32_t)a->count;

    for (int64_t depth = 0; depth < a->modes; depth++) {
        const int32_t *at = a->at[option[depth]];
        if (option[FT_SHORT] && depth >= option[FT_SLICE_MODES] && depth >= fibre_modes) continue;
        scalar[FT_AT0 + depth] = next - index;
        if (depth < option[FT_SLICE_MODES])
            for (int64_t n = 0; n < slices; n++) *next++ = depth ? at[source[slice[n].first]] : slice[n].lead;
        else if (depth < fibre_modes)
            for (int64_t n = 0; n < fibres; n++) *next++ = at[source[starts[n]]];
        else
            for (int64_t entry = 0; entry < a->count; entry++) *next++ = at[source[entry]];
        for (int n = 0; n < FT_AHEAD; n++) *next++ = 0;
    }
    scalar[FT_PLACES_AT] = next - index;
    for (int64_t entry = 0; option[FT_PLACES] && entry < a->count; entry++) *next++ = source[entry];
    return next;
}

/* Appends the entries' own coordinates in 16 bits, after so many, and returns how many there are then. */
static int64_t ft_put_short(const ft_tensor *a, const int64_t *option, const int32_t *source, uint16_t *index, int64_t used, int64_t *scalar) {
    for (int64_t depth = option[FT_FIBRE_MODES] ? option[FT_FIBRE_MODES] : option[FT_SLICE_MODES]; depth < a->modes; depth++) {
        scalar[FT_AT0 + depth] = used;
        for (int64_t entry = 0; entry < a->count; entry++) index[used++] = (uint16_t)a->at[option[depth]][source[entry]];
        for (int n = 0; n < FT_AHEAD; n++) index[used++] = 0;
    }
    return used;
}

/* Puts new values on the packed pattern. */
static void ft_renew(const ft_packed *packed, const ft_real *values) {
    const int32_t *source = (const int32_t *)ft_find(packed, "source");
    ft_real *value = (ft_real *)ft_find(packed, "value");
    for (int64_t cell = 0, cells = *(const int64_t *)ft_find(packed, "cells"); cell < cells; cell++) value[cell] = values[source[cell]];
}

/* Packs a valid tensor. Returns NULL, or why it cannot be done. */
static const char *ft_pack_tensor(const int64_t *options, int64_t outputs, ft_tensor a, const ft_real *values, ft_packed *packed) {
    static const char *const names[][FT_SCALARS] = {FT_NAMES(0), FT_NAMES(1), FT_NAMES(2), FT_NAMES(3), FT_NAMES(4), FT_NAMES(5)};
    const char *refusal = ft_reserve(options, outputs, packed);
    if (refusal) return refusal;
    int64_t walks = options[FT_WALKS], parts = *(const int64_t *)ft_find(packed, "parts"), nodes = a.count + 1, room = 0, shorts = 0;
    for (int64_t walk = 0; walk < walks; walk++) {
        const int64_t *option = options + FT_FIRST_WALK + walk * FT_WALK_OPTIONS;
        if (option[FT_EVERY_SLICE] && a.extent[option[FT_MODE0]] > nodes) nodes = a.extent[option[FT_MODE0]];
        room += 6 * (nodes + FT_AHEAD) + parts * option[FT_CHUNKS];
        shorts += option[FT_SHORT] * a.modes * (a.count + FT_AHEAD);
    }
    if (shorts && (a.extent[0] > 1 << 16 || a.extent[1] > 1 << 16 || a.extent[2] > 1 << 16))
        return ft_release(packed), "the coordinates do not fit 16 bits";

    int failed = 0;
    ft_put_scalar(packed, "cells", walks * a.count, &failed);
    ft_allocate(packed, "value", walks * a.count * (int64_t)sizeof(ft_real), &failed);
    int32_t *source = (int32_t *)ft_allocate(packed, "source", 4 * walks * a.count, &failed);
    uint16_t *short_index = (uint16_t *)ft_allocate(packed, "short_index", 2 * shorts, &failed);
    /* Most of the room is never touched. */
    int32_t *spare = (int32_t *)malloc((size_t)(a.count + room) * sizeof *spare), *index = spare ? spare + a.count : NULL, *next = index;
    ft_slice *slice = (ft_slice *)malloc((size_t)nodes * sizeof *slice);
    failed |= !spare || !slice;
    for (int64_t walk = 0, used = 0; walk < walks && !failed; walk++, source += a.count) {
        const int64_t *option = options + FT_FIRST_WALK + walk * FT_WALK_OPTIONS;
        for (int64_t entry = 0; entry < a.count; entry++) source[entry] = (int32_t)entry;
        int64_t is_sorted = 1, scalar[FT_SCALARS] = {0};
        for (int64_t entry = 1; option[FT_SORTS] && is_sorted && entry < a.count; entry++) {
            int64_t depth = 0;
            while (depth + 1 < a.modes && a.at[option[depth]][entry - 1] == a.at[option[depth]][entry]) depth++;
            is_sorted = a.at[option[depth]][entry - 1] <= a.at[option[depth]][entry];
        }
        for (int64_t depth = a.modes; !is_sorted && depth--;) failed |= !ft_sort_by(&a, option[depth], source, spare);
        if (failed) break;
        int64_t slices = ft_slices(&a, option, source, spare, slice);
        next = ft_put_walk(&a, option, source, slice, slices, spare, index, next, scalar);
        if (option[FT_SHORT]) used = ft_put_short(&a, option, source, short_index, used, scalar);
        scalar[FT_PARTS_AT] = next - index;
        next = ft_put_parts(&a, option, source, slice, slices, option[FT_CHUNKS] ? parts * option[FT_CHUNKS] : 1, next);
        for (int n = 0; n < FT_SCALARS; n++) ft_put_scalar(packed, names[walk][n], scalar[n], &failed);
    }
    if (!failed && options[FT_OFFSET_BITS] == 32 && (next - index > FT_NARROW || walks * a.count > FT_NARROW))
        refusal = "the sparse operand is too large for 32-bit offsets";
    void *kept = failed || refusal ? NULL : ft_allocate(packed, "index", 4 * (next - index), &failed);
    if (kept) memcpy(kept, index, 4 * (size_t)(next - index)), ft_renew(packed, values);
    else ft_release(packed);
    free(spare), free(slice);
    return failed ? "out of memory" : refusal;
}

/* The same for a valid matrix. */
FT_HELPER const char *ft_pack_matrix(const int64_t *options, int64_t outputs, ft_matrix a, const ft_real *values, ft_packed *packed) {
    int32_t *rows = (int32_t *)malloc(((size_t)a.ptr[a.rows] + 1) * sizeof *rows);
    if (!rows) return "out of memory";
    for (int64_t row = 0; row < a.rows; row++)
        for (int32_t entry = a.ptr[row]; entry < a.ptr[row + 1]; entry++) rows[entry] = (int32_t)row;
    ft_tensor tensor = {2, {a.rows, a.cols, 0}, a.ptr[a.rows], {rows, a.idx, NULL}};
    const char *refusal = ft_pack_tensor(options, outputs, tensor, values, packed);
    free(rows);
    return refusal;
}
