#include "norm_channels.h"

#include "rows.h"

/* Into the second-level cache, since the first is full of this tile. */
INLINE void prefetch_next(const lg_norm_tile *tile, const void *p) {
    __builtin_prefetch((const void *)((uintptr_t)p + tile->ahead), 0, 2);
}

#define LG_TEMPLATE "norm_channels_body.h"
#include "template.h"

const lg_norm_channels_table LG_TABLE(lg_norm_channels) = {
    .total = {[LG_FLOAT32] = total_f32, [LG_FLOAT64] = total_f64},
    .combine = {[LG_FLOAT32] = combine_f32, [LG_FLOAT64] = combine_f64},
};
