#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

typedef struct {
    lg_plane out, x;
    int64_t columns;
    int log;
} lg_softmax_arguments;

typedef struct {
    lg_plane grad_x, grad_out, out;
    int64_t columns;
    int log;
} lg_softmax_backward_arguments;

enum { LG_SOFTMAX_BAND = 256 };

/* Row-major arrays (outer, rows, columns), normalised down the columns. An item is a band of `width` columns,
 * at most LG_SOFTMAX_BAND, of one matrix. */
typedef struct {
    void *result;
    const void *x;    /* backward: the forward output */
    const void *grad; /* backward only */
    int64_t rows, columns, width;
    int log;
} lg_column_softmax_arguments;

typedef struct {
    lg_range_loop forward[LG_DTYPE_COUNT], backward[LG_DTYPE_COUNT];
    lg_range_loop columns_forward[LG_DTYPE_COUNT], columns_backward[LG_DTYPE_COUNT];
} lg_softmax_table;

LG_DECLARE_TABLES(lg_softmax_table, lg_softmax)
