#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

/* The items are pieces of this many elements. */
enum { LG_RECTIFY_PIECE = 4096 };

enum { LG_CLAMPED, LG_LEAKY, LG_HARDSIGMOID, LG_HARDSWISH, LG_HARDSWISH_SLOPE }; /* table.pxd's Curve */

typedef struct {
    void *out;
    const void *x;
    uint16_t *passed; /* a bit for each element; forward, it may be NULL */
    int64_t size;
    int curve;
    double lowest, highest, slope;
} lg_rectify_arguments;

typedef struct {
    lg_range_loop forward[LG_DTYPE_COUNT], backward[LG_DTYPE_COUNT];
} lg_rectify_table;

LG_DECLARE_TABLES(lg_rectify_table, lg_rectify)
