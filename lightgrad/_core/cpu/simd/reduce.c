/* The inner loops of reductions. Each is written once, with the operation as a constant argument. */
#include "reduce.h"

#include "vector.h"

enum {
    ACCUMULATORS = 4, /* independent chains, to hide the latency of an addition */
    CHAIN = 16,       /* the most additions in a row, which bounds the rounding error */
    SHORT_RUN = 4,    /* up to here, scalar code beats reducing across lanes */
};

#define LG_TEMPLATE "reduce_body.h"
#include "template.h"

INLINE int64_t identity_i64(lg_reduce_op op) {
    return op == LG_MAX ? INT64_MIN : op == LG_MIN ? INT64_MAX : 0;
}

INLINE int64_t include_i64(lg_reduce_op op, int64_t total, int64_t x) {
    if (op == LG_MAX) return x > total ? x : total;
    if (op == LG_MIN) return x < total ? x : total;
    return (int64_t)((uint64_t)total + (op == LG_SUM ? (uint64_t)x : (uint64_t)x * (uint64_t)x));
}

INLINE void along_i64(lg_reduce_op op, int64_t *results, const char *x, int64_t count, int64_t length,
                      int64_t stride, int merge) {
    for (int64_t result = 0; result < count; result++) {
        const int64_t *run = (const int64_t *)(x + result * stride);
        int64_t total = merge ? results[result] : identity_i64(op);
        for (int64_t i = 0; i < length; i++) total = include_i64(op, total, run[i]);
        results[result] = total;
    }
}

INLINE void across_i64(lg_reduce_op op, int64_t *restrict results, const char *x, int64_t count,
                       int64_t length, int64_t stride, int merge) {
    if (!merge)
        for (int64_t i = 0; i < count; i++) results[i] = identity_i64(op);
    for (int64_t row = 0; row < length; row++) {
        const int64_t *run = (const int64_t *)(x + row * stride);
        for (int64_t i = 0; i < count; i++) results[i] = include_i64(op, results[i], run[i]);
    }
}

#define SPECIALISE(loop, op)                                                                           \
    static void loop##_##op(void *results, const char *x, int64_t count, int64_t length, int64_t stride, \
                            int merge) {                                                               \
        loop(op, results, x, count, length, stride, merge);                                            \
    }
#define ENTRY(loop, op) [op] = loop##_##op,
#define EACH_OP(X, loop) X(loop, LG_SUM) X(loop, LG_SUM_SQUARES) X(loop, LG_MAX) X(loop, LG_MIN)

EACH_OP(SPECIALISE, along_i64)
EACH_OP(SPECIALISE, along_f32)
EACH_OP(SPECIALISE, along_f64)
EACH_OP(SPECIALISE, across_i64)
EACH_OP(SPECIALISE, across_f32)
EACH_OP(SPECIALISE, across_f64)

#define EACH_TYPE(loop)                                                                          \
    {[LG_INT64] = {EACH_OP(ENTRY, loop##_i64)}, [LG_FLOAT32] = {EACH_OP(ENTRY, loop##_f32)},     \
     [LG_FLOAT64] = {EACH_OP(ENTRY, loop##_f64)}}

const lg_reduce_table LG_TABLE(lg_reduce) = {.along = EACH_TYPE(along), .across = EACH_TYPE(across)};
