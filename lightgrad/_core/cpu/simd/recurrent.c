#include "recurrent.h"

#include "rows.h"

/* Part `gate` of the row's vector at column `i`, of length `n`. */
#define PLACE(plane, gate) ((real *)lg_row(&a.plane, row) + (gate) * a.units + i)
#define GET(plane, gate) vload_partial(PLACE(plane, gate), n)
#define PUT(plane, gate, v) vstore_partial(PLACE(plane, gate), v, n)

/* The same for what is not in cache yet. Its runs are too short for the processor to see them coming. */
#define FETCH_NEXT_ROW(plane, gate) \
    __builtin_prefetch((const void *)((uintptr_t)PLACE(plane, gate) + a.plane.row_stride))
#define GET_COLD(plane, gate) (FETCH_NEXT_ROW(plane, gate), GET(plane, gate))
#define PUT_COLD(plane, gate, v) (FETCH_NEXT_ROW(plane, gate), PUT(plane, gate, v))

#define FOR_UNITS(...)                      \
    const lg_cell_arguments a = *arguments; \
    for (int64_t row = 0; row < a.rows; row++) FOR_VECTORS(i, n, 0, a.columns, __VA_ARGS__)

#define LG_TEMPLATE "recurrent_body.h"
#include "template.h"

#define EACH_WIDE(name) {[LG_FLOAT32] = name##_f32, [LG_FLOAT64] = name##_f64}

const lg_recurrent_table LG_TABLE(lg_recurrent) = {
    .lstm = EACH_WIDE(lstm),
    .lstm_backward = EACH_WIDE(lstm_backward),
    .gru = EACH_WIDE(gru),
    .gru_backward = EACH_WIDE(gru_backward),
};
