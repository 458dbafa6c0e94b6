/* The functions of vector_math.h, for one floating type. */

/* Horner's rule in x^2, on pairs of terms: as many operations as in x, but half as many in a row. */
INLINE vreal NAME(vhorner)(const real *terms, int count, vreal x) {
    int power = (count - 1) & ~1;
    vreal sum = power + 1 < count ? terms[power + 1] * x + terms[power] : vsplat(terms[power]);
#pragma GCC unroll 8
    for (power -= 2; power >= 0; power -= 2) sum = sum * (x * x) + (terms[power + 1] * x + terms[power]);
    return sum;
}

/* 2^n, for an integer n that is the exponent of a normal number. */
INLINE vreal NAME(vpower_of_two)(vreal n) {
    return (vreal)((vbits)(n + (ROUNDER + EXPONENT_BIAS)) << FRACTION_BITS);
}

/* v * 2^n rounded once, for v near 1 and an integer n of up to twice that size. */
INLINE vreal NAME(vscale)(vreal v, vreal n) {
#if defined(__AVX512F__) && REAL_BITS == 32
    return _mm512_scalef_ps(v, n);
#elif defined(__AVX512F__)
    return _mm512_scalef_pd(v, n);
#else
    vbits biased = (vbits)(n + (ROUNDER + 2 * EXPONENT_BIAS));
    vbits half = biased >> 1;
    return v * (vreal)(half << FRACTION_BITS) * (vreal)((biased - half) << FRACTION_BITS);
#endif
}

/* Finds an integer n and a small q with exp(x) = 2^n (1 + q), and returns q. */
INLINE vreal NAME(vexp_split)(vreal x, vreal *n) {
    *n = (x * (real)1.4426950408889634 + ROUNDER) - ROUNDER;
    vreal r = x - *n * NAME(log2_parts)[0] - *n * NAME(log2_parts)[1];
    return r * r * POLYNOMIAL(exp_terms, r) + r;
}

/* Within NORMAL_EXP_RANGE of zero, exp(x) is a normal number. */
INLINE vreal NAME(vexp_normal)(vreal x) {
    vreal n, q = NAME(vexp_split)(x, &n);
    return (1 + q) * NAME(vpower_of_two)(n);
}

LONG vreal NAME(vexp_weight)(vreal x) { return vkeep(~(x < -NORMAL_EXP_RANGE), NAME(vexp_normal)(x)); }

#ifdef __AVX512F__ /* there the general case costs no more than a test for it */
INLINE vreal NAME(vexp)(vreal x) {
#else
OUTLINED vreal NAME(vexp_anywhere)(vreal x) {
#endif
    /* Lanes that give zero, such as masked scores, are set aside: an underflow is slow on some processors. */
    vmask nonzero = ~(x < BY_PRECISION(-104, -746));
    vreal bounded = vmin(vconst(BY_PRECISION(89, 710)), vkeep(nonzero, x));
    vreal n, q = NAME(vexp_split)(bounded, &n);
    return vkeep(nonzero, NAME(vscale)(1 + q, n));
}

#ifndef __AVX512F__
LONG vreal NAME(vexp)(vreal x) {
    return LIKELY(!vany(vabs(x) > NORMAL_EXP_RANGE)) ? NAME(vexp_normal)(x) : NAME(vexp_anywhere)(x);
}
#endif

LONG vreal NAME(vexpm1)(vreal x) {
    const real settled = BY_PRECISION(18, 38); /* beyond this, either the 1 or the exponential is lost */
    vreal n, q = NAME(vexp_split)(vmin(vconst(settled), vmax(vconst(-settled), x)), &n);
    vreal scale = NAME(vpower_of_two)(n);
    vreal result = vcopysign(scale * q + (scale - 1), x);
    return UNLIKELY(vany(x > settled)) ? vselect(x > settled, NAME(vexp)(x), result) : result;
}

LONG vreal NAME(vsigmoid)(vreal x) {
    vreal small = NAME(vexp)(-vabs(x));
    return vselect(x < 0, small, vconst(1)) / (1 + small);
}

/* exp(|x|) / 2, which overflows later than exp does. Also gives the parts of exp(|x|). */
INLINE vreal NAME(vhalf_exp)(vreal x, vreal *n, vreal *q) {
    *q = NAME(vexp_split)(vmin(vconst(BY_PRECISION(90, 711)), vabs(x)), n);
    return NAME(vscale)(1 + *q, *n - 1);
}

INLINE vreal NAME(vcosh)(vreal x) {
    vreal n, q, half = NAME(vhalf_exp)(x, &n, &q);
    return half + (real)0.25 / half;
}

/* Near zero, (e - 1 / e) / 2 would cancel. With m = e - 1 it is (m + m / (m + 1)) / 2. */
INLINE vreal NAME(vsinh)(vreal x) {
    vreal n, q, half = NAME(vhalf_exp)(x, &n, &q);
    vreal scale = NAME(vpower_of_two)(n), m = scale * q + (scale - 1);
    vmask small = n < 3;
    vreal quotient = vselect(small, m, vconst(-0.25)) / vselect(small, m + 1, half);
    return vcopysign(vselect(small, (m + quotient) * (real)0.5, half + quotient), x);
}

LONG vreal NAME(vtanh)(vreal x) {
    vreal bounded = vmin(vconst(BY_PRECISION(10, 20)), vabs(x));
    vreal n, q = NAME(vexp_split)(2 * bounded, &n);
    vreal scale = NAME(vpower_of_two)(n);
    vreal exp_minus_one = scale * q + (scale - 1);
    return vcopysign(exp_minus_one / (exp_minus_one + 2), x);
}

/* Finds an integer n and an f with x = 2^n (1 + f) and sqrt(1/2) <= 1 + f < sqrt(2), for a positive normal x.
 * Returns f. */
INLINE vreal NAME(vlog_split)(vreal x, vreal *n) {
    vbits one = (vbits)vconst(1);
    vbits exponent = ((vbits)x + (one - (vbits)vconst(0.7071067811865476))) >> FRACTION_BITS;
    *n = (vreal)(exponent | (vbits)vconst(ROUNDER)) - (ROUNDER + EXPONENT_BIAS);
    return (vreal)((vbits)x - (exponent << FRACTION_BITS) + one) - 1;
}

/* a * b + c. Left to the compiler, the inlined and outlined copies of a formula may fuse differently. */
INLINE vreal NAME(vmultiply_add)(vreal a, vreal b, vreal c) {
#ifdef HAS_FMA
    return vfma(a, b, c);
#else
    return a * b + c;
#endif
}

/* The logarithm of x * 2^shift, for a positive normal x. The base is 2 or 10, or 0 for e. */
INLINE vreal NAME(vlog_normal)(vreal x, vreal shift, int base) {
    vreal n, f = NAME(vlog_split)(x, &n);
    n += shift;

    /* log(1 + f) = 2 atanh(s), and 2 s = f - s f */
    vreal s = f / (2 + f);
    vreal factor = f - s * s * POLYNOMIAL(log_terms, s * s), natural = NAME(vmultiply_add)(-s, factor, f);
    if (base == 2) return n + natural * (real)1.4426950408889634;
    if (base == 10) {
        vreal rest = NAME(vmultiply_add)(natural, vconst(0.4342944819032518), n * NAME(log10_of_2_parts)[1]);
        return n * NAME(log10_of_2_parts)[0] + rest;
    }
    return n * NAME(log2_parts)[0] + (f - NAME(vmultiply_add)(s, factor, n * -NAME(log2_parts)[1]));
}

OUTLINED vreal NAME(vlog_anywhere)(vreal x, int base) {
    vmask small = x < BY_PRECISION(FLT_MIN, DBL_MIN);
    vreal result = NAME(vlog_normal)(vselect(small, x * (real)0x1p64, x), vkeep(small, vconst(-64)), base);
    result = vselect(x == 0, vconst(-INFINITY), result);
    return vselect(x < 0, vconst(NAN), vselect(x < (real)INFINITY, result, x));
}

LONG vreal NAME(vlog_to_base)(vreal x, int base) {
    vmask unusual = (x < BY_PRECISION(FLT_MIN, DBL_MIN)) | ~(x < (real)INFINITY);
    return LIKELY(!vany(unusual)) ? NAME(vlog_normal)(x, vconst(-0.0), base) : NAME(vlog_anywhere)(x, base);
}

INLINE vreal NAME(vlog)(vreal x) { return NAME(vlog_to_base)(x, 0); }
INLINE vreal NAME(vlog2)(vreal x) { return NAME(vlog_to_base)(x, 2); }
INLINE vreal NAME(vlog10)(vreal x) { return NAME(vlog_to_base)(x, 10); }

/* What the rounding of 1 + x loses is put back, times the logarithm's slope. */
LONG vreal NAME(vlog1p)(vreal x) {
    vreal sum = 1 + x;
    vreal correction = vkeep((sum > 0) & (sum < (real)INFINITY), (x - (sum - 1)) / sum);
    return vselect(x == 0, x, NAME(vlog)(sum) + correction);
}

/* `result`, but function(a, b) in some lanes: the rare cases that are left to libm. */
static __attribute__((noinline, unused)) vreal NAME(vby_libm)(real (*function)(real, real), vreal a, vreal b,
                                                              vmask lanes, vreal result) {
    for (int lane = 0; lane < LANES; lane++)
        if (lanes[lane]) result[lane] = function(a[lane], b[lane]);
    return result;
}

#ifdef HAS_FMA

/* The next two return a rounded result, and add what the rounding lost to `lost`. */

INLINE vreal NAME(vproduct)(vreal a, vreal b, vreal *lost) {
    vreal product = vfma(a, b, vconst(0)); /* unlike a * b, this cannot be fused into a later addition */
    *lost += vfma(a, b, -product);
    return product;
}

INLINE vreal NAME(vordered_sum)(vreal larger, vreal smaller, vreal *lost) {
    vreal sum = larger + smaller;
    *lost += smaller - (sum - larger);
    return sum;
}

/* log(x) as the result plus `low`, which together have about ten bits more than a real. */
INLINE vreal NAME(vlog_extended)(vreal x, vreal *low) {
    /* log(1 + f) = 2 s + 2 s^3 / 3 + s^5 P(s^2), with s = f / (2 + f) */
    vreal n, f = NAME(vlog_split)(x, &n);
    vreal divisor_low = vconst(-0.0), divisor = NAME(vordered_sum)(vconst(2), f, &divisor_low);
    vreal inverse = 1 / divisor, s = vfma(f, inverse, vconst(0));
    vreal s_low = (vfma(-s, divisor, f) - s * divisor_low) * inverse;

    vreal square_low = vconst(-0.0), square = NAME(vproduct)(s, s, &square_low);
    vreal cube_low = square_low * s, cube = NAME(vproduct)(square, s, &cube_low);
    vreal rest = cube * (square * POLYNOMIAL(pow_terms, square) + NAME(two_thirds_parts)[1]);
    vreal lost = cube_low * NAME(two_thirds_parts)[0] + n * NAME(log2_parts)[1];
    lost += s_low * (2 + 2 * (square + square * square));
    vreal cubic = NAME(vproduct)(cube, vsplat(NAME(two_thirds_parts)[0]), &lost);

    vreal sum = NAME(vordered_sum)(n * NAME(log2_parts)[0], 2 * s, &lost);
    sum = NAME(vordered_sum)(sum, cubic, &lost);
    *low = vconst(-0.0);
    return NAME(vordered_sum)(sum, rest + lost, low);
}

INLINE vreal NAME(vpow)(vreal a, vreal b) {
    vreal size = vabs(a);
    vreal log_low, log = NAME(vlog_extended)(size, &log_low);
    vreal exponent_low = b * log_low, exponent = NAME(vproduct)(b, log, &exponent_low);
    vreal n, q = NAME(vexp_split)(exponent, &n);
    vreal result = (1 + (q + exponent_low * (1 + q))) * NAME(vpower_of_two)(n);

    vmask in_range = (size >= BY_PRECISION(FLT_MIN, DBL_MIN)) & (size < (real)INFINITY) &
                     (vabs(exponent) < NORMAL_EXP_RANGE);
    if (LIKELY(!vany(~in_range | (a < 0)))) return result;

    vreal rounded = b + ROUNDER; /* its lowest bit is the parity of b */
    vmask integral = (rounded - ROUNDER == b) & (vabs(b) < ROUNDER / 3);
    result = (vreal)((vbits)result | ((vbits)a & ((vbits)rounded << (REAL_BITS - 1))));
    vmask zero = ((vbits)a == 0) & (b > 0);
    vmask unusual = ~(zero | (in_range & (integral | (a > 0))));
    result = vkeep(~zero, result);
    return vany(unusual) ? NAME(vby_libm)(LIBM(pow), a, b, unusual, result) : result;
}

#else

INLINE vreal NAME(vpow)(vreal a, vreal b) { return NAME(vby_libm)(LIBM(pow), a, b, ~(vmask){0}, a); }

#endif

LONG vreal NAME(verf)(vreal x) {
    vreal size = vmin(vconst(BY_PRECISION(4, 6)), vabs(x));
    vreal square = size * size;
    vreal near_zero = size * POLYNOMIAL(erf_terms, square) + size;
    vreal n, q = NAME(vexp_split)(-square, &n);
    vreal scaled_tail = POLYNOMIAL(erfc_terms, (size - 2) / (size + 2)) * NAME(vpower_of_two)(n);
    vreal near_one = 1 - (scaled_tail * q + scaled_tail);
    return vcopysign(vselect(size < 1, near_zero, near_one), x);
}

/* The standard normal distribution function, and its density, which shares the exponential. */
LONG vreal NAME(vnormal_cdf)(vreal x, vreal *density) {
    vreal size = vmin(vconst(BY_PRECISION(14.5, 39)), vabs(x));
    vreal n, q = NAME(vexp_split)((real)-0.5 * size * size, &n);
    vreal bell = NAME(vscale)(1 + q, n);
    vreal tail = bell * POLYNOMIAL(normal_tail_terms, (size - 3) / (size + 3));
    *density = bell * (real)0.3989422804014327;
    return vselect(x < 0, tail, 1 - tail);
}
