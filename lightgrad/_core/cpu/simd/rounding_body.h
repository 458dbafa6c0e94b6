/* Rounding to integers, and division with a remainder, for one floating type. All results are NumPy's. */

/* Halves go to the even neighbour. From `whole` on, every number is an integer. */
INLINE vreal NAME(vround)(vreal x) {
    const real whole = BY_PRECISION(0x1p23, 0x1p52);
    return vselect(vabs(x) < whole, vcopysign((vabs(x) + whole) - whole, x), x);
}

INLINE vreal NAME(vfloor)(vreal x) {
    vreal nearest = NAME(vround)(x);
    return vselect(nearest > x, nearest - 1, nearest);
}

INLINE vreal NAME(vceil)(vreal x) { return -NAME(vfloor)(-x); }

INLINE vreal NAME(vtrunc)(vreal x) { return vcopysign(NAME(vfloor)(vabs(x)), x); }

/* C's fmod, which is exact. The rounded quotient is right, or one too large. */
INLINE vreal NAME(vfmod)(vreal a, vreal b) {
#ifdef HAS_FMA
    vreal divisor = vabs(b), quotient = NAME(vfloor)(vabs(a) / divisor);
    vreal rest = vfma(-quotient, divisor, vabs(a));
    rest = vcopysign(vselect(rest < 0, rest + divisor, rest), a);
    vmask unusual = ~((quotient < BY_PRECISION(0x1p23, 0x1p52)) & (divisor < (real)INFINITY));
    return UNLIKELY(vany(unusual)) ? NAME(vby_libm)(LIBM(fmod), a, b, unusual, rest) : rest;
#else
    return NAME(vby_libm)(LIBM(fmod), a, b, ~(vmask){0}, a);
#endif
}

/* Where fmod's result does not have the divisor's sign, as Python's has. */
INLINE vmask NAME(vagainst)(vreal rest, vreal b) { return ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)); }

INLINE vreal NAME(vremainder)(vreal a, vreal b) {
    vreal rest = NAME(vfmod)(a, b);
    return vselect(NAME(vagainst)(rest, b), rest + b, vcopysign(rest, b));
}

/* floor(a / b) would be one too large where the quotient rounds up to an integer. */
INLINE vreal NAME(vfloor_divide)(vreal a, vreal b) {
    vreal rest = NAME(vfmod)(a, b), plain = a / b;
    vreal quotient = (a - rest) / b - vkeep(NAME(vagainst)(rest, b), vconst(1));
    vreal below = NAME(vfloor)(quotient);
    vreal nearest = vselect(quotient - below > (real)0.5, below + 1, below);
    return vselect(b == 0, plain, vselect(quotient == 0, vcopysign(quotient, plain), nearest));
}
