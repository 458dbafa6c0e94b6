#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

typedef struct {
    lg_plane logits;
    const int64_t *target;
    void *stats; /* wide (rows, 2) */
    int64_t classes, ignore_index;
} lg_labelled_logits;

typedef struct {
    void *losses; /* wide (rows,) */
    lg_labelled_logits problem;
} lg_cross_entropy_arguments;

typedef struct {
    lg_plane grad_logits, grad_loss;
    double divisor;
    lg_labelled_logits problem;
} lg_cross_entropy_backward_arguments;

typedef struct {
    lg_range_loop forward[LG_DTYPE_COUNT], backward[LG_DTYPE_COUNT];
} lg_loss_table;

LG_DECLARE_TABLES(lg_loss_table, lg_loss)
