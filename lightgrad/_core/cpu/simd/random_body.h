/* Uniform and normal draws, for one wide type. Element i takes the i-th run of REAL_BITS of the stream.
 * Every step is rounded alone, so that the results are the same with or without FMA, and on a GPU. */

/* In [0, 1), from the leading 24 or 52 bits. */
INLINE vreal NAME(fraction)(vbits bits) {
#if REAL_BITS == 32
    return __builtin_convertvector((vmask)(bits >> 8), vreal) * 0x1p-24f;
#else
    return (vreal)(bits >> 12 | (vbits)vconst(1)) - 1;
#endif
}

/* sqrt(-2 log(u)) for a u in (0, 1]. A float32 u takes 31 bits, so that the tails reach 6.5 deviations. */
INLINE vreal NAME(radius)(vbits bits) {
#if REAL_BITS == 32
    const vreal u = __builtin_convertvector((vmask)(bits >> 1 | 1), vreal) * 0x1p-31f;
#else
    const vreal u = 1 - NAME(fraction)(bits);
#endif
    vreal n, f = NAME(vlog_split)(u, &n), s = f / (2 + f), square = s * s, sum = vconst(0);
    UNROLLED for (int odd = REAL_BITS == 32 ? 9 : 19; odd > 0; odd -= 2) /* log(1 + f) = 2 atanh(s) */
        sum = NAME(vtimes)(sum, square) + (real)(-4.0 / odd);
    return vsqrt(NAME(vtimes)(sum, s) + NAME(vtimes)(n, vconst(-2 * 0.6931471805599453)));
}

/* Box and Muller's pair. The angle is within pi / 4 of an axis, which two spare bits choose. */
INLINE void NAME(normal_pair)(vbits radial, vbits angular, vreal *x, vreal *y) {
    const vreal angle = (NAME(fraction)(angular) - (real)0.5) * (real)1.5707963267948966;
    vreal square = angle * angle, series = vconst(1);
    UNROLLED for (int k = REAL_BITS == 32 ? 8 : 16; k > 0; k -= 2)
        series = 1 - NAME(vtimes)(series, square * (real)(1.0 / (k * (k + 1))));
    const vreal sine = angle * series, cosine = vsqrt(1 - NAME(vtimes)(sine, sine));
    const vreal radius = (vreal)((vbits)NAME(radius)(radial) ^ angular << (REAL_BITS - 1));
    const vmask swapped = (angular & 2) != 0;
    *x = radius * vselect(swapped, sine, cosine);
    *y = radius * vselect(swapped, cosine, sine);
}

INLINE void NAME(draw)(real *tile, lg_distribution d, int64_t first, int64_t count, int is_normal) {
    for (int64_t done = 0; done < count; done += 2 * LANES) {
        vu64 low, high;
        draw_blocks(d.stream, (first + done) / (128 / REAL_BITS), &low, &high);
        vreal x = NAME(fraction)((vbits)low), y = NAME(fraction)((vbits)high);
        if (is_normal) NAME(normal_pair)((vbits)low, (vbits)high, &x, &y);
        x = NAME(vtimes)(x, vconst(d.scale)) + (real)d.shift;
        y = NAME(vtimes)(y, vconst(d.scale)) + (real)d.shift;
        store_blocks(tile + done, (vf64)x, (vf64)y);
    }
}

static void NAME(uniform)(void *tile, const lg_distribution *distribution, int64_t first, int64_t count) {
    NAME(draw)(tile, *distribution, first, count, 0);
}

static void NAME(normal)(void *tile, const lg_distribution *distribution, int64_t first, int64_t count) {
    NAME(draw)(tile, *distribution, first, count, 1);
}
