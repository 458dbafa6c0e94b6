#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

/* One tensor's update. The items are its elements. */
typedef struct {
    void *param;
    const void *grad;
    void *exp_avg, *exp_avg_sq;
    double grad_sign;      /* -1 to maximise */
    double grad_decay;     /* Adam's weight decay */
    double param_scale;    /* AdamW's: 1 - lr * weight_decay */
    double beta1, beta2, eps;
    double step_size;      /* lr / (1 - beta1^step) */
    double rms_correction; /* 1 / sqrt(1 - beta2^step) */
} lg_adam_arguments;

typedef struct {
    lg_range_loop adam[LG_DTYPE_COUNT];
} lg_optimizer_table;

LG_DECLARE_TABLES(lg_optimizer_table, lg_optimizer)
