/* The element types and the operations, each listed once. C and CUDA expand these lists, and the build
 * writes their names into codes.pxd for Cython. NVRTC reads this file too, so it includes nothing. */
#ifndef LG_CODES_H
#define LG_CODES_H

/* X(code, type, bytes, kind, the type that arithmetic on it is done in) */
#define LG_DTYPES(X) \
    X(BOOL, boolean, 1, LOGICAL, INT64) \
    X(UINT8, uint8, 1, INTEGRAL, INT64) \
    X(INT8, int8, 1, INTEGRAL, INT64) \
    X(INT16, int16, 2, INTEGRAL, INT64) \
    X(INT32, int32, 4, INTEGRAL, INT64) \
    X(INT64, int64, 8, INTEGRAL, INT64) \
    X(BFLOAT16, bfloat16, 2, FLOATING, FLOAT32) \
    X(FLOAT16, float16, 2, FLOATING, FLOAT32) \
    X(FLOAT32, float32, 4, FLOATING, FLOAT32) \
    X(FLOAT64, float64, 8, FLOATING, FLOAT64)

/* Pairs of floats. They come last, and no kernel has a loop for them: see pairs.pxd. */
#define LG_COMPLEX_DTYPES(X) \
    X(COMPLEX64, complex64, 8, COMPLEX, FLOAT32) \
    X(COMPLEX128, complex128, 16, COMPLEX, FLOAT64)

/* X(code, name). Each device has a function of that name, or does not compile. */
#define LG_UNARY_OPS(X) \
    X(NEG, neg) X(ABS, abs) X(SIGN, sign) X(RELU, relu) \
    /* floating point only, from here on */ \
    X(FLOOR, floor) X(CEIL, ceil) X(TRUNC, trunc) X(ROUND, round) \
    /* integers give floats, from here on */ \
    X(EXP, exp) X(LOG, log) X(SQRT, sqrt) X(RSQRT, rsqrt) X(RECIPROCAL, reciprocal) X(SIN, sin) \
    X(COS, cos) X(TANH, tanh) X(ERF, erf) X(SIGMOID, sigmoid) X(SILU, silu) X(GELU, gelu) \
    X(GELU_TANH, gelu_tanh) X(EXPM1, expm1) X(LOG1P, log1p) X(SOFTPLUS, softplus) X(TAN, tan) \
    X(ASIN, asin) X(ACOS, acos) X(ATAN, atan) X(SINH, sinh) X(COSH, cosh) X(LOG2, log2) X(LOG10, log10)

#define LG_BINARY_OPS(X) \
    X(ADD, add) X(SUB, sub) X(MUL, mul) X(DIV, div) X(POW, pow) X(MAXIMUM, maximum) X(MINIMUM, minimum) \
    /* (gradient, forward output) -> gradient */ \
    X(RELU_BACKWARD, relu_backward) X(TANH_BACKWARD, tanh_backward) X(SIGMOID_BACKWARD, sigmoid_backward) \
    /* (gradient, forward input) -> gradient */ \
    X(SILU_BACKWARD, silu_backward) X(GELU_BACKWARD, gelu_backward) \
    X(GELU_TANH_BACKWARD, gelu_tanh_backward) \
    /* (input, alpha) */ \
    X(ELU, elu) X(ELU_SLOPE, elu_slope) \
    /* floating point only */ \
    X(ATAN2, atan2) X(LOGADDEXP, logaddexp) X(REMAINDER, remainder) X(FLOOR_DIVIDE, floor_divide) \
    /* the result is bool, from here on */ \
    X(EQ, eq) X(NE, ne) X(LT, lt) X(LE, le) X(GT, gt) X(GE, ge)

#define LG_TERNARY_OPS(X) \
    /* (input, lowest, highest), with bounds in order */ \
    X(CLAMP, clamp) \
    /* a + b * c, rounded twice like the two ops */ \
    X(ADD_PRODUCT, add_product) \
    /* (gradient, gradient, forward output) -> their product times the slope's derivative by the output */ \
    X(TANH_CURVATURE, tanh_curvature) X(SIGMOID_CURVATURE, sigmoid_curvature)

#define LG_REDUCE_OPS(X) \
    X(SUM, sum) X(SUM_SQUARES, sum_squares) X(MAX, max) X(MIN, min)

/* Losses that compare an input with a target element by element. */
#define LG_LOSS_OPS(X) \
    X(MSE_LOSS, mse_loss) X(L1_LOSS, l1_loss) X(HUBER_LOSS, huber_loss) X(SMOOTH_L1_LOSS, smooth_l1_loss) \
    X(BINARY_CROSS_ENTROPY, binary_cross_entropy) \
    X(BINARY_CROSS_ENTROPY_WITH_LOGITS, binary_cross_entropy_with_logits)

/* Those that integers have too. */
#define LG_INTEGER_UNARY_OPS(X) X(NEG, neg) X(ABS, abs) X(SIGN, sign) X(RELU, relu)
#define LG_INTEGER_BINARY_OPS(X) \
    X(ADD, add) X(SUB, sub) X(MUL, mul) X(POW, pow) X(MAXIMUM, maximum) X(MINIMUM, minimum) \
    X(EQ, eq) X(NE, ne) X(LT, lt) X(LE, le) X(GT, gt) X(GE, ge)

#define LG_CODE(code, ...) LG_##code,
typedef enum { LG_DTYPES(LG_CODE) LG_COMPLEX_DTYPES(LG_CODE) LG_DTYPE_COUNT } lg_dtype;
typedef enum { LG_UNARY_OPS(LG_CODE) LG_UNARY_COUNT } lg_unary_op;
typedef enum { LG_BINARY_OPS(LG_CODE) LG_BINARY_COUNT } lg_binary_op;
typedef enum { LG_TERNARY_OPS(LG_CODE) LG_TERNARY_COUNT } lg_ternary_op;
typedef enum { LG_REDUCE_OPS(LG_CODE) LG_REDUCE_COUNT } lg_reduce_op;
typedef enum { LG_LOSS_OPS(LG_CODE) LG_LOSS_COUNT } lg_loss_op;

#endif
