#include "optimizer.h"

#include "rows.h"

#define LG_TEMPLATE "optimizer_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

const lg_optimizer_table LG_TABLE(lg_optimizer) = {
    .adam = EACH_FLOATING(adam),
};
