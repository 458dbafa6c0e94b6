#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

/* Items are pieces of rows, of at most this many columns, so that threads can share a single long row. */
enum { LG_SWIGLU_PIECE = 4096 };

typedef struct {
    lg_plane gate, up;
    lg_plane out; /* backward reads its gradient here */
    lg_plane grad_gate, grad_up;
    int64_t columns, pieces_per_row;
} lg_swiglu_arguments;

typedef struct {
    lg_range_loop forward[LG_DTYPE_COUNT], backward[LG_DTYPE_COUNT];
} lg_swiglu_table;

LG_DECLARE_TABLES(lg_swiglu_table, lg_swiglu)
