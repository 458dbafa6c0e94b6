/* The two passes of batch and group normalisation over a tile, for one type. */

typedef struct {
    vreal sum, products;
} NAME(Sums);

/* Lane by lane, over `length` elements from `first` on in each row. Short stretches are summed apart, which
 * is more accurate and lets their additions overlap. */
INLINE NAME(Sums) NAME(sums_about)(const lg_norm_tile *tile, int64_t first, int64_t length, vreal centre,
                                   int with_grad, int prefetching) {
    enum { STRETCH = 16 * LANES };
    NAME(Sums) total = {0};
    for (int64_t row = 0; row < tile->rows; row++, first += tile->stride) {
        const real *x = (const real *)tile->x + first;
        const real *grad = with_grad ? (const real *)tile->grad + first : NULL;
        for (int64_t start = 0; start < length; start += STRETCH) {
            NAME(Sums) recent = {0};
            FOR_VECTORS(i, n, start, length - start > STRETCH ? start + STRETCH : length, {
                if (prefetching) prefetch_next(tile, x + i);
                if (with_grad) prefetch_next(tile, grad + i);
                vreal d = vkeep_first(vload_partial(x + i, n) - centre, n, 0);
                vreal g = with_grad ? vload_partial(grad + i, n) : d;
                recent.sum += g;
                recent.products += g * d;
            });
            total.sum += recent.sum;
            total.products += recent.products;
        }
    }
    return total;
}

/* A centre is the first value plus the mean distance from it, so that equal values are their own centre. */
INLINE void NAME(total_runs)(const lg_norm_tile *tile, const real *centres, lg_norm_sums *sums) {
    const int64_t length = tile->length;
    const real share = (real)1 / (real)(tile->rows * length);
    for (int64_t run = 0; run < tile->runs; run++) {
        const int64_t first = run * length;
        real centre = centres != NULL ? centres[run] : ((const real *)tile->x)[first];
        if (centres == NULL)
            centre += vreduce_sum(NAME(sums_about)(tile, first, length, vsplat(centre), 0, 0).sum) * share;
        NAME(Sums) s = NAME(sums_about)(tile, first, length, vsplat(centre), centres != NULL, 1);
        sums[run] = (lg_norm_sums){centre, vreduce_sum(s.sum), vreduce_sum(s.products)};
    }
}

INLINE void NAME(total_columns)(const lg_norm_tile *tile, const real *centres, lg_norm_sums *sums) {
    FOR_VECTORS(i, n, 0, tile->runs, {
        vreal centre = vload_partial((centres != NULL ? centres : (const real *)tile->x) + i, n);
        if (centres == NULL) centre += NAME(sums_about)(tile, i, n, centre, 0, 0).sum / (real)tile->rows;
        NAME(Sums) s = NAME(sums_about)(tile, i, n, centre, centres != NULL, 1);
        _Pragma("GCC unroll 1") for (int64_t lane = 0; lane < n; lane++)
            sums[i + lane] = (lg_norm_sums){centre[lane], s.sum[lane], s.products[lane]};
    });
}

static void NAME(total)(const lg_norm_tile *given, const void *centres, lg_norm_sums *sums) {
    const lg_norm_tile tile = *given;
    if (tile.grad == NULL || centres == NULL)
        tile.length == 1 ? NAME(total_columns)(&tile, NULL, sums) : NAME(total_runs)(&tile, NULL, sums);
    else
        tile.length == 1 ? NAME(total_columns)(&tile, centres, sums) : NAME(total_runs)(&tile, centres, sums);
}

INLINE void NAME(combine_rows)(const lg_norm_tile *tile, const lg_norm_terms *terms, int with_grad) {
    const real *x = tile->x, *grad = tile->grad;
    const real *centres = terms->centre, *slopes = terms->slope, *shifts = terms->shift, *gains = terms->gain;
    real *out = tile->out;
#define COMBINE(centre, slope, shift, gain)                                    \
    prefetch_after(x + first + i);                                             \
    prefetch_after(out + first + i);                                           \
    if (with_grad) prefetch_after(grad + first + i);                           \
    vreal value = (vload_partial(x + first + i, n) - centre) * slope + shift;  \
    if (with_grad) value += vload_partial(grad + first + i, n) * gain;         \
    vstore_partial(out + first + i, value, n);
    for (int64_t row = 0; row < tile->rows; row++) {
        int64_t first = row * tile->stride;
        if (tile->length == 1) {
            FOR_VECTORS(i, n, 0, tile->runs, {
                COMBINE(vload_partial(centres + i, n), vload_partial(slopes + i, n),
                        vload_partial(shifts + i, n), vload_partial(gains + i, n))
            });
            continue;
        }
        for (int64_t run = 0; run < tile->runs; run++, first += tile->length) {
            const real centre = centres[run], slope = slopes[run], shift = shifts[run];
            const real gain = with_grad ? gains[run] : 0;
            FOR_VECTORS(i, n, 0, tile->length, COMBINE(centre, slope, shift, gain));
        }
    }
#undef COMBINE
}

static void NAME(combine)(const lg_norm_tile *given, const lg_norm_terms *terms) {
    const lg_norm_tile tile = *given;
    tile.grad != NULL ? NAME(combine_rows)(&tile, terms, 1) : NAME(combine_rows)(&tile, terms, 0);
}
