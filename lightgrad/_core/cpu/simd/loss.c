#include "loss.h"

#include "rows.h"

enum { IGNORED = -1 };

/* The targets have been checked, but another thread may have changed them since: read once, check again. */
INLINE int64_t class_of_row(const lg_labelled_logits *problem, int64_t row) {
    int64_t target = ((const volatile int64_t *)problem->target)[row];
    return target != problem->ignore_index && target >= 0 && target < problem->classes ? target : IGNORED;
}

#define LG_TEMPLATE "logsumexp_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

#define LG_TEMPLATE "loss_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

const lg_loss_table LG_TABLE(lg_loss) = {
    .forward = EACH_FLOATING(cross_entropy),
    .backward = EACH_FLOATING(cross_entropy_backward),
};
