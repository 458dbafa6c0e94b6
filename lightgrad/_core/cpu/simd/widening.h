/* Floats as doubles, for sums and products that must not drift. */
#ifndef LG_WIDENING_H
#define LG_WIDENING_H

#include "vector.h"

/* LANES_F64 elements. Converting straight from memory spares the shuffle that half a register needs. */
#define vload_doubles(p) _Generic(*(p), float: vload_doubles_f32, double: vload_f64)(p)

INLINE vf64 vload_doubles_f32(const float *source) {
    float half __attribute__((vector_size(VECTOR_BYTES / 2)));
    memcpy(&half, source, sizeof half);
#if defined(X86) && VECTOR_BYTES > 16
    return X86(cvtps_pd)(half);
#else
    return __builtin_convertvector(half, vf64);
#endif
}

#endif
