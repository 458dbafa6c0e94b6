#include "index.h"

#include "rows.h"
#include "widening.h"

enum { SHORT_SLICE = 512 }; /* bytes; after these the processor prefetches, and memcpy is worth a call */

INLINE char *element_at(const lg_plane *plane, int64_t row, int64_t column) {
    return plane->data + row * plane->row_stride + column * plane->stride;
}

INLINE int64_t offset_at(const lg_picks *picks, int64_t row, int64_t column) {
    return *(const int64_t *)element_at(&picks->offsets, row, column);
}

INLINE void prefetch_slice(uintptr_t slice, int64_t size) {
    for (int64_t done = 0; done < size && done < SHORT_SLICE; done += LG_CACHE_LINE)
        __builtin_prefetch((const void *)(slice + done));
}

INLINE void copy_slice(char *target, const char *source, int64_t size) {
    if (size > SHORT_SLICE)
        memcpy(target, source, size);
    else
        for (int64_t done = 0; done < size; done += VECTOR_BYTES)
            vstore_upto(target + done, vload_upto(source + done, size - done), size - done);
}

typedef enum { TAKE, PUT, ADD_INTEGERS, ADD_BOOLS } movement;

/* `size` is the unit as a constant, or 0 for a slice. */
INLINE void move(char *place, char *picked, int64_t unit, int size, movement how) {
    char *target = how == TAKE ? picked : place, *source = how == TAKE ? place : picked;
    uint64_t before = 0, value = 0;
    if (size == 0) {
        copy_slice(target, source, unit);
        return;
    }
    memcpy(&value, source, size); /* every supported processor is little-endian */
    if (how == ADD_INTEGERS || how == ADD_BOOLS) memcpy(&before, target, size);
    value = how == ADD_BOOLS ? before || value : before + value;
    memcpy(target, &value, size);
}

INLINE void move_all(const lg_picks picks, int size, movement how) {
    for (int64_t row = 0; row < picks.rows; row++) {
        for (int64_t column = 0; column < picks.columns; column++) {
            char *table = element_at(&picks.table, row, column);
            char *picked = element_at(&picks.picked, row, column);
            const int64_t offset = offset_at(&picks, row, column);
            if (size == 0 && how == TAKE && column + LG_LOOKAHEAD < picks.columns) {
                const int64_t later = offset_at(&picks, row, column + LG_LOOKAHEAD);
                prefetch_slice((uintptr_t)table + later * picks.step, picks.unit);
            }
            if (LIKELY(how == TAKE ? offset >= 0 : (uint64_t)(offset - picks.first) < (uint64_t)picks.count))
                move(table + offset * picks.step, picked, picks.unit, size, how);
            else if (how == TAKE)
                memset(picked, 0, size ? size : picks.unit);
        }
    }
}

INLINE void move_by_unit(const lg_picks *picks, movement how) {
    switch (picks->unit) {
    case 1: move_all(*picks, 1, how); break;
    case 2: move_all(*picks, 2, how); break;
    case 4: move_all(*picks, 4, how); break;
    case 8: move_all(*picks, 8, how); break;
    default:
        if (how != ADD_INTEGERS) move_all(*picks, 0, how);
    }
}

static void take(const lg_picks *picks) { move_by_unit(picks, TAKE); }
static void put(const lg_picks *picks) { move_by_unit(picks, PUT); }
static void add_integers(const lg_picks *picks) { move_by_unit(picks, ADD_INTEGERS); }
static void add_bools(const lg_picks *picks) { move_all(*picks, 1, ADD_BOOLS); }

/* The lanes of a vector of reals, in float64. A vector of doubles needs the low half alone. */
typedef struct {
    vf64 low, high;
} vtotal;

typedef double vf64_twice __attribute__((vector_size(2 * VECTOR_BYTES)));
typedef union {
    vf64_twice whole;
    vtotal halves;
} vtotal_lanes;

INLINE vtotal widened_32(vf32 v) { return (vtotal_lanes){__builtin_convertvector(v, vf64_twice)}.halves; }
INLINE vtotal widened_64(vf64 v) { return (vtotal){v, v}; }
INLINE vf32 rounded_32(vtotal v) { return __builtin_convertvector((vtotal_lanes){.halves = v}.whole, vf32); }
INLINE vf64 rounded_64(vtotal v) { return v.low; }

#define LG_TEMPLATE "index_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

const lg_index_table LG_TABLE(lg_index) = {
    take, put, add_integers, add_bools, EACH_FLOATING(add_groups), EACH_FLOATING(add_band),
};
