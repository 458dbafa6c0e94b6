#include "rope.h"

#include "rows.h"

#define LG_TEMPLATE "rope_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

const lg_rope_table LG_TABLE(lg_rope) = {
    .halves = EACH_FLOATING(rotate_halves),
    .interleaved = EACH_FLOATING(rotate_interleaved),
};
