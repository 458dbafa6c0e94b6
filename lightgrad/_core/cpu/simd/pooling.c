#include "pooling.h"

#include "rows.h"

/* A row of a plane of the output, and the windows that it reads along the depth and the height. */
typedef struct {
    int64_t plane, out; /* where the input's plane and the output's row start */
    lg_window slab, row;
} Line;

/* Where in its plane a row of a line's windows starts. */
INLINE int64_t offset_of(const lg_pooling_arguments *a, const Line *line, int64_t slab, int64_t row) {
    const int64_t z = line->slab.first + slab * a->depth.dilation;
    return (z * a->height.inputs + line->row.first + row * a->height.dilation) * a->width.inputs;
}

INLINE int64_t first_offset(const lg_pooling_arguments *a, const Line *line) {
    return offset_of(a, line, 0, 0);
}

INLINE int64_t last_offset(const lg_pooling_arguments *a, const Line *line) {
    return offset_of(a, line, line->slab.count - 1, line->row.count - 1);
}

#define FOR_INPUT_ROWS(offset, a, line)                                                         \
    for (int64_t slab_ = 0; slab_ < (line)->slab.count; slab_++)                                \
        for (int64_t row_ = 0, offset = offset_of(a, line, slab_, 0); row_ < (line)->row.count; \
             row_++, offset += (a)->height.dilation * (a)->width.inputs)

INLINE void store_index(const lg_pooling_arguments *a, int64_t place, int64_t index) {
    if (a->index_size == 4)
        ((int32_t *)a->indices)[place] = (int32_t)index;
    else
        ((int64_t *)a->indices)[place] = index;
}

#define LG_TEMPLATE "pooling_body.h"
#include "template.h"

#define LOOPS(s, lanes) {lanes, sizeof(Strip_##s), prepare_##s, maxima_##s, means_##s, route_##s}

const lg_pooling_table LG_TABLE(lg_pooling) = {
    {[LG_FLOAT32] = LOOPS(f32, LANES_F32), [LG_FLOAT64] = LOOPS(f64, LANES_F64)},
};
