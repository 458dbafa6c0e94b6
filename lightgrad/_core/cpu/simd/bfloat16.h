/* bfloat16: the upper half of a float32. */
#ifndef LG_BFLOAT16_H
#define LG_BFLOAT16_H

#include <stdint.h>
#include <string.h>

typedef uint16_t bfloat16;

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

#endif
