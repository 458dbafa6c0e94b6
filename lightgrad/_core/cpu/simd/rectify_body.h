/* The rectifiers, for one type. */

INLINE unsigned NAME(bits_of)(vmask mask) {
#if defined(X86) && VECTOR_BYTES == 64
    return REAL_BITS == 32 ? _mm512_movepi32_mask((__m512i)mask) : _mm512_movepi64_mask((__m512i)mask);
#elif defined(X86)
    return REAL_BITS == 32 ? X86(movemask_ps)((vf32)mask) : X86(movemask_pd)((vf64)mask);
#else
    unsigned bits = 0;
    UNROLLED for (int lane = 0; lane < LANES; lane++) bits |= mask[lane] & 1 << lane;
    return bits;
#endif
}

/* Works on whole words. */
static __attribute__((noinline)) void NAME(rectify)(const lg_rectify_arguments *a, element *out,
                                                    const element *x, uint16_t *passed, int64_t words,
                                                    int backward) {
    const vreal lowest = vconst(a->lowest), highest = vconst(a->highest), slope = vconst(a->slope);
    const vmask lane_bits = ((vmask){0} + 1) << vlane_numbers(slope);
    const int curve = a->curve, leaky = curve == LG_LEAKY;
    for (int64_t word = 0; word < words; word++) {
        unsigned bits = backward ? passed[word] : 0;
        prefetch_after(x);
        prefetch_after(out);
        for (int first = 0; first < WORD; first += LANES, x += LANES, out += LANES) {
            const vreal v = vload(x);
            vreal result;
            if (backward) {
                const vmask passes = (lane_bits & (int32_t)(bits >> first)) != 0;
                const vreal inside = curve == LG_HARDSIGMOID ? v * slope : v;
                result = vselect(passes, inside, leaky ? v * slope : vconst(0));
            } else if (leaky) {
                bits |= NAME(bits_of)(v > 0) << first;
                result = vselect(v > 0, v, v * slope);
            } else {
                const vmask passes = ~((v <= lowest) | (v >= highest));
                bits |= NAME(bits_of)(passes) << first;
                result = vmin(highest, vmax(lowest, v));
                if (curve != LG_CLAMPED) {
                    result = (result - lowest) * slope;
                    if (curve == LG_HARDSWISH) result *= v;
                    if (curve == LG_HARDSWISH_SLOPE) result += vkeep(passes, v * slope);
                }
            }
            vstore(out, result);
        }
        if (!backward && passed != NULL) passed[word] = (uint16_t)bits;
    }
}

INLINE void NAME(pieces)(const lg_rectify_arguments *a, int64_t start, int64_t stop, int backward) {
    const int64_t first = start * LG_RECTIFY_PIECE;
    const int64_t size = (stop * LG_RECTIFY_PIECE < a->size ? stop * LG_RECTIFY_PIECE : a->size) - first;
    const int64_t rest = size % WORD, last = first + size - rest;
    element *out = a->out, tail[WORD];
    const element *x = a->x;
    uint16_t *passed = a->passed != NULL ? a->passed + first / WORD : NULL;
    NAME(rectify)(a, out + first, x + first, passed, size / WORD, backward);
    if (rest == 0) return;
    memcpy(memset(tail, 0, sizeof tail), x + last, rest * sizeof(element));
    NAME(rectify)(a, tail, tail, passed != NULL ? passed + size / WORD : NULL, 1, backward);
    memcpy(out + last, tail, rest * sizeof(element));
}

static void NAME(forward)(void *arguments, int64_t start, int64_t stop) {
    NAME(pieces)(arguments, start, stop, 0);
}

static void NAME(backward)(void *arguments, int64_t start, int64_t stop) {
    NAME(pieces)(arguments, start, stop, 1);
}
