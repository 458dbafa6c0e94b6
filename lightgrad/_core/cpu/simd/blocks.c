#include "blocks.h"

#include <stdbool.h>
#include <stdlib.h>

#include "extensions.h"
#include "rows.h"

/* A tile's sums fill three quarters of the registers, which leaves room for its operands. */
#if VECTOR_BYTES == 64 || defined(__aarch64__)
enum { PANEL_VECTORS = 4, DOT_TILE_ROWS = 4 };
#else
enum { PANEL_VECTORS = 2, DOT_TILE_ROWS = 3 };
#endif

enum {
    DOT_TILE_COLUMNS = 4,
    DOT_BATCH_COLUMNS = 256, /* the most columns of sums that gather before they go to c */
    DOT_BATCH_BYTES = 8192,  /* and the stack that they may take */
    THIN_DOT_ROWS = 2,       /* a tile of so few rows waits for memory, */
    DOT_AHEAD = 1024,        /* and asks for b this many bytes ahead, */
    STREAM_AHEAD = 2048,     /* or this far past the next tile's start, if b is one stream */
    CHAINS = 4,              /* independent sums, which hide the latency of a multiply-add */
    CHAIN_STEPS = 128,
    LONG_ROW_RUNS = 8,       /* rows of b that one long row reads side by side */
    PACK_RUNS = 8,           /* how many runs of memory are read side by side while packing */
    PREFETCH_RUNS = 16,      /* and how many runs ahead it asks for them */
    PREFETCH_C_DEPTH = 64,   /* a shallower tile is over before its part of c could arrive */
    STRETCH = 32,            /* a whole tile goes through its depth in stretches this long, */
    STRETCH_LINES = 4,       /* and in each prefetches this much of what is upcoming */
};

#ifdef __clang__
#define NOINLINE static __attribute__((noinline))
#else
#define NOINLINE static __attribute__((noinline, noclone))
#endif

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/* Takes the next few lines off the list, the left operand's first. It may overshoot the end of a run. */
INLINE void prefetch_some(lg_upcoming *upcoming) {
    lg_runs *list = upcoming->left.runs > 0 ? &upcoming->left : &upcoming->right;
    if (list->runs <= 0) return;
    UNROLLED for (int line = 0; line < STRETCH_LINES; line++)
        __builtin_prefetch(list->run + list->offset + line * LG_CACHE_LINE, 0, 2);
    list->offset += STRETCH_LINES * LG_CACHE_LINE;
    if (list->offset < list->run_size) return;
    list->run += list->stride;
    list->offset = 0;
    list->runs--;
}

#define LG_TEMPLATE "packing_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

#define update_wide(...) BY_SCALAR(update, (real)0)(__VA_ARGS__)

#define LG_TEMPLATE "one_row_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

#define LG_TEMPLATE "products_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

/* Each multiply-add there loads a vector. That repays with AVX2; other vectors have not been timed. */
#if defined(X86) && VECTOR_BYTES == 32
enum {
    SPARSE_VECTORS = 8, /* of sums for one row, which hide the latency of a multiply-add */
    SPARSE_DEPTH = 64,  /* of a stretch: a word's bits, and b's panel then fits the first-level cache */
    SPARSE_ROWS = 256,  /* that share one packing of a panel */
    SPARSE_SHORTEST = 16,
    SPARSE_FEWEST = 1024,    /* elements of a */
    SPARSE_FAR_BYTES = 1024, /* columns of a further apart may crowd a few cache sets, so they are copied */
    SPARSE_PADDED_ROWS = SPARSE_ROWS + 16,
};

#define vlane_bits(mask) \
    (uint64_t)(sizeof((mask)[0]) == 4 ? X86(movemask_ps)((vf32)(mask)) : X86(movemask_pd)((vf64)(mask)))

INLINE lg_matrix transposed(lg_matrix m) {
    return (lg_matrix){m.data, m.dtype, m.columns, m.rows, m.column_stride, m.row_stride};
}

#define LG_TEMPLATE "sparse_body.h"
#include "template.h"
#define SPARSE_KERNELS [LG_FLOAT32] = sparse_f32, [LG_FLOAT64] = sparse_f64
#else
#define SPARSE_KERNELS 0
#endif

const lg_blocks_table LG_TABLE(lg_blocks) = {
    .of = EACH_FLOATING(&kernels),
    .sparse = {SPARSE_KERNELS},
};
