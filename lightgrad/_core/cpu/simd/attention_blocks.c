#include "attention_blocks.h"

#include "vector_math.h"

/* Above this, the rounding of maximum + log(total) would show in the probabilities. A row whose keys are
 * all masked by adding a huge negative number is the usual case. */
enum { LARGEST_EXACT_LSE = 128 };

typedef uint8_t bytes_for_f32 __attribute__((vector_size(LANES_F32)));
typedef uint8_t bytes_for_f64 __attribute__((vector_size(LANES_F64)));

#define LG_TEMPLATE "attention_scores_body.h"
#include "template.h"

#define WIDE(name) BY_SCALAR(name, (real)0)

#define LG_TEMPLATE "attention_outputs_body.h"
#define LG_TEMPLATE_BFLOAT16
#include "template.h"

const lg_attention_table LG_TABLE(lg_attention) = {
    .of = {[LG_BFLOAT16] = &kernels_bf16, [LG_FLOAT32] = &kernels_f32, [LG_FLOAT64] = &kernels_f64},
};
