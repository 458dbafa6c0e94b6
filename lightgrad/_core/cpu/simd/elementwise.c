/* Elementwise loops. Floating arithmetic is written on vectors, and the rest for compilers to vectorise. */
#include "elementwise.h"

#include "rows.h"
#include "trigonometry.h"

/* What an op costs for each vector. The quickest loops are unrolled, and the slow ones prefetch. A slow op
 * that is rare gives up a few percent to be half the size: its last vector has no code of its own. */
typedef enum { ONE_INSTRUCTION, QUICK, SLOW, RARE } Cost;

enum { SHORT_RUN = 64 };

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
                LG_COMPACT for (int64_t i = 0; i < columns; i++) {            \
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
                LG_COMPACT for (int64_t i = 0; i < columns; i++) {            \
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
                LG_COMPACT for (int64_t i = 0; i < columns; i++) {                             \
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

#define DEFINE_COMPARISONS(suffix, T)                                                \
    DEFINE_BINARY(eq_##suffix, uint8_t, T, a == b)                                   \
    DEFINE_BINARY(ne_##suffix, uint8_t, T, a != b)                                   \
    DEFINE_BINARY(lt_##suffix, uint8_t, T, a < b)                                    \
    DEFINE_BINARY(le_##suffix, uint8_t, T, a <= b)                                   \
    static void gt_##suffix(const lg_plane *planes, int64_t rows, int64_t columns) { \
        lt_##suffix((lg_plane[]){planes[0], planes[2], planes[1]}, rows, columns);   \
    }                                                                                \
    static void ge_##suffix(const lg_plane *planes, int64_t rows, int64_t columns) { \
        le_##suffix((lg_plane[]){planes[0], planes[2], planes[1]}, rows, columns);   \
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

#define ARITHMETIC(s) \
    [LG_ADD] = add_run_##s, [LG_SUB] = sub_run_##s, [LG_MUL] = mul_run_##s, [LG_DIV] = div_run_##s

#define U8(code, name) [LG_##code] = name##_u8,
#define I32(code, name) [LG_##code] = name##_i32,
#define I64(code, name) [LG_##code] = name##_i64,
#define F32(code, name) [LG_##code] = name##_f32,
#define F64(code, name) [LG_##code] = name##_f64,
#define INTEGERS(OPS) [LG_UINT8] = {OPS(U8)}, [LG_INT32] = {OPS(I32)}, [LG_INT64] = {OPS(I64)}
#define FLOATING(OPS) [LG_FLOAT32] = {OPS(F32)}, [LG_FLOAT64] = {OPS(F64)}
#define WHERE(code, type, size, ...) where_##size,

const lg_elementwise_table LG_TABLE(lg_elementwise) = {
    .unary = {INTEGERS(LG_INTEGER_UNARY_OPS), FLOATING(LG_UNARY_OPS)},
    .binary = {INTEGERS(LG_INTEGER_BINARY_OPS), FLOATING(LG_BINARY_OPS)},
    .arithmetic = {[LG_FLOAT32] = {ARITHMETIC(f32)}, [LG_FLOAT64] = {ARITHMETIC(f64)}},
    .ternary = {FLOATING(LG_TERNARY_OPS)},
    .where = {LG_DTYPES(WHERE)},
};
