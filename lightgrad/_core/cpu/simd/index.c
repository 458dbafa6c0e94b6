#include "index.h"

#include "rows.h"

#define LG_TEMPLATE "index_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

const lg_embedding_table LG_TABLE(lg_embedding) = {
    .add_rows = EACH_FLOATING(add_rows),
};
