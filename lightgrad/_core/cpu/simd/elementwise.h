#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

/* The usual small case at the least cost: `count` consecutive elements each, or one for `b` if `b_varies`
 * is 0. */
typedef void (*lg_run_loop)(void *out, const void *a, const void *b, int64_t count, int b_varies);

/* Inputs and output have the type of the index, except that comparisons write bools and `where` reads its
 * condition first. Arithmetic exists for uint8, int32, int64, float32 and float64; other entries are NULL. */
typedef struct {
    lg_loop unary[LG_DTYPE_COUNT][LG_UNARY_COUNT];
    lg_loop binary[LG_DTYPE_COUNT][LG_BINARY_COUNT];
    lg_run_loop arithmetic[LG_DTYPE_COUNT][LG_DIV + 1]; /* floating point only */
    lg_loop ternary[LG_DTYPE_COUNT][LG_TERNARY_COUNT];  /* likewise */
    lg_loop where[LG_DTYPE_COUNT];
} lg_elementwise_table;

LG_DECLARE_TABLES(lg_elementwise_table, lg_elementwise)
