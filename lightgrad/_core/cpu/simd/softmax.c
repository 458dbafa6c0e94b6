#include "softmax.h"

#include "rows.h"

#define LG_TEMPLATE "logsumexp_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

#define LG_TEMPLATE "softmax_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

#define LG_TEMPLATE "softmax_columns_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

const lg_softmax_table LG_TABLE(lg_softmax) = {
    .forward = EACH_FLOATING(softmax),
    .backward = EACH_FLOATING(softmax_backward),
    .columns_forward = EACH_FLOATING(column_softmax),
    .columns_backward = EACH_FLOATING(column_softmax_backward),
};
