#include "array.h"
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

typedef struct {
    lg_range_loop forward[LG_DTYPE_COUNT], backward[LG_DTYPE_COUNT];
} lg_softmax_table;

LG_DECLARE_TABLES(lg_softmax_table, lg_softmax)
