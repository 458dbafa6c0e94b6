#ifndef LG_RANDOM_H
#define LG_RANDOM_H

#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

enum {
    LG_RANDOM_TILE = 1024, /* elements */
    LG_WORD_TRIALS = 32
};

typedef struct {
    uint64_t key, counter;
} lg_stream;

typedef struct {
    lg_stream stream;
    double shift, scale, p;
    int64_t lowest, highest;
} lg_distribution;

/* Writes the draws from `first`, which starts a tile, to the tile's memory: `count` of them or a few more. */
typedef void (*lg_draw)(void *tile, const lg_distribution *distribution, int64_t first, int64_t count);

typedef struct {
    void *out;
    const void *x;
    int64_t count;
    lg_stream stream;
    double p;
} lg_dropout_arguments;

typedef struct {
    lg_draw uniform[LG_DTYPE_COUNT], normal[LG_DTYPE_COUNT]; /* float32 and float64 */
    lg_draw integers, bernoulli;                             /* int64; float32 */
    lg_range_loop dropout[LG_DTYPE_COUNT];                   /* over tiles */
} lg_random_table;

LG_DECLARE_TABLES(lg_random_table, lg_random)

#endif
