/* The rotation of one token's heads, for one type. */

INLINE void NAME(put)(element *out, vreal v, int64_t count, int streamed) {
    if (streamed) {
        vstream(out, v);
    } else {
        prefetch_after(out);
        vstore_partial(out, v, count);
    }
}

/* Pairs are (i, i + pairs). */
static void NAME(rotate_halves)(const lg_heads *token, const void *angles, int inverse) {
    const lg_heads t = *token;
    const real *cosines = angles, *sines = cosines + t.pairs;
    real direction = inverse ? -1 : 1;
    for (int64_t head = 0; head < t.heads; head++) {
        element *out = lg_row(&t.out, head);
        const element *x = lg_row(&t.x, head);
        FOR_VECTORS(i, n, 0, t.pairs, {
            vreal cosine = vload_partial(cosines + i, n), sine = vload_partial(sines + i, n) * direction;
            vreal first = vload_partial(x + i, n), second = vload_partial(x + t.pairs + i, n);
            prefetch_after(x + i);
            prefetch_after(x + t.pairs + i);
            NAME(put)(out + i, first * cosine - second * sine, n, t.streamed);
            NAME(put)(out + t.pairs + i, second * cosine + first * sine, n, t.streamed);
        });
    }
}

/* `count` values, each in two neighbouring lanes. */
INLINE vreal NAME(load_doubled)(const real *values, int64_t count) {
    vreal v = vload_partial(values, count);
    return vpermute(v, vlane_numbers(v) >> 1);
}

/* Pairs are (2i, 2i + 1). */
static void NAME(rotate_interleaved)(const lg_heads *token, const void *angles, int inverse) {
    const lg_heads t = *token;
    const real *cosines = angles, *sines = cosines + t.pairs;
    vreal direction = vconst(inverse ? -1 : 1);
    vreal signs = vselect((vlane_numbers(direction) & 1) == 0, -direction, direction);
    for (int64_t head = 0; head < t.heads; head++) {
        element *out = lg_row(&t.out, head);
        const element *x = lg_row(&t.x, head);
        FOR_VECTORS(i, n, 0, 2 * t.pairs, {
            vreal cosine = NAME(load_doubled)(cosines + i / 2, n / 2);
            vreal sine = NAME(load_doubled)(sines + i / 2, n / 2) * signs;
            vreal v = vload_partial(x + i, n);
            prefetch_after(x + i);
            NAME(put)(out + i, v * cosine + vswap(v, 1) * sine, n, t.streamed);
        });
    }
}
