#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

enum { LG_SCAN_BAND = 256 }; /* columns that are accumulated side by side */

/* x is row-major (matrices, length, columns). An item is one band of one matrix. */
enum { LG_SCAN_RUNS = 4 }; /* that a float32 product takes side by side */

typedef struct {
    const void *x;
    void *out;
    int64_t length, columns, bands;
    int multiply;
    int running; /* else `out` gets the last row alone */
    double *grad_x; /* for the backward loop, which reads the gradient of `out` in its place */
} lg_scan;

typedef struct {
    lg_range_loop scan[LG_DTYPE_COUNT], product_backward[LG_DTYPE_COUNT];
} lg_scan_table;

LG_DECLARE_TABLES(lg_scan_table, lg_scan)
