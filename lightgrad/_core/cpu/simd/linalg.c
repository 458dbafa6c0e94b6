#include "linalg.h"

#include "vector.h"

enum {
    CHAINS = 4, /* independent sums, which hide the latency of a multiply-add */
    GROUP = 8,  /* rows or columns that are read side by side */
    AHEAD = 512, /* bytes that each of them is prefetched by */
    ROWS_AHEAD = 12, /* processors do not foresee short runs that are far apart */
};

#define AT(matrix, row, column) \
    ((real *)(matrix)->data)[(row) * (matrix)->row_stride + (column) * (matrix)->column_stride]

#define LG_TEMPLATE "linalg_body.h"
#include "template.h"

const lg_linalg_table LG_TABLE(lg_linalg) = {
    .of = {[LG_FLOAT32] = &kernels_f32, [LG_FLOAT64] = &kernels_f64},
};
