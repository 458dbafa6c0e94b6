/* Loops over one row, for the bodies of templates. */
#ifndef LG_ROWS_H
#define LG_ROWS_H

#include "vector_math.h"

/* Runs `...` for each vector of [start, stop), with `i` its first column and `n` its length. `n` is a
 * constant in all but the last, so partial loads and stores of `n` elements cost nothing extra.
 * Compiled for size, there is one loop, and `n` varies. */
#ifdef __OPTIMIZE_SIZE__
#define FOR_VECTORS(i, n, start, stop, ...)                            \
    do {                                                               \
        for (int64_t i = (start); i < (stop); i += LANES) {            \
            const int64_t n = (stop) - i < LANES ? (stop) - i : LANES; \
            __VA_ARGS__                                                \
        }                                                              \
    } while (0)
#else
#define FOR_VECTORS(i, n, start, stop, ...)       \
    do {                                          \
        int64_t i = (start);                      \
        for (; i + LANES <= (stop); i += LANES) { \
            const int64_t n = LANES;              \
            __VA_ARGS__                           \
        }                                         \
        if (i < (stop)) {                         \
            const int64_t n = (stop) - i;         \
            __VA_ARGS__                           \
        }                                         \
    } while (0)
#endif

/* The sum, as a real, of a vector expression of `i` and `n` over a row. Short stretches are summed in
 * vectors and their totals in a double, which keeps long rows accurate. */
#define ROW_SUM(i, n, columns, expression)                                                          \
    ({                                                                                              \
        enum { STRETCH = 32 * LANES };                                                              \
        double earlier = 0;                                                                         \
        vreal recent = vconst(0);                                                                   \
        for (int64_t start_ = 0;; start_ += STRETCH) {                                              \
            int64_t stop_ = (columns) - start_ > STRETCH ? start_ + STRETCH : (columns);            \
            FOR_VECTORS(i, n, start_, stop_, recent += vkeep_first(expression, n, 0););             \
            if (stop_ == (columns)) break;                                                          \
            earlier += vreduce_sum(recent);                                                         \
            recent = vconst(0);                                                                     \
        }                                                                                           \
        (columns) > STRETCH ? (real)(earlier + vreduce_sum(recent)) : vreduce_sum(recent);          \
    })

/* Asks for what follows `p`. A loop that computes much for each vector cannot run far enough ahead to keep
 * memory busy by itself. */
INLINE void prefetch_after(const void *p) {
    enum { DISTANCE = 2048 };
    __builtin_prefetch((const void *)((uintptr_t)p + DISTANCE));
}

/* A table entry that holds a template's function for each floating type. */
#define EACH_FLOATING(name)                                                            \
    {[LG_BFLOAT16] = name##_bf16, [LG_FLOAT16] = name##_f16, [LG_FLOAT32] = name##_f32, \
     [LG_FLOAT64] = name##_f64}

#endif
