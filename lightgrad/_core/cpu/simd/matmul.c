#include "matmul.h"

#ifdef LG_EXTENSIONS
#include <stdbool.h>

#include "vector.h"

enum {
    SQUARE = LG_SQUARE,
    HALF = SQUARE / 2, /* the side of a tile of sums, and the lanes of a vector */
    TILE_BYTES = HALF * VECTOR_BYTES,
    TERM_BYTES = 2 * TILE_BYTES, /* one term of a square */
    BFLOAT16_STRETCH = 4,        /* squares between two turns at the chores, if each is a single product */
    UPCOMING_LINES = 12,         /* of a or b, that a turn prefetches */
};

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t squares_in(int64_t count) { return (count + SQUARE - 1) / SQUARE; }
INLINE int64_t size_of(const lg_matrix *m) { return m->dtype == LG_FLOAT32 ? 4 : 2; }

INLINE lg_matrix part_of(const lg_matrix *m, int64_t row, int64_t rows, int64_t column, int64_t columns) {
    char *data = m->data + (row * m->row_stride + column * m->column_stride) * size_of(m);
    return (lg_matrix){data, m->dtype, smaller(rows, m->rows - row), smaller(columns, m->columns - column),
                       m->row_stride, m->column_stride};
}

#include "pair_dots.h"
#include "split_operands.h"
#include "split_ranges.h"
#include "split_products.h"

#define KERNELS split_right, multiply
#else
#define KERNELS 0
#endif

const lg_split_kernels LG_TABLE(lg_split) = {KERNELS};
