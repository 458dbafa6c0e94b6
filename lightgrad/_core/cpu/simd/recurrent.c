#include "recurrent.h"

#include "rows.h"

/* Part `gate` of the row's vector at column `i`, of length `n`. */
#define GET(plane, gate) vload_partial((const real *)lg_row(&a.plane, row) + (gate) * a.units + i, n)
#define PUT(plane, gate, v) vstore_partial((real *)lg_row(&a.plane, row) + (gate) * a.units + i, v, n)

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
