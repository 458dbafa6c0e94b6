#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

typedef struct {
    lg_loop convert[LG_DTYPE_COUNT][LG_DTYPE_COUNT]; /* [to][from]; these take any strides */
} lg_convert_table;

LG_DECLARE_TABLES(lg_convert_table, lg_convert)
