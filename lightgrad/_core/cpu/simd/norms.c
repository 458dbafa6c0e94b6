#include "norms.h"

#include "rows.h"

#define LG_TEMPLATE "norms_body.h"
#define LG_TEMPLATE_BFLOAT16
#include "template.h"

const lg_norms_table LG_TABLE(lg_norms) = {
    .forward = EACH_FLOATING(rms_norm),
    .backward = EACH_FLOATING(rms_norm_backward),
};
