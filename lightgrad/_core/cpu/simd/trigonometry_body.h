/* The functions of trigonometry.h, for one floating type. */

/* `result`, but function(size) where that is so large that its multiples of pi's parts are not exact. */
static __attribute__((noinline, cold, unused)) vreal NAME(vhuge_by_libm)(double (*function)(double),
                                                                         vreal size, vmask lanes,
                                                                         vreal result) {
    for (int lane = 0; lane < LANES; lane++)
        if (lanes[lane]) result[lane] = function(size[lane]);
    return result;
}

INLINE vreal NAME(vunless_huge)(double (*function)(double), vreal size, vreal result) {
    vmask huge = size > BY_PRECISION(6e3, 1e6);
    return UNLIKELY(vany(huge)) ? NAME(vhuge_by_libm)(function, size, huge, result) : result;
}

/* Finds size = n pi / 2 + r with |r| <= pi / 4. Gives r's sine and cosine, and returns n in the low bits.
 * With `careful`, r is rounded only once. */
INLINE vbits NAME(vquadrant)(vreal size, int careful, vreal *sine, vreal *cosine) {
    vreal rounded = size * (real)0.6366197723675814 + ROUNDER;
    vreal n = rounded - ROUNDER, r = size, lost = -n * NAME(half_pi_parts)[3];
    for (int part = 0; part < 3; part++) {
        vreal multiple = n * NAME(half_pi_parts)[part], rest = r - multiple;
        if (careful && part > 0) lost += (r - rest) - multiple;
        r = rest;
    }
    r += lost;
    vreal square = r * r;
    *sine = r * square * POLYNOMIAL(sin_terms, square) + r;
    *cosine = square * POLYNOMIAL(cos_terms, square) + 1;
    return (vbits)rounded;
}

/* sin(size + quarters * pi / 2) */
LONG vreal NAME(vsine)(vreal size, int quarters) {
    vreal sine, cosine;
    vbits quadrant = NAME(vquadrant)(size, 0, &sine, &cosine) + quarters;
    vreal result = vselect((quadrant & 1) == 0, sine, cosine);
    return (vreal)((vbits)result ^ (quadrant >> 1 << (REAL_BITS - 1)));
}

/* An odd function of x, from its value at |x|. */
INLINE vreal NAME(vodd)(vreal value, vreal x) {
    return (vreal)((vbits)value ^ ((vbits)x & (vbits)vconst(-0.0)));
}

INLINE vreal NAME(vsin)(vreal x) {
    return NAME(vodd)(NAME(vunless_huge)(sin, vabs(x), NAME(vsine)(vabs(x), 0)), x);
}

INLINE vreal NAME(vcos)(vreal x) { return NAME(vunless_huge)(cos, vabs(x), NAME(vsine)(vabs(x), 1)); }

INLINE vreal NAME(vtan)(vreal x) {
    vreal sine, cosine;
    vmask even = (NAME(vquadrant)(vabs(x), 1, &sine, &cosine) & 1) == 0;
    vreal result = vselect(even, sine, -cosine) / vselect(even, cosine, sine);
    return NAME(vodd)(NAME(vunless_huge)(tan, vabs(x), result), x);
}

/* The angle of the point (x, height), for a height >= 0. It is measured from the nearest multiple of pi / 4.
 * The two must not both be tiny, or both so large that their sum overflows. */
LONG vreal NAME(vangle)(vreal height, vreal x) {
    const real bound = 0.41421356237309503; /* tan(pi / 8) */
    vreal width = vabs(x);
    vmask flat = height <= bound * width, steep = width < bound * height;
    vreal t = vselect(flat, height, vselect(steep, -width, height - width)) /
              vselect(flat, width, vselect(steep, height, height + width));
    vreal quarters = vkeep(~flat, vselect(steep, vconst(1), vconst(0.5)));
    t = vselect(x < 0, -t, t);
    quarters = vselect(x < 0, 2 - quarters, quarters);
    const real *parts = NAME(half_pi_parts);
    vreal rest = t * (t * t) * POLYNOMIAL(atan_terms, t * t) + quarters * (parts[1] + parts[2]);
    return quarters * parts[0] + (t + rest);
}

INLINE vreal NAME(vatan)(vreal x) { return vcopysign(NAME(vangle)(vabs(x), vconst(1)), x); }

INLINE vreal NAME(vasin)(vreal x) { return vcopysign(NAME(vangle)(vabs(x), vsqrt((1 - x) * (1 + x))), x); }

INLINE vreal NAME(vacos)(vreal x) { return NAME(vangle)(vsqrt((1 - x) * (1 + x)), x); }

INLINE vreal NAME(vatan2)(vreal y, vreal x) {
    vreal result = vcopysign(NAME(vangle)(vabs(y), x), y), sum = vabs(y) + vabs(x);
    vmask unusual = ~((sum > BY_PRECISION(0x1p-100, 0x1p-960)) & (sum < (real)INFINITY));
    return UNLIKELY(vany(unusual)) ? NAME(vby_libm)(LIBM(atan2), y, x, unusual, result) : result;
}
