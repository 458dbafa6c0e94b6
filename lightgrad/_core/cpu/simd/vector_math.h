/* Elementary functions of vectors. They treat NaN, infinities, signed zeros and denormals as libm does.
 *
 * The error in float32 and float64, with or without FMA, is below:
 *     1.5 ulp for vexp and vlog, 2 ulp for verf, vpow, vlog1p and vcosh,
 *     3 ulp for vexpm1, vlog2, vlog10, vsinh, vtanh and vsigmoid.
 * vlog2 and vlog10 are exact at the powers of their bases.
 * vnormal_cdf is within 2 epsilons, not relative to its value.
 */
#ifndef LG_VECTOR_MATH_H
#define LG_VECTOR_MATH_H

#include <float.h>

#include "vector.h"

#define vexp(v) BY_VECTOR(vexp, v)(v)
/* exp(v) for v up to about 0, or zero where that would be denormal: a weight beside one of 1. */
#define vexp_weight(v) BY_VECTOR(vexp_weight, v)(v)
#define vexpm1(v) BY_VECTOR(vexpm1, v)(v)
#define vlog(v) BY_VECTOR(vlog, v)(v)
#define vlog1p(v) BY_VECTOR(vlog1p, v)(v)
#define vlog2(v) BY_VECTOR(vlog2, v)(v)
#define vlog10(v) BY_VECTOR(vlog10, v)(v)
#define vpow(a, b) BY_VECTOR(vpow, a)(a, b)
#define vsinh(v) BY_VECTOR(vsinh, v)(v)
#define vcosh(v) BY_VECTOR(vcosh, v)(v)
#define vtanh(v) BY_VECTOR(vtanh, v)(v)
#define vsigmoid(v) BY_VECTOR(vsigmoid, v)(v)
#define verf(v) BY_VECTOR(verf, v)(v)
#define vnormal_cdf(v, density) BY_VECTOR(vnormal_cdf, v)(v, density)

/* Polynomials, constant term first: each is the Chebyshev approximation of the function named. */

/* (exp(r) - 1 - r) / r^2, for |r| <= log(2) / 2 */
static const float exp_terms_f32[] = {0.5f, 0.16666576f, 0.041666556f, 0.008363179f, 0.0013926184f};
static const double exp_terms_f64[] = {
    0.5000000000000001,     0.16666666666666669,    0.04166666666662413,    0.008333333333330062,
    0.0013888888917213717,  0.00019841269863053618, 2.4801521295954376e-05, 2.7557268459997064e-06,
    2.7620088445409746e-07, 2.510038549551032e-08};

/* (2 atanh(s) / s - 2) / s^2 in s^2, for |s| <= 3 - 2 sqrt(2) */
static const float log_terms_f32[] = {0.66666687f, 0.3998878f, 0.2957995f};
static const double log_terms_f64[] = {
    0.666666666666667,   0.39999999999899505, 0.28571428625975487, 0.2222221113479508,
    0.18182889125261723, 0.15331721600556042, 0.14616449685043406};

/* (2 atanh(s) / s - 2 - 2 s^2 / 3) / s^4 in s^2, likewise */
static const float pow_terms_f32[] = {0.40000015f, 0.2856224f, 0.23048154f};
static const double pow_terms_f64[] = {
    0.4, 0.28571428571429364, 0.22222222221656232, 0.18181818335314404,
    0.15384594970895457, 0.13334804238225345, 0.1170624854092238, 0.11723051028097796};

/* erf(x) / x - 1 in x^2, for |x| <= 1 */
static const float erf_terms_f32[] = {0.12837917f,   -0.37612626f,    0.11283594f,  -0.026854211f,
                                      0.0051890872f, -0.00080168643f, 7.875875e-05f};
static const double erf_terms_f64[] = {
    0.12837916709551256,    -0.37612638903183543,    0.11283791670945006,    -0.02686617064323777,
    0.0052239776071164225,  -0.0008548325975389692,  0.00012055294904839707, -1.492473690741966e-05,
    1.6447424703317362e-06, -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10};

/* erfc(x) exp(x^2) in (x - 2) / (x + 2), for x from 1 to where erf rounds to 1 */
static const float erfc_terms_f32[] = {0.25539568f,   -0.42718598f, 0.2416582f,    -0.07896831f,
                                       0.0037323718f, 0.00681114f,  -0.0008379754f};
static const double erfc_terms_f64[] = {
    0.25539567631050575,     -0.4271858474139579,    0.24165819424246987,    -0.07897858101585253,
    0.00373289240349224,     0.006997461747753573,   -0.0008471431980760424, -0.0009819773208131022,
    4.3554202452705896e-05,  0.00017436697232946864, 2.754312818566672e-05,  -2.7647305443610053e-05,
    -1.4067532694582058e-05, 1.820143195975009e-06,  3.917059299925389e-06};

/* erfc(x / sqrt(2)) exp(x^2 / 2) / 2 in (x - 3) / (x + 3), for x from 0 to where erfc underflows */
static const float normal_tail_terms_f32[] = {
    0.12151391f, -0.20640248f, 0.12322735f, -0.046215482f, 0.0061088237f, 0.002907881f, -0.0009062083f,
    -0.00031413606f, 3.193956e-05f};
static const double normal_tail_terms_f64[] = {
    0.12151394835556217, -0.20640261200847704, 0.1232249503153483, -0.046213457519606274,
    0.006133359686647585, 0.0029059147111278323, -0.0009908381644078593, -0.00034557015667351044,
    0.00013154222122752622, 6.849506662896393e-05, -1.2597003505506291e-05, -1.5343700175966226e-05,
    -1.2404937251818667e-06, 2.864071834820499e-06, 1.193471463030052e-06, -2.3581604351502173e-07,
    -3.771917635603984e-07, -9.199493674760419e-08, 5.868586722386399e-08, 4.4618940102164526e-08,
    2.225367479129558e-09, -7.275320078542818e-09, -2.1107826287178543e-09};

/* Constants as sums of parts. The logarithms' first parts are short, so that their multiples are exact. */
static const float log2_parts_f32[] = {0x1.62e4p-1f, 0x1.7f7d1cp-20f};
static const double log2_parts_f64[] = {0x1.62e42fefa4p-1, -0x1.8432a1b0e2634p-43};
static const float log10_of_2_parts_f32[] = {0x1.344p-2f, 0x1.3509f8p-18f};
static const double log10_of_2_parts_f64[] = {0x1.34413509f7p-2, 0x1.3fde623e2566bp-43};
static const float two_thirds_parts_f32[] = {0x1.555556p-1f, -0x1.555556p-26f};
static const double two_thirds_parts_f64[] = {0x1.5555555555555p-1, 0x1.5555555555555p-55};

/* For the bodies of templates. */
#define BY_PRECISION(for_float, for_double) ((real)(REAL_BITS == 32 ? (for_float) : (for_double)))
#define LIBM(function) _Generic((real)0, float: function##f, double: function)
#define FRACTION_BITS (REAL_BITS == 32 ? 23 : 52)
#define EXPONENT_BIAS (REAL_BITS == 32 ? 127 : 1023)
/* Adding this rounds a small number to an integer, and leaves that integer in the low bits of the sum. */
#define ROUNDER BY_PRECISION(0x1.8p23, 0x1.8p52)
#define NORMAL_EXP_RANGE BY_PRECISION(87, 708)
#define POLYNOMIAL(terms, x) NAME(vhorner)(NAME(terms), sizeof NAME(terms) / sizeof(real), x)

#define LG_TEMPLATE "vector_math_body.h"
#include "template.h"

#endif
