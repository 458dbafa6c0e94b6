/* Elementwise loops. Floating arithmetic is written on vectors, and the rest for compilers to vectorise. */
#include "elementwise.h"

#include "rows.h"
#include "trigonometry.h"

/* What an op costs for each vector. The quickest loops are unrolled, and the slow ones prefetch. A slow op
 * that is rare gives up a few percent to be half the size: its last vector has no code of its own. */
typedef enum { ONE_INSTRUCTION, QUICK, SLOW, RARE } Cost;

#define LG_TEMPLATE "rounding_body.h"
#include "template.h"

#define LG_TEMPLATE "elementwise_body.h"
#include "template.h"

/* Integers and comparisons */

/* `...` once for each column, with `name` set to the input's element there. The test of the stride stays
 * outside the loop, so that each case is vectorised. */
#define WITH_INPUT(T, name, plane, ...)                         \
    if ((plane).stride != 0) {                                  \
        const T *name##_row = lg_row(&(plane), row);            \
        const int name##_step = 1;                              \
        __VA_ARGS__                                             \
    } else {                                                    \
        const T name##_row[] = {*(T *)lg_row(&(plane), row)};   \
        const int name##_step = 0;                              \
        __VA_ARGS__                                             \
    }

#define DEFINE_UNARY(name, T, expression)                                     \
    static void name(const lg_plane *planes, int64_t rows, int64_t columns) { \
        for (int64_t row = 0; row < rows; row++) {                            \
            T *out = lg_row(&planes[0], row);                                 \
            WITH_INPUT(T, x, planes[1],                                       \
                LG_INDEPENDENT for (int64_t i = 0; i < columns; i++) {        \
                    T x = x_row[i * x_step];                                  \
                    out[i] = (T)(expression);                                 \
                })                                                            \
        }                                                                     \
    }

#define DEFINE_BINARY(name, Out, T, expression)                               \
    static void name(const lg_plane *planes, int64_t rows, int64_t columns) { \
        for (int64_t row = 0; row < rows; row++) {                            \
            Out *out = lg_row(&planes[0], row);                               \
            WITH_INPUT(T, a, planes[1], WITH_INPUT(T, b, planes[2],           \
                LG_INDEPENDENT for (int64_t i = 0; i < columns; i++) {        \
                    T a = a_row[i * a_step], b = b_row[i * b_step];           \
                    out[i] = (Out)(expression);                               \
                }))                                                           \
        }                                                                     \
    }

#define DEFINE_WHERE(name, T)                                                                  \
    static void name(const lg_plane *planes, int64_t rows, int64_t columns) {                  \
        for (int64_t row = 0; row < rows; row++) {                                             \
            T *out = lg_row(&planes[0], row);                                                  \
            WITH_INPUT(uint8_t, keep, planes[1], WITH_INPUT(T, a, planes[2], WITH_INPUT(T, b, planes[3], \
                LG_INDEPENDENT for (int64_t i = 0; i < columns; i++) {                         \
                    T a = a_row[i * a_step], b = b_row[i * b_step];                            \
                    out[i] = b ^ ((a ^ b) & -(T)(keep_row[i * keep_step] != 0));               \
                })))                                                                           \
        }                                                                                      \
    }

/* A negative power is a fraction, which truncates to zero, unless the base is 1 or -1. */
static __attribute__((noinline, const)) uint64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    uint64_t power = 1;
    for (uint64_t square = base; exponent != 0; exponent >>= 1, square *= square)
        if (exponent & 1) power *= square;
    return power;
}

#define DEFINE_COMPARISONS(suffix, T)                     \
    DEFINE_BINARY(equal_##suffix, uint8_t, T, a == b)     \
    DEFINE_BINARY(unequal_##suffix, uint8_t, T, a != b)   \
    DEFINE_BINARY(less_##suffix, uint8_t, T, a < b)       \
    DEFINE_BINARY(at_most_##suffix, uint8_t, T, a <= b)   \
    static void greater_##suffix(const lg_plane *planes, int64_t rows, int64_t columns) {  \
        less_##suffix((lg_plane[]){planes[0], planes[2], planes[1]}, rows, columns);       \
    }                                                                                      \
    static void at_least_##suffix(const lg_plane *planes, int64_t rows, int64_t columns) { \
        at_most_##suffix((lg_plane[]){planes[0], planes[2], planes[1]}, rows, columns);    \
    }

/* Arithmetic is done in the unsigned type U, where it wraps. */
#define DEFINE_INTEGER_LOOPS(suffix, T, U)                     \
    DEFINE_UNARY(neg_##suffix, T, -(U)x)                       \
    DEFINE_UNARY(abs_##suffix, T, x < 0 ? -(U)x : (U)x)        \
    DEFINE_UNARY(sign_##suffix, T, (x > 0) - (x < 0))          \
    DEFINE_UNARY(relu_##suffix, T, x > 0 ? x : 0)              \
    DEFINE_BINARY(add_##suffix, T, T, (U)a + (U)b)             \
    DEFINE_BINARY(sub_##suffix, T, T, (U)a - (U)b)             \
    DEFINE_BINARY(mul_##suffix, T, T, (U)a * (U)b)             \
    DEFINE_BINARY(pow_##suffix, T, T, integer_power(a, b))     \
    DEFINE_BINARY(maximum_##suffix, T, T, a > b ? a : b)       \
    DEFINE_BINARY(minimum_##suffix, T, T, a < b ? a : b)       \
    DEFINE_COMPARISONS(suffix, T)

DEFINE_INTEGER_LOOPS(u8, uint8_t, uint8_t)
DEFINE_INTEGER_LOOPS(i32, int32_t, uint32_t)
DEFINE_INTEGER_LOOPS(i64, int64_t, uint64_t)
DEFINE_COMPARISONS(f32, float)
DEFINE_COMPARISONS(f64, double)
DEFINE_WHERE(where_1, uint8_t)
DEFINE_WHERE(where_2, uint16_t)
DEFINE_WHERE(where_4, uint32_t)
DEFINE_WHERE(where_8, uint64_t)

/* The table */

#define UNARY(s) [LG_NEG] = neg_##s, [LG_ABS] = abs_##s, [LG_SIGN] = sign_##s, [LG_RELU] = relu_##s

#define FLOATING_UNARY(s)                                                                               \
    UNARY(s), [LG_EXP] = exp_##s, [LG_LOG] = log_##s, [LG_SQRT] = sqrt_##s, [LG_RSQRT] = rsqrt_##s,     \
    [LG_RECIPROCAL] = reciprocal_##s, [LG_SIN] = sin_##s, [LG_COS] = cos_##s, [LG_TANH] = tanh_##s,     \
    [LG_ERF] = erf_##s, [LG_SIGMOID] = sigmoid_##s, [LG_SILU] = silu_##s, [LG_GELU] = gelu_##s,         \
    [LG_GELU_TANH] = gelu_tanh_##s, [LG_EXPM1] = expm1_##s, [LG_LOG1P] = log1p_##s,                     \
    [LG_SOFTPLUS] = softplus_##s, [LG_TAN] = tan_##s, [LG_ASIN] = asin_##s, [LG_ACOS] = acos_##s,       \
    [LG_ATAN] = atan_##s, [LG_SINH] = sinh_##s, [LG_COSH] = cosh_##s, [LG_LOG2] = log2_##s,             \
    [LG_LOG10] = log10_##s, [LG_FLOOR] = floor_##s, [LG_CEIL] = ceil_##s, [LG_TRUNC] = trunc_##s,       \
    [LG_ROUND] = round_##s

#define BINARY(s)                                                                                       \
    [LG_ADD] = add_##s, [LG_SUB] = sub_##s, [LG_MUL] = mul_##s, [LG_POW] = pow_##s,                     \
    [LG_MAXIMUM] = maximum_##s, [LG_MINIMUM] = minimum_##s, [LG_EQ] = equal_##s, [LG_NE] = unequal_##s, \
    [LG_LT] = less_##s, [LG_LE] = at_most_##s, [LG_GT] = greater_##s, [LG_GE] = at_least_##s

#define FLOATING_BINARY(s)                                                                              \
    BINARY(s), [LG_DIV] = div_##s, [LG_RELU_BACKWARD] = relu_backward_##s,                              \
    [LG_TANH_BACKWARD] = tanh_backward_##s, [LG_SIGMOID_BACKWARD] = sigmoid_backward_##s,               \
    [LG_SILU_BACKWARD] = silu_backward_##s, [LG_GELU_BACKWARD] = gelu_backward_##s,                     \
    [LG_GELU_TANH_BACKWARD] = gelu_tanh_backward_##s, [LG_LEAKY_RELU] = leaky_relu_##s,                 \
    [LG_ELU] = elu_##s, [LG_ELU_SLOPE] = elu_slope_##s, [LG_ATAN2] = atan2_##s,                         \
    [LG_LOGADDEXP] = logaddexp_##s, [LG_REMAINDER] = remainder_##s,                                     \
    [LG_FLOOR_DIVIDE] = floor_divide_##s

#define ARITHMETIC(s) \
    [LG_ADD] = add_run_##s, [LG_SUB] = sub_run_##s, [LG_MUL] = mul_run_##s, [LG_DIV] = div_run_##s

#define TERNARY(s) [LG_CLAMP] = clamp_##s, [LG_ADD_PRODUCT] = add_product_##s

const lg_elementwise_table LG_TABLE(lg_elementwise) = {
    .unary = {[LG_UINT8] = {UNARY(u8)}, [LG_INT32] = {UNARY(i32)}, [LG_INT64] = {UNARY(i64)},
              [LG_FLOAT32] = {FLOATING_UNARY(f32)}, [LG_FLOAT64] = {FLOATING_UNARY(f64)}},
    .binary = {[LG_UINT8] = {BINARY(u8)}, [LG_INT32] = {BINARY(i32)}, [LG_INT64] = {BINARY(i64)},
               [LG_FLOAT32] = {FLOATING_BINARY(f32)}, [LG_FLOAT64] = {FLOATING_BINARY(f64)}},
    .arithmetic = {[LG_FLOAT32] = {ARITHMETIC(f32)}, [LG_FLOAT64] = {ARITHMETIC(f64)}},
    .ternary = {[LG_FLOAT32] = {TERNARY(f32)}, [LG_FLOAT64] = {TERNARY(f64)}},
    .where = {[LG_BOOL] = where_1, [LG_UINT8] = where_1, [LG_BFLOAT16] = where_2, [LG_INT32] = where_4,
              [LG_FLOAT32] = where_4, [LG_INT64] = where_8, [LG_FLOAT64] = where_8},
};
