#include "attention_blocks.h"

#include "rows.h"

/* Above this, the rounding of maximum + log(total) would show in the probabilities. A row whose keys are
 * all masked by adding a huge negative number is the usual case. */
enum { LARGEST_EXACT_LSE = 128 };

typedef uint8_t bytes_for_f32 __attribute__((vector_size(LANES_F32)));
typedef uint8_t bytes_for_f64 __attribute__((vector_size(LANES_F64)));

#define LG_TEMPLATE "attention_scores_body.h"
#include "template.h"

#define WIDE(name) BY_SCALAR(name, (real)0)

#define LG_TEMPLATE "attention_outputs_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

const lg_attention_table LG_TABLE(lg_attention) = {
    .of = EACH_FLOATING(&kernels),
};
