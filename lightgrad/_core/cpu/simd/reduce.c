/* The inner loops of reductions. Each is written once, with the operation as a constant argument. */
#include "reduce.h"

#include "rows.h"

enum {
    ACCUMULATORS = 4, /* independent chains, to hide the latency of an addition */
    CHAIN = 16,       /* the most additions in a row, which bounds the rounding error */
    SHORT_RUN = 4,    /* up to here, scalar code beats reducing across lanes */
};

#define LG_TEMPLATE "reduce_body.h"
#include "template.h"

/* Sums are taken in the unsigned type U, where they wrap. */
#define DEFINE_INTEGER_LOOPS(suffix, T, U, lowest, highest)                                               \
    INLINE T identity_##suffix(lg_reduce_op op) {                                                         \
        return op == LG_MAX ? lowest : op == LG_MIN ? highest : 0;                                        \
    }                                                                                                     \
                                                                                                          \
    INLINE T include_##suffix(lg_reduce_op op, T total, T x) {                                            \
        if (op == LG_MAX) return x > total ? x : total;                                                   \
        if (op == LG_MIN) return x < total ? x : total;                                                   \
        return (T)((U)total + (op == LG_SUM ? (U)x : (U)x * (U)x));                                       \
    }                                                                                                     \
                                                                                                          \
    INLINE void along_##suffix(lg_reduce_op op, T *results, const char *x, int64_t count, int64_t length, \
                               int64_t stride, int merge) {                                               \
        for (int64_t result = 0; result < count; result++) {                                              \
            const T *run = (const T *)(x + result * stride);                                              \
            T total = merge ? results[result] : identity_##suffix(op);                                    \
            for (int64_t i = 0; i < length; i++) total = include_##suffix(op, total, run[i]);             \
            results[result] = total;                                                                      \
        }                                                                                                 \
    }                                                                                                     \
                                                                                                          \
    INLINE void across_##suffix(lg_reduce_op op, T *restrict results, const char *x, int64_t count,       \
                                int64_t length, int64_t stride, int merge) {                              \
        if (!merge)                                                                                       \
            for (int64_t i = 0; i < count; i++) results[i] = identity_##suffix(op);                       \
        for (int64_t row = 0; row < length; row++) {                                                      \
            const T *run = (const T *)(x + row * stride);                                                 \
            for (int64_t i = 0; i < count; i++) results[i] = include_##suffix(op, results[i], run[i]);    \
        }                                                                                                 \
    }

DEFINE_INTEGER_LOOPS(u8, uint8_t, uint8_t, 0, UINT8_MAX)
DEFINE_INTEGER_LOOPS(i32, int32_t, uint32_t, INT32_MIN, INT32_MAX)
DEFINE_INTEGER_LOOPS(i64, int64_t, uint64_t, INT64_MIN, INT64_MAX)

#define SPECIALISE(loop, op)                                                                           \
    static void loop##_##op(void *results, const char *x, int64_t count, int64_t length, int64_t stride, \
                            int merge) {                                                               \
        loop(op, results, x, count, length, stride, merge);                                            \
    }
#define ENTRY(loop, op) [op] = loop##_##op,
#define EACH_EXTREME(X, loop) X(loop, LG_MAX) X(loop, LG_MIN)
#define EACH_OP(X, loop) X(loop, LG_SUM) X(loop, LG_SUM_SQUARES) EACH_EXTREME(X, loop)

#define SPECIALISE_ALL(loop)                                                                    \
    EACH_EXTREME(SPECIALISE, loop##_u8) EACH_EXTREME(SPECIALISE, loop##_i32)                    \
    EACH_OP(SPECIALISE, loop##_i64) EACH_OP(SPECIALISE, loop##_f32) EACH_OP(SPECIALISE, loop##_f64)

SPECIALISE_ALL(along)
SPECIALISE_ALL(across)

#define EACH_TYPE(loop)                                                                           \
    {[LG_BOOL] = {EACH_EXTREME(ENTRY, loop##_u8)}, [LG_UINT8] = {EACH_EXTREME(ENTRY, loop##_u8)}, \
     [LG_INT32] = {EACH_EXTREME(ENTRY, loop##_i32)}, [LG_INT64] = {EACH_OP(ENTRY, loop##_i64)},   \
     [LG_FLOAT32] = {EACH_OP(ENTRY, loop##_f32)}, [LG_FLOAT64] = {EACH_OP(ENTRY, loop##_f64)}}

const lg_reduce_table LG_TABLE(lg_reduce) = {.along = EACH_TYPE(along), .across = EACH_TYPE(across)};
