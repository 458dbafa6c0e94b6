#include "rectify.h"

#include "rows.h"

enum { WORD = 16 }; /* bits */

#define LG_TEMPLATE "rectify_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

const lg_rectify_table LG_TABLE(lg_rectify) = {
    .forward = EACH_FLOATING(forward),
    .backward = EACH_FLOATING(backward),
};
