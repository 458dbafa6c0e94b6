#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

/* Backward takes rows in groups of this many, and sums each group's share of the parameters' gradients. */
enum { LG_NORM_GROUP = 16 };

typedef struct {
    lg_plane out, x_copy, x;   /* x_copy may have NULL data */
    const void *weight, *bias; /* or NULL */
    void *inv_rms, *means;     /* `means` is NULL unless the rows are centred */
    int64_t columns;
    double eps;
} lg_rms_norm_arguments;

typedef struct {
    lg_plane grad_x, weight_sums, bias_sums; /* any may have NULL data; the sums are wide */
    lg_plane grad_out, x;
    const void *weight, *inv_rms, *means;
    int64_t rows, columns;
} lg_rms_norm_backward_arguments;

typedef struct {
    lg_range_loop forward[LG_DTYPE_COUNT], backward[LG_DTYPE_COUNT];
} lg_norm_table;

LG_DECLARE_TABLES(lg_norm_table, lg_norm)
