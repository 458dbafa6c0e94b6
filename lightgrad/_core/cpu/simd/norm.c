#include "norm.h"

#include "rows.h"

#define LG_TEMPLATE "norm_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

const lg_norm_table LG_TABLE(lg_norm) = {
    .forward = EACH_FLOATING(rms_norm),
    .backward = EACH_FLOATING(rms_norm_backward),
};
