#include "kernels/array.h"
#include "cpu/simd/dispatch.h"

/* Reduces `length` elements to each of `count` consecutive results, which it overwrites, or, if `merge` is
 * set, combines with what they hold. `stride` is in bytes. */
typedef void (*lg_reducer)(void *results, const char *x, int64_t count, int64_t length, int64_t stride,
                           int merge);

/* Sums exist for int64, float32 and float64; maxima and minima also for bool, uint8 and int32. */
typedef struct {
    /* A result's elements are consecutive, and begin `stride` after the last's. Sums are pairwise. */
    lg_reducer along[LG_DTYPE_COUNT][LG_MIN + 1];
    /* The results lie side by side in rows `stride` apart. Sums are in order: keep `length` short. */
    lg_reducer across[LG_DTYPE_COUNT][LG_MIN + 1];
} lg_reduce_table;

LG_DECLARE_TABLES(lg_reduce_table, lg_reduce)
