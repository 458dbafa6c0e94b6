/* The circular functions of vectors, and their inverses. Special values are treated as in vector_math.h.
 *
 * The error is below 3 ulp for vsin, vcos, vatan and vatan2, and 4 ulp for vtan, vasin and vacos.
 */
#ifndef LG_TRIGONOMETRY_H
#define LG_TRIGONOMETRY_H

#include "vector_math.h"

#define vsin(v) BY_VECTOR(vsin, v)(v)
#define vcos(v) BY_VECTOR(vcos, v)(v)
#define vtan(v) BY_VECTOR(vtan, v)(v)
#define vasin(v) BY_VECTOR(vasin, v)(v)
#define vacos(v) BY_VECTOR(vacos, v)(v)
#define vatan(v) BY_VECTOR(vatan, v)(v)
#define vatan2(y, x) BY_VECTOR(vatan2, y)(y, x)

/* Chebyshev approximations, constant term first. */

/* (sin(r) / r - 1) / r^2 and (cos(r) - 1) / r^2 in r^2, for |r| <= pi / 4 */
static const float sin_terms_f32[] = {-0.16666664f, 0.008332743f, -0.00019586882f};
static const double sin_terms_f64[] = {
    -0.16666666666666666,   0.008333333333330901,   -0.00019841269836686008,
    2.7557316064986773e-06, -2.505112403138208e-08, 1.59175674789068e-10};
static const float cos_terms_f32[] = {-0.5f, 0.04166665f, -0.0013887578f, 2.4462444e-05f};
static const double cos_terms_f64[] = {
    -0.5, 0.04166666666666664, -0.0013888888888880613, 2.4801587293566486e-05,
    -2.755731552232423e-07, 2.087587977508042e-09, -1.1367589022546392e-11};

/* (atan(t) / t - 1) / t^2 in t^2, for |t| <= tan(pi / 8) */
static const float atan_terms_f32[] = {-0.3333333f, 0.1999954f, -0.14263931f, 0.107434675f, -0.06451055f};
static const double atan_terms_f64[] = {
    -0.3333333333333333,   0.19999999999995505, -0.1428571428466294,  0.1111111101496664,
    -0.09090904566354399,  0.07692182917461161, -0.06664507597561675, 0.05858115476299884,
    -0.050852748016420944, 0.03922660551087136, -0.01917070039374299};

/* pi / 2 as a sum of parts, which are short, so that small multiples are exact. */
static const float half_pi_parts_f32[] = {0x1.922p+0f, -0x1.2aep-18f, -0x1.deap-31f, 0x1.184698p-44f};
static const double half_pi_parts_f64[] = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                                           0x1.b839a252049c1p-104};

#define LG_TEMPLATE "trigonometry_body.h"
#include "template.h"

#endif
