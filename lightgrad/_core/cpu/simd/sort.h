#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

enum { LG_EXTREME_BAND = 256 }; /* columns that are searched side by side */

/* x is row-major (matrices, length, columns), and out (matrices, columns). An item is a band of a matrix. */
typedef struct {
    const void *x;
    int64_t *out;
    int64_t length, columns, bands;
    int largest;
} lg_extremes;

typedef struct {
    lg_range_loop first_extremes[LG_DTYPE_COUNT];
} lg_sort_table;

LG_DECLARE_TABLES(lg_sort_table, lg_sort)
