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

enum { LG_LOSS_TILE = 2048 }; /* elements or targets that are summed together */

typedef struct {
    const lg_array *x; /* (n, classes, inner): the input, or its gradient, which starts as zeros */
    const int64_t *target;
    const void *weight;
    int64_t ignore_index;
    void *each;        /* the losses or their gradients; NULL if they are reduced */
    double *sums;      /* forward: (tiles, 2), of the losses and of the weights */
    double grad;       /* backward: of every loss, without `each` */
} lg_nll_arguments;

typedef struct {
    const void *input, *target;
    int64_t count;
    double delta;
    void *out;         /* the gradient, or the losses unless they are reduced */
    double *sums;      /* forward: of each tile, and NaN if an operand is out of range */
    const void *grads; /* backward: of each loss, or NULL if all have `grad` */
    double grad;
} lg_elementwise_loss_arguments;

typedef struct {
    lg_range_loop forward[LG_DTYPE_COUNT], backward[LG_DTYPE_COUNT]; /* cross-entropy, over rows */
    /* Over tiles, and only for float32 and float64: */
    lg_range_loop nll[LG_DTYPE_COUNT], nll_backward[LG_DTYPE_COUNT];
    const lg_range_loop *elementwise[LG_DTYPE_COUNT], *elementwise_backward[LG_DTYPE_COUNT]; /* by op */
} lg_loss_table;

LG_DECLARE_TABLES(lg_loss_table, lg_loss)
