#include "conv.h"

#include <stdbool.h>

#include "rows.h"

/* A tile's sums fill up to three quarters of the registers. Each of its rows needs a pointer as well. */
#if VECTOR_BYTES == 64 || defined(__aarch64__)
enum { TILE_ROWS = 8, TILE_VECTORS = 3 };
#else
enum { TILE_ROWS = 6, TILE_VECTORS = 2 };
#endif

enum {
    THIN_ROWS = 8,     /* of a tile of one vector: enough to hide the latency of a multiply-add */
    LANEWISE_ROWS = 9, /* so that the taps of a 3 x 3 window are one tile */
    MOST_ROWS = 16,    /* of a tile whose rows are consecutive, and so need one pointer */
    RUN = 8,           /* consecutive steps, for which a tile's pointers move once */
    PANEL_DEPTH = 128, /* so that a panel of b stays in the first-level cache */
    STRETCH = 16,      /* a tile goes through its depth in stretches this long, */
    STRETCH_LINES = 4, /* and in each prefetches this much of what is upcoming */
};

enum {
    FOLDS_BROADCASTS = VECTOR_BYTES == 64, /* into multiply-adds, which makes runs worth loops of their own */
    HAS_MASKS = VECTOR_BYTES == 64,        /* which make part of a vector as quick to move as the whole */
};

/* What a tile knows of its left operand. */
typedef enum { ELEMENTS, RUNS_OF_STEPS, RUNS_OF_ROWS, VECTORS } Operand;

/* Hides how a pointer came about. GCC would otherwise work out every address ahead, and spill them. */
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

#define NOINLINE static __attribute__((noinline))
#define ROLLED _Pragma("GCC unroll 1")

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/* Takes the next few lines off the first list that has any. It may overshoot the end of a run. */
INLINE void prefetch_some(lg_conv_runs *lists) {
    lg_conv_runs *list = lists[0].runs > 0 ? lists : lists + 1;
    if (list->runs <= 0) return;
    UNROLLED for (int line = 0; line < STRETCH_LINES; line++)
        __builtin_prefetch(list->run + list->offset + line * LG_CACHE_LINE, 0, 2);
    list->offset += STRETCH_LINES * LG_CACHE_LINE;
    if (list->offset < list->run_size) return;
    list->run += list->stride;
    list->offset = 0;
    list->runs--;
}

#define LG_TEMPLATE "conv_staging_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

#define LG_TEMPLATE "conv_products_body.h"
#include "template.h"

#include "conv_winograd.h"

const lg_conv_table LG_TABLE(lg_conv) = {
    .stage = EACH_FLOATING(stage),
    .unstage = EACH_FLOATING(unstage),
    .arithmetic = {[LG_FLOAT32] = &arithmetic_f32, [LG_FLOAT64] = &arithmetic_f64},
    .winograd = {winograd_input, winograd_weight, winograd_output, winograd_output_gradient,
                 winograd_weight_gradient},
};
