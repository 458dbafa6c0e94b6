#include "loss.h"

#include "rows.h"

enum { IGNORED = -1, FEW_CLASSES = 16 };

/* The targets have been checked, but another thread may have changed them since: read once, check again. */
INLINE int64_t checked_class(const volatile int64_t *place, int64_t classes, int64_t ignore_index) {
    int64_t target = *place;
    return target != ignore_index && target >= 0 && target < classes ? target : IGNORED;
}

INLINE int64_t class_of_row(const lg_labelled_logits *problem, int64_t row) {
    return checked_class(problem->target + row, problem->classes, problem->ignore_index);
}

INLINE int64_t tile_end(int64_t tile, int64_t count) {
    return count - tile * LG_LOSS_TILE > LG_LOSS_TILE ? (tile + 1) * LG_LOSS_TILE : count;
}

#define LG_TEMPLATE "logsumexp_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

#define LG_TEMPLATE "loss_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

#define LG_TEMPLATE "loss_nll_body.h"
#include "template.h"

#define LG_TEMPLATE "loss_elementwise_body.h"
#include "template.h"

#define EACH_WIDE(name) {[LG_FLOAT32] = name##_f32, [LG_FLOAT64] = name##_f64}

const lg_loss_table LG_TABLE(lg_loss) = {
    .forward = EACH_FLOATING(cross_entropy),
    .backward = EACH_FLOATING(cross_entropy_backward),
    .nll = EACH_WIDE(nll),
    .nll_backward = EACH_WIDE(nll_backward),
    .elementwise = EACH_WIDE(losses),
    .elementwise_backward = EACH_WIDE(gradients),
};
