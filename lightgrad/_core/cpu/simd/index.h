#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

enum { LG_LOOKAHEAD = 8 }; /* slices lie anywhere, so they are asked for this many picks early */

/* A matrix of picks. The one at (row, column) pairs that element of `picked` with the element that lies
 * `offset * step` bytes after that element of `table`. */
typedef struct {
    lg_plane picked, table, offsets;
    int64_t rows, columns, step;
    int64_t unit;         /* the bytes that a pick moves: an element, or a slice of consecutive ones */
    int64_t first, count; /* only these offsets are written to */
} lg_picks;

typedef void (*lg_pick_loop)(const lg_picks *picks);

/* A slot for each place that is added to. Places that are few in a large table are found by their hash, so
 * that the work does not grow with the table. */
typedef struct {
    int64_t count;
    int64_t *keys; /* 2^n places, or -1 where a slot is free; NULL if a place's slot is its own number */
} lg_slots;

/* The slot that holds `key`, or the free one that should. */
static inline int64_t lg_find_slot(const lg_slots *slots, int64_t key) {
    int64_t slot = (int64_t)((uint64_t)key * 0x9E3779B97F4A7C15u >> (__builtin_clzll(slots->count) + 1));
    while (slots->keys[slot] != key && slots->keys[slot] >= 0) slot = (slot + 1) & (slots->count - 1);
    return slot;
}

/* The rows of `picked` that go to slot s are positions[starts[s]] to positions[starts[s + 1] - 1].
 * LG_LOOKAHEAD zeros follow the last position. */
typedef struct {
    lg_slots slots;
    int64_t *starts, *positions;
} lg_groups;

/* Adds whole rows, for the slots [start, stop). Each is `unit` bytes long, and `offsets` is not read. */
typedef void (*lg_group_adder)(const lg_picks *picks, const lg_groups *groups, int64_t start, int64_t stop);

/* Adds elements. The picks of a column share a column of the table. `totals` has room for each slot. */
typedef void (*lg_band_adder)(const lg_picks *picks, const lg_slots *slots, double *totals);

typedef struct {
    lg_pick_loop take, put, add_integers, add_bools;
    lg_group_adder add_groups[LG_DTYPE_COUNT];
    lg_band_adder add_band[LG_DTYPE_COUNT];
} lg_index_table;

LG_DECLARE_TABLES(lg_index_table, lg_index)
