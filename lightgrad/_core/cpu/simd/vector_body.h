/* The operations of vector.h, for one floating type. */

#if REAL_BITS == 32
#define PACKED(operation) X86(operation##_ps)
#else
#define PACKED(operation) X86(operation##_pd)
#endif

INLINE real NAME(load_scalar)(const real *source) { return *source; }

INLINE void NAME(store_scalar)(real *target, real x) { *target = x; }

INLINE vreal NAME(vload)(const real *source) {
    vreal v;
    memcpy(&v, source, sizeof v);
    return v;
}

INLINE void NAME(vstore)(real *target, vreal v) {
    typedef real unaligned __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));
    *(unaligned *)target = v; /* unlike memcpy, this is known not to change integers and pointers */
}

INLINE vreal NAME(vload_partial)(const real *source, int64_t count) {
    if (LIKELY(count >= LANES)) return NAME(vload)(source);
    return (vreal)vload_bytes(source, count * (int64_t)sizeof(real));
}

INLINE void NAME(vstore_partial)(real *target, vreal v, int64_t count) {
    if (LIKELY(count >= LANES))
        NAME(vstore)(target, v);
    else
        vstore_bytes(target, (vu64)v, count * (int64_t)sizeof(real));
}

/* Subtracting zero is free, and keeps the sign of -0. */
INLINE vreal NAME(vsplat)(real x) { return x - (vreal){0}; }

/* 0, 1, 2, ... */
INLINE vmask NAME(vlane_numbers)(void) {
    static const LG_JOIN(LG_JOIN(int, REAL_BITS), _t) numbers[] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                                     8, 9, 10, 11, 12, 13, 14, 15};
    vmask v;
    memcpy(&v, numbers, sizeof v);
    return v;
}

INLINE vreal NAME(vselect)(vmask mask, vreal a, vreal b) {
    return (vreal)((mask & (vmask)a) | (~mask & (vmask)b));
}

INLINE vreal NAME(vkeep)(vmask mask, vreal v) { return (vreal)(mask & (vmask)v); }

INLINE vreal NAME(vkeep_first)(vreal v, int64_t count, real other) {
    if (LIKELY(count >= LANES)) return v;
    return NAME(vselect)(NAME(vlane_numbers)() < (int32_t)count, v, NAME(vsplat)(other));
}

#ifdef X86
INLINE vreal NAME(vmax)(vreal a, vreal b) { return PACKED(max)(a, b); }
INLINE vreal NAME(vmin)(vreal a, vreal b) { return PACKED(min)(a, b); }
INLINE vreal NAME(vsqrt)(vreal v) { return PACKED(sqrt)(v); }
INLINE void NAME(vstream)(real *target, vreal v) { PACKED(stream)(target, v); }
#else
INLINE void NAME(vstream)(real *target, vreal v) { NAME(vstore)(target, v); }
INLINE vreal NAME(vmax)(vreal a, vreal b) { return NAME(vselect)(a > b, a, b); }
INLINE vreal NAME(vmin)(vreal a, vreal b) { return NAME(vselect)(a < b, a, b); }
INLINE vreal NAME(vsqrt)(vreal v) {
    for (int lane = 0; lane < LANES; lane++) v[lane] = REAL_BITS == 32 ? sqrtf(v[lane]) : sqrt(v[lane]);
    return v;
}
#endif

#if defined(HAS_FMA) && defined(X86)
INLINE vreal NAME(vfma)(vreal a, vreal b, vreal c) { return PACKED(fmadd)(a, b, c); }
#elif defined(HAS_FMA)
INLINE vreal NAME(vfma)(vreal a, vreal b, vreal c) {
    for (int lane = 0; lane < LANES; lane++)
        c[lane] = REAL_BITS == 32 ? fmaf(a[lane], b[lane], c[lane]) : fma(a[lane], b[lane], c[lane]);
    return c;
}
#endif

/* Unlike a * b, this cannot be fused into a later addition. */
INLINE vreal NAME(vtimes)(vreal a, vreal b) {
#if defined(HAS_FMA) && defined(__clang__) /* it would see that adding -0 changes nothing */
    static const volatile real nothing = -0.0;
    return NAME(vfma)(a, b, NAME(vsplat)(nothing));
#elif defined(HAS_FMA)
    return NAME(vfma)(a, b, -(vreal){0});
#else
    return a * b;
#endif
}

INLINE vreal NAME(vmaximum)(vreal a, vreal b) { return NAME(vselect)(a != a, a, NAME(vmax)(a, b)); }

INLINE vreal NAME(vminimum)(vreal a, vreal b) { return NAME(vselect)(a != a, a, NAME(vmin)(a, b)); }

INLINE vreal NAME(vabs)(vreal v) { return (vreal)((vmask)v & ~(vmask)NAME(vsplat)(-0.0)); }

INLINE vreal NAME(vcopysign)(vreal v, vreal sign) {
    return NAME(vselect)((vmask)NAME(vsplat)(-0.0), sign, v);
}

INLINE vreal NAME(vpermute)(vreal v, vmask sources) {
#ifdef __clang__
    vreal permuted = v;
    for (int lane = 0; lane < LANES; lane++) permuted[lane] = v[sources[lane]];
    return permuted;
#else
    return __builtin_shuffle(v, sources);
#endif
}

INLINE vreal NAME(vswap)(vreal v, int distance) {
    return NAME(vpermute)(v, NAME(vlane_numbers)() ^ distance);
}

/* Transposes the 2 x 2 blocks that `a` and `b` form from runs of `distance` lanes. */
INLINE void NAME(vexchange)(vreal *a, vreal *b, int distance) {
    vreal low = *a, high = *b;
#ifdef __clang__
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
        if (lane & distance)
            low[lane] = (*b)[lane ^ distance];
        else
            high[lane] = (*a)[lane ^ distance];
    }
#else
    vmask lane = NAME(vlane_numbers)();
    vmask low_sources = lane + (((lane & distance) != 0) & (LANES - distance));
    low = __builtin_shuffle(*a, *b, low_sources);
    high = __builtin_shuffle(*a, *b, low_sources + distance);
#endif
    *a = low;
    *b = high;
}

/* Transposes LANES vectors. It only moves bits, so they may hold integers too. */
INLINE void NAME(vtranspose)(vreal *square) {
    UNROLLED for (int level = 0; level < __builtin_ctz(LANES); level++)
        UNROLLED for (int line = 0; line < LANES; line++)
            if (!(line >> level & 1)) NAME(vexchange)(&square[line], &square[line | 1 << level], 1 << level);
}

/* Copies up to LANES rows of up to LANES elements, which become columns. Strides are in bytes. */
INLINE void NAME(transpose_bits)(char *target, int64_t target_stride, const char *source,
                                 int64_t source_stride, int64_t height, int64_t width) {
    vreal square[LANES];
    UNROLLED for (int row = 0; row < LANES; row++)
        square[row] = (vreal)(row < height ? vload_upto(source + row * source_stride, width * sizeof(real))
                                           : (vu64){0});
    NAME(vtranspose)(square);
    UNROLLED for (int row = 0; row < LANES; row++)
        if (row < width) vstore_upto(target + row * target_stride, (vu64)square[row], height * sizeof(real));
}

INLINE real NAME(vreduce_sum)(vreal v) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 0; distance /= 2) v += NAME(vswap)(v, distance);
    return v[0];
}

INLINE real NAME(vreduce_max)(vreal v) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 0; distance /= 2) v = NAME(vmax)(v, NAME(vswap)(v, distance));
    return v[0];
}

#undef PACKED
