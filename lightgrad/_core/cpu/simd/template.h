/* Compiles the file named by LG_TEMPLATE for float32 and float64, and for the 16-bit types too if
 * LG_TEMPLATE_NARROW is defined:
 *
 *     #define LG_TEMPLATE "softmax_body.h"
 *     #include "template.h"
 *
 * The body sees:
 *     element       the type in memory: float, double, bfloat16 or float16
 *     real          the type to compute in, float or double, of REAL_BITS bits
 *     vreal         a vector of LANES reals; vmask and vbits are signed and unsigned integers of its shape
 *     vconst(x)     x as a real in every lane
 *     NAME(name)    name_f32, name_f64, name_bf16 or name_f16
 *
 * Include all other headers first: templates do not nest.
 */
#ifndef LG_TEMPLATE_H
#define LG_TEMPLATE_H
#define LG_JOIN_TOKENS(a, b) a##b
#define LG_JOIN(a, b) LG_JOIN_TOKENS(a, b)
#endif

#define NAME(name) LG_JOIN(name, SUFFIX)
#define vreal LG_JOIN(vf, REAL_BITS)
#define vmask LG_JOIN(vi, REAL_BITS)
#define vbits LG_JOIN(vu, REAL_BITS)
#define LANES LG_JOIN(LANES_F, REAL_BITS)
#define vconst(x) vsplat((real)(x))

#define real float
#define REAL_BITS 32

#define element float
#define SUFFIX _f32
#include LG_TEMPLATE
#undef element
#undef SUFFIX

#ifdef LG_TEMPLATE_NARROW
#define element bfloat16
#define SUFFIX _bf16
#include LG_TEMPLATE
#undef element
#undef SUFFIX

#define element float16
#define SUFFIX _f16
#include LG_TEMPLATE
#undef element
#undef SUFFIX
#endif

#undef real
#undef REAL_BITS
#define real double
#define REAL_BITS 64

#define element double
#define SUFFIX _f64
#include LG_TEMPLATE
#undef element
#undef SUFFIX

#undef real
#undef REAL_BITS
#undef NAME
#undef vreal
#undef vmask
#undef vbits
#undef LANES
#undef vconst
#undef LG_TEMPLATE
#undef LG_TEMPLATE_NARROW
