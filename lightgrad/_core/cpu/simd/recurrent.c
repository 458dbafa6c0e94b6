#include "recurrent.h"

#include "vector_math.h"

/* Part `gate` of the row's vector at column `i`, where `n` columns are left. */
#define PLACE(plane, gate) ((real *)lg_row(&a.plane, row) + (gate) * a.units + i)
#define GET(plane, gate) vload_partial(PLACE(plane, gate), n)
#define PUT(plane, gate, v) vstore_partial(PLACE(plane, gate), v, n)

/* The same for what is not in cache yet. Its runs are too short for the processor to see them coming. */
#define FETCH_NEXT_ROW(plane, gate) \
    __builtin_prefetch((const void *)((uintptr_t)PLACE(plane, gate) + a.plane.row_stride))
#define GET_COLD(plane, gate) (FETCH_NEXT_ROW(plane, gate), GET(plane, gate))
#define PUT_COLD(plane, gate, v) (FETCH_NEXT_ROW(plane, gate), PUT(plane, gate, v))

/* Unlike FOR_VECTORS, this does not repeat its long body for the last vector. */
#define FOR_UNITS                              \
    for (int64_t row = 0; row < a.rows; row++) \
        for (int64_t i = 0, n = a.columns; n > 0; i += LANES, n -= LANES)

#define LG_TEMPLATE "recurrent_body.h"
#include "template.h"

#define EACH_WIDE(name) {[LG_FLOAT32] = name##_f32, [LG_FLOAT64] = name##_f64}

const lg_recurrent_table LG_TABLE(lg_recurrent) = {
    .lstm = EACH_WIDE(lstm),
    .lstm_backward = EACH_WIDE(lstm_backward),
    .gru = EACH_WIDE(gru),
    .gru_backward = EACH_WIDE(gru_backward),
};
