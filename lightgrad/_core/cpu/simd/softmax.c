#include "softmax.h"

#include "rows.h"

#define LG_TEMPLATE "logsumexp_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

#define LG_TEMPLATE "softmax_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

/* Adds a stretch's sums to those of the earlier ones, if there are any, and leaves the totals in both. */
#define CARRY(name, real)                                                                                 \
    static __attribute__((noinline)) void name(double *earlier, real *sums, int64_t count, int has_any) { \
        for (int64_t i = 0; i < count; i++) sums[i] = earlier[i] = sums[i] + (has_any ? earlier[i] : 0);  \
    }
CARRY(carry_f32, float)
CARRY(carry_f64, double)

#define LG_TEMPLATE "softmax_columns_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

const lg_softmax_table LG_TABLE(lg_softmax) = {
    .forward = EACH_FLOATING(softmax),
    .backward = EACH_FLOATING(softmax_backward),
    .columns_forward = EACH_FLOATING(column_softmax),
    .columns_backward = EACH_FLOATING(column_softmax_backward),
};
