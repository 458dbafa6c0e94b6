#include "norm_channels.h"

#include "rows.h"

#define LG_TEMPLATE "norm_channels_body.h"
#include "template.h"

const lg_norm_channels_table LG_TABLE(lg_norm_channels) = {
    .total = {[LG_FLOAT32] = total_f32, [LG_FLOAT64] = total_f64},
    .combine = {[LG_FLOAT32] = combine_f32, [LG_FLOAT64] = combine_f64},
};
