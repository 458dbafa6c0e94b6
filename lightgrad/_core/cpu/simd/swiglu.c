#include "swiglu.h"

#include "rows.h"

typedef struct {
    int64_t row, start, stop;
} Piece;

INLINE Piece piece_of(const lg_swiglu_arguments *a, int64_t item) {
    if (a->pieces_per_row == 1) return (Piece){item, 0, a->columns};
    int64_t start = item % a->pieces_per_row * LG_SWIGLU_PIECE, stop = start + LG_SWIGLU_PIECE;
    return (Piece){item / a->pieces_per_row, start, stop < a->columns ? stop : a->columns};
}

#define LG_TEMPLATE "swiglu_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

const lg_swiglu_table LG_TABLE(lg_swiglu) = {
    .forward = EACH_FLOATING(swiglu),
    .backward = EACH_FLOATING(swiglu_backward),
};
