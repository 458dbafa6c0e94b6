/* The 16-bit floating types. bfloat16 is the upper half of a float32, and float16 is IEEE's binary16. */
#ifndef LG_NARROW_H
#define LG_NARROW_H

#include <stdint.h>
#include <string.h>

#ifdef __F16C__
#include <immintrin.h>
#endif

typedef uint16_t bfloat16;
typedef struct {
    uint16_t bits;
} float16;

static inline float bfloat16_to_float(bfloat16 x) {
    uint32_t bits = (uint32_t)x << 16;
    float wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
}

/* To nearest, ties to even. A NaN gets its quiet bit set, since its payload may lie in the lost half. */
static inline bfloat16 bfloat16_from_float(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    uint32_t rounded = bits + 0x7fff + ((bits >> 16) & 1);
    return (bfloat16)((x != x ? bits | 0x400000 : rounded) >> 16);
}

#ifdef __F16C__
static inline float float16_to_float(float16 x) { return _cvtsh_ss(x.bits); }
static inline float16 float16_from_float(float x) { return (float16){_cvtss_sh(x, 0)}; }
#else
enum { REBIAS = (127 - 15) << 23 }; /* from one exponent's bias to the other's */

typedef union {
    float value;
    uint32_t bits;
} lg_float_bits;

static inline float float16_to_float(float16 x) {
    const uint32_t size = x.bits & 0x7fff, sign = (uint32_t)(x.bits & 0x8000) << 16;
    const uint32_t denormal = (lg_float_bits){(float)(int32_t)size * 0x1p-24f}.bits;
    const uint32_t normal = (size << 13) + (size >= 0x7c00 ? 2 * REBIAS : REBIAS);
    return (lg_float_bits){.bits = sign | (size < 0x400 ? denormal : normal)}.value;
}

/* To nearest, ties to even. */
static inline float16 float16_from_float(float x) {
    const uint32_t bits = (lg_float_bits){x}.bits, size = bits & 0x7fffffff;
    /* The last place of 0.5 is worth the smallest denormal, so the addition does the rounding. */
    const uint32_t denormal = (lg_float_bits){__builtin_fabsf(x) + 0.5f}.bits - 0x3f000000;
    const uint32_t normal = (size - REBIAS + 0xfff + (size >> 13 & 1)) >> 13;
    const uint32_t finite = size < 0x38800000 ? denormal : normal < 0x7c00 ? normal : 0x7c00;
    return (float16){(uint16_t)((bits >> 16 & 0x8000) | (size > 0x7f800000 ? 0x7e00 : finite))};
}
#endif

#endif
