#include "linalg.h"

#include "vector.h"

enum { CHAINS = 4 }; /* independent sums, which hide the latency of a multiply-add */

#define AT(matrix, row, column) \
    ((real *)(matrix)->data)[(row) * (matrix)->row_stride + (column) * (matrix)->column_stride]

#define LG_TEMPLATE "linalg_body.h"
#include "template.h"

const lg_linalg_table LG_TABLE(lg_linalg) = {
    .of = {[LG_FLOAT32] = &kernels_f32, [LG_FLOAT64] = &kernels_f64},
};
