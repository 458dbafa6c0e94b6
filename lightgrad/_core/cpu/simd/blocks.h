/* The micro-kernels of matrix products. "Wide" is float64 for float64 data, and float32 otherwise. */
#ifndef LG_BLOCKS_H
#define LG_BLOCKS_H

#include "kernels/array.h"
#include "cpu/simd/dispatch.h"

enum {
    LG_STRIP_ROWS = 6,
    LG_DOT_ROWS = 16,
    LG_SPARSE_MOST_DEPTH = 512,
    LG_SPARSE_ROOM_BYTES = 1280 << 10,
};

typedef struct {
    char *data;
    lg_dtype dtype;
    int64_t rows, columns;
    int64_t row_stride, column_stride; /* in elements, like all strides here */
} lg_matrix;

/* c = alpha * sums + beta * c + bias. c is not read if beta is 0. */
typedef struct {
    double alpha, beta;
    const char *bias; /* NULL, or in c's type */
    int64_t bias_row_stride, bias_column_stride;
} lg_update;

/* Equally spaced runs of memory, in bytes, that are yet to be prefetched from `offset` in the first on. */
typedef struct {
    const char *run;
    int64_t runs, run_size, stride, offset;
} lg_runs;

/* What the next products will read. A product prefetches a little of it at a time, behind its arithmetic. */
typedef struct {
    lg_runs left, right;
} lg_upcoming;

/* Updates c with the sums a @ b. c and a are wide; c's columns are consecutive, and so is the bias, which is
 * the same for every row. */
typedef struct {
    lg_matrix c;
    lg_update update;
    int64_t depth;
    const char *a;
    int64_t a_row_stride, a_depth_stride;
    const char *b;
    int64_t b_depth_stride;
    int64_t b_stride; /* from panel to panel for `strip`, and from column to column for `dots` */
    lg_upcoming *upcoming; /* may be NULL */
    int64_t a_ahead;       /* unless 0, a is column-major, and is prefetched this many bytes further down */
} lg_product;

/* Multiplies one wide row by b, whose columns are consecutive. `sums` has room for whole wide vectors. */
typedef void (*lg_row_kernel)(char *sums, const lg_matrix *a, const lg_matrix *b);

/* If enough of a is zero, updates c's leading columns with a @ b, and returns how many. All are wide, a is
 * consecutive along one axis and at most LG_SPARSE_MOST_DEPTH deep, alpha is 1, and c and the bias are as in
 * lg_product. `fetching` is the wait for memory that this would add, as a share of the usual time. `room` has
 * LG_SPARSE_ROOM_BYTES, and starts a cache line. */
typedef int64_t (*lg_sparse_kernel)(const lg_matrix *c, const lg_matrix *a, const lg_matrix *b,
                                    const lg_update *update, double fetching, char *room);

/* The kernels for one element type: that of b, of the source or of c. */
typedef struct {
    int64_t lanes;         /* wide elements in a vector */
    int64_t panel_columns; /* a multiple of `lanes` */

    /* strip[n - 1] multiplies n rows. Within a panel b's columns are consecutive, and can be read up to the
     * next multiple of `lanes`. */
    void (*strip[LG_STRIP_ROWS])(const lg_product *product);

    /* Multiplies up to LG_DOT_ROWS rows, where a and b are both consecutive along the depth. */
    void (*dots)(const lg_product *product);

    lg_row_kernel short_row, long_row; /* for a few vectors of columns, and for many */

    /* Widens `source` into consecutive row-major panels of `width` columns, a multiple of `lanes`, and fills
     * up the last vector of each row with zeros. */
    void (*pack)(char *panels, int64_t width, const lg_matrix *source);

    /* Widens `source`, whose rows are consecutive, into column-major strips of LG_STRIP_ROWS rows. */
    void (*pack_strips)(char *strips, const lg_matrix *source);

    /* Updates c, of any strides, with wide sums whose columns are consecutive. */
    void (*update)(const lg_matrix *c, const char *sums, int64_t sums_stride, const lg_update *update);
} lg_block_kernels;

typedef struct {
    const lg_block_kernels *of[LG_DTYPE_COUNT]; /* floating types only */
    lg_sparse_kernel sparse[LG_DTYPE_COUNT];    /* may be NULL */
} lg_blocks_table;

LG_DECLARE_TABLES(lg_blocks_table, lg_blocks)

#endif
