/* Products of blocks on a unit that multiplies only bfloat16. An element is split into bfloat16 terms that
 * add up to it exactly: one for bfloat16, two for float16, and three for float32. Only AMX takes several. */
#ifndef LG_MATMUL_H
#define LG_MATMUL_H

#include "cpu/simd/blocks.h"
#include "cpu/simd/extensions.h"

/* Operands are split in squares of this side, with zeros past their edges. A row of squares of a is a strip,
 * and a column of squares of b is a panel. */
enum { LG_SQUARE = 32 };

static inline int lg_terms_of(lg_dtype dtype) {
    return dtype == LG_BFLOAT16 ? 1 : dtype == LG_FLOAT16 ? 2 : 3;
}

/* What a split strip or panel takes. Its first three cache lines say what its elements are like. */
static inline int64_t lg_split_bytes(lg_dtype dtype, int64_t depth) {
    const int64_t squares = (depth + LG_SQUARE - 1) / LG_SQUARE;
    return 3 * LG_CACHE_LINE + squares * lg_terms_of(dtype) * LG_SQUARE * LG_SQUARE * sizeof(uint16_t);
}

/* NULL, unless compiled for AVX-512. Matrices have any strides, and are float32 or 16-bit. */
typedef struct {
    void (*split_right)(char *panels, const lg_matrix *b);

    /* Updates c with a @ b, where `panels` is b, split. `room` holds a split strip and three wide squares.
     * Meanwhile prefetches `upcoming`, unless that is NULL. Any rows that a has past c's start a strip. */
    void (*multiply)(const lg_matrix *c, const lg_matrix *a, const lg_matrix *b, const char *panels,
                     const lg_update *update, char *room, lg_runs *upcoming, lg_bfloat16_unit unit);
} lg_split_kernels;

LG_DECLARE_TABLES(lg_split_kernels, lg_split)

#endif
