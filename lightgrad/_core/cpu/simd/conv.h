/* The inner loops of convolutions. They work on staged pixels: rows of a wide type whose vectors have a
 * channel in each lane. Offsets, strides and pitches are in elements. */
#ifndef LG_CONV_H
#define LG_CONV_H

#include "kernels/array.h"
#include "cpu/simd/dispatch.h"

enum { LG_CONV_MAX_LANES = 16 };

/* Up to a vector of consecutive elements of one channel, and the staged row of each. */
typedef struct {
    int64_t offset, count;
    int64_t rows[LG_CONV_MAX_LANES];
} lg_conv_piece;

/* Moves the pieces of up to a vector of channels between a tensor and one vector of each staged row. */
typedef struct {
    char *tensor;
    int64_t lanes, lane_stride;
    char *staged;
    int64_t pitch;
    const lg_conv_piece *pieces;
    int64_t piece_count;
    const char *bias; /* NULL, or what `unstage` adds to each lane, in the tensor's type */
    int64_t bias_stride;
} lg_conv_transfer;

typedef void (*lg_conv_transfer_loop)(const lg_conv_transfer *transfer);

/* Equally spaced runs of memory, in bytes, that are yet to be prefetched from `offset` in the first on. */
typedef struct {
    const char *run;
    int64_t runs, run_size, stride, offset;
} lg_conv_runs;

/* c[i] = the sum over k of a[rows[i] + steps[k]] * b[k], where the rows of b and c are `vectors` long. With
 * pixels as `rows` and taps as `steps` that is a convolution, and the other way round its weight gradient. */
typedef struct {
    const char *a;
    int lanewise; /* `a` holds vectors. Otherwise each of its elements multiplies all lanes */
    const int64_t *rows, *steps;
    int64_t height, depth;     /* their lengths, at least 1 */
    int64_t row_run, step_run; /* they consist of runs of this many consecutive offsets */
    const char *b;
    char *c;
    int64_t b_pitch, c_pitch, vectors;
    int accumulate;
    lg_conv_runs *upcoming; /* two lists, of which a little is prefetched behind the arithmetic */
} lg_conv_product;

/* Small squares of vectors. Square i starts at offsets[i], or if that is NULL at i * pitch. */
typedef struct {
    char *data;
    const int64_t *offsets;
    int64_t pitch, row_stride, column_stride;
} lg_conv_squares;

/* Winograd's F(4x4, 3x3), as maps between squares of these sides. */
typedef enum {
    LG_WINOGRAD_INPUT,           /* 6 to 6 */
    LG_WINOGRAD_WEIGHT,          /* 3 to 6 */
    LG_WINOGRAD_OUTPUT,          /* 6 to 4 */
    LG_WINOGRAD_OUTPUT_GRADIENT, /* 4 to 6 */
    LG_WINOGRAD_WEIGHT_GRADIENT, /* 6 to 3 */
    LG_WINOGRAD_MAPS,
} lg_winograd_map;

/* Maps `count` squares, each `vectors` deep, maybe in place. Maps that shrink say if all is finite. */
typedef int (*lg_winograd_loop)(const lg_conv_squares *to, const lg_conv_squares *from, int64_t count,
                                int64_t vectors);

typedef struct {
    int64_t lanes;
    void (*product)(const lg_conv_product *product);
    /* Adds `rows` rows to `totals`. */
    void (*add_rows)(char *totals, const char *first, int64_t rows, int64_t pitch, int64_t vectors);
} lg_conv_arithmetic;

typedef struct {
    /* `stage` writes whole vectors, in the order of the pieces, with zeros in the unused lanes. */
    lg_conv_transfer_loop stage[LG_DTYPE_COUNT], unstage[LG_DTYPE_COUNT];
    const lg_conv_arithmetic *arithmetic[LG_DTYPE_COUNT]; /* wide types only */
    lg_winograd_loop winograd[LG_WINOGRAD_MAPS];          /* float32 only */
} lg_conv_table;

LG_DECLARE_TABLES(lg_conv_table, lg_conv)

#endif
