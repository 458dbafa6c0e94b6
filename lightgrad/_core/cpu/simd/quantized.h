/* Matrices in llama.cpp's q8_0 and q4_0: each block of 32 elements of a row is a float16 scale times codes of
 * 8 or 4 bits.
 *
 * The values are llama.cpp's, but not their order. The blocks of 16 rows, a panel, lie side by side, so that
 * each row has a lane of a vector and no product sums across lanes. A block is 8 or 4 words of 32 bits. The
 * low half of a word holds the codes of successive even columns, lowest bits first, and the high half those
 * of the odd columns after them: one shift and one mask give a pair of 16-bit integers. Codes are unsigned,
 * with zero at 128 or 8. */
#ifndef LG_QUANTIZED_H
#define LG_QUANTIZED_H

#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/extensions.h"
#include "cpu/simd/plane.h"

enum {
    LG_BLOCK = 32,
    LG_PANEL = 16,
    LG_FEW_ROWS = 16,      /* the most that `multiply_few` takes */
    LG_SIDE_BY_SIDE = 6,   /* panels in a group, which it reads at once where that is faster */
    LG_TILED_STRETCH = 20, /* blocks of depth: 32 columns of so many stay in the first-level cache */
};

/* 32 elements of a row of x, as a scale times 16-bit integers. */
typedef struct {
    int32_t pairs[LG_BLOCK / 2];
    float scale;
    int32_t correction; /* takes the codes' offset out of a sum of products with these */
} lg_rounded_block;

typedef struct {
    uint32_t *codes;
    uint16_t *scales;
    int bits;
    int64_t blocks; /* in a row */

    lg_plane x; /* or the matrix to quantise */
    lg_dtype dtype;
    int64_t rows, depth; /* x's shape */
    void *prepared;      /* x in the form that a product reads */
    const int64_t *offsets;
    float *out;
    int64_t columns; /* of `out` */
    int64_t groups;  /* of panels, for `multiply_few` */
    int backward;
    lg_bfloat16_unit unit; /* for `multiply_tiles` */
} lg_quantized_job;

/* Part of a product: some rows and columns of `out`, and some of the depth. All start at multiples of 32. */
typedef struct {
    int64_t row, rows, column, columns, k, depth;
} lg_quantized_part;

typedef struct {
    lg_range_loop quantize;  /* over panels */
    lg_range_loop take_rows; /* over offsets */

    /* Products of few rows are bound by memory, and work on the codes as they are. Never backward. */
    void (*round_rows)(const lg_quantized_job *job); /* prepares (blocks, rows) of lg_rounded_block */
    void (*multiply_few)(void *job, int64_t group);
    void (*multiply_few_vnni)(void *job, int64_t group); /* gives the same bits */

    /* The part's right factor, in blocks.h's panels, each `width` wide. Its depth is rounded up to 32. */
    void (*widen)(float *panels, int64_t width, const lg_quantized_job *job, const lg_quantized_part *part);

    /* Only with a bfloat16 unit. The first prepares x as bfloat16, with both its sizes rounded up to 32. */
    lg_range_loop tile_rows; /* over groups of 16 rows */
    void (*multiply_tiles)(void *scratch, const lg_quantized_job *job, const lg_quantized_part *part);
} lg_quantized_table;

LG_DECLARE_TABLES(lg_quantized_table, lg_quantized)

#endif
