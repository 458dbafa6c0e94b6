/* What a kernel sees of a tensor, and the codes that name element types and operations. */
#ifndef LG_ARRAY_H
#define LG_ARRAY_H

#include <stdint.h>

enum { LG_MAX_DIMS = 12, LG_CACHE_LINE = 64 };

/* In order of promotion: the later of two types holds both. */
typedef enum {
    LG_BOOL, LG_UINT8, LG_INT32, LG_INT64, LG_BFLOAT16, LG_FLOAT32, LG_FLOAT64, LG_DTYPE_COUNT
} lg_dtype;

typedef struct {
    char *data; /* element (0, ..., 0), aligned to the element size only */
    lg_dtype dtype;
    int ndim;
    int64_t shape[LG_MAX_DIMS];
    int64_t strides[LG_MAX_DIMS]; /* in elements; may be zero or negative */
} lg_array;

typedef enum {
    LG_NEG, LG_ABS, LG_SIGN, LG_RELU,
    /* floating point only, from here on */
    LG_FLOOR, LG_CEIL, LG_TRUNC, LG_ROUND,
    LG_EXP, LG_LOG, LG_SQRT, LG_RSQRT, LG_RECIPROCAL, LG_SIN, LG_COS, LG_TANH, LG_ERF,
    LG_SIGMOID, LG_SILU, LG_GELU, LG_GELU_TANH, LG_EXPM1, LG_LOG1P, LG_SOFTPLUS,
    LG_TAN, LG_ASIN, LG_ACOS, LG_ATAN, LG_SINH, LG_COSH, LG_LOG2, LG_LOG10,
    LG_UNARY_COUNT
} lg_unary_op;

typedef enum {
    LG_ADD, LG_SUB, LG_MUL, LG_DIV, LG_POW, LG_MAXIMUM, LG_MINIMUM,
    /* (gradient, forward output) -> gradient */
    LG_RELU_BACKWARD, LG_TANH_BACKWARD, LG_SIGMOID_BACKWARD,
    /* (gradient, forward input) -> gradient */
    LG_SILU_BACKWARD, LG_GELU_BACKWARD, LG_GELU_TANH_BACKWARD,
    /* (input, negative slope) */
    LG_LEAKY_RELU,
    /* (input, alpha) */
    LG_ELU, LG_ELU_SLOPE,
    /* floating point only */
    LG_ATAN2, LG_LOGADDEXP, LG_REMAINDER, LG_FLOOR_DIVIDE,
    /* the result is bool, from here on */
    LG_EQ, LG_NE, LG_LT, LG_LE, LG_GT, LG_GE,
    LG_BINARY_COUNT
} lg_binary_op;

typedef enum {
    LG_CLAMP,       /* (input, lowest, highest), with bounds in order */
    LG_ADD_PRODUCT, /* a + b * c, rounded twice like the two ops */
    LG_TERNARY_COUNT
} lg_ternary_op;

typedef enum { LG_SUM, LG_SUM_SQUARES, LG_MAX, LG_MIN } lg_reduce_op;

#endif
