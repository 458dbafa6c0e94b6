#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

/* The backward loop takes rows in groups of this many, and sums each group's share of the weight gradient. */
enum { LG_NORM_GROUP = 16 };

typedef struct {
    lg_plane out, x;
    const void *weight, *bias; /* or NULL */
    void *inv_rms, *means;     /* `means` is NULL unless the rows are centred */
    int64_t columns;
    double eps;
} lg_rms_norm_arguments;

typedef struct {
    lg_plane grad_x, group_sums; /* either may have NULL data; group_sums is wide */
    lg_plane grad_out, x;
    const void *weight, *inv_rms, *means;
    int64_t rows, columns;
} lg_rms_norm_backward_arguments;

typedef struct {
    lg_range_loop forward[LG_DTYPE_COUNT], backward[LG_DTYPE_COUNT];
} lg_norm_table;

LG_DECLARE_TABLES(lg_norm_table, lg_norm)
