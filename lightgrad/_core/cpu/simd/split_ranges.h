/* The magnitudes that the unit would get wrong, and the plain arithmetic that takes over their squares. */

enum {
    UNIT = 127,    /* the exponent field of 1 */
    ORDINARY = 96, /* how far from that the exponents of elements and of their products may be */
    /* A block's sums lose under 2^14 denormals, each perhaps times the greatest element. This exponent, over
     * that element's, is 28 bits above their total. */
    UNHARMED = -126 + 14 + 28,
};

/* The exponent fields of a split strip's or panel's extremes. */
typedef struct {
    int least, greatest;
} exponents;

INLINE exponents exponents_of(const char *split) {
    const extremes *seen = (const extremes *)split;
    const uint32_t least = _mm512_reduce_min_epu32(seen->least);
    return (exponents){least >> 24, _mm512_reduce_max_epu32(seen->greatest) >> 24};
}

/* The terms of an infinity make NaN, and a sum that nears it may overflow in one order and not in another. */
INLINE bool may_overflow(exponents a, exponents b) {
    return greater(greater(a.greatest, b.greatest), a.greatest + b.greatest - UNIT) > UNIT + ORDINARY;
}

/* The unit takes denormal terms, products and sums as zero. Tiny elements are common in gradients, so the
 * sums that they went into are kept if all are large enough not to miss them. */
INLINE bool may_have_underflowed(exponents a, exponents b, const float *sums, const lg_matrix *c) {
    if (LIKELY(smaller(smaller(a.least, b.least), a.least + b.least - UNIT) >= UNIT - ORDINARY)) return false;
    const float enough = ldexpf(1, greater(greater(a.greatest, b.greatest), UNIT) - UNIT + UNHARMED);
    for (int64_t row = 0; row < c->rows; row++) {
        for (int column = 0; column < c->columns; column += HALF) {
            const vf32 sizes = vabs(vload(sums + row * SQUARE + column));
            if (vany(vkeep_first(sizes, c->columns - column, enough) < enough)) return true;
        }
    }
    return false;
}

/* `buffers` holds two squares. */
static void sum_on_vectors(float *sums, const lg_matrix *strip, const lg_matrix *panel, float *buffers) {
    enum { ROWS = 8, VECTORS = 2 * ROWS };
    memset(sums, 0, SQUARE * SQUARE * sizeof(float));
    for (int64_t first = 0; first < strip->columns; first += SQUARE) {
        const lg_matrix left = part_of(strip, 0, SQUARE, first, SQUARE);
        const lg_matrix right = part_of(panel, first, SQUARE, 0, SQUARE);
        const wide_square a = widened(&left, buffers), b = widened(&right, buffers + SQUARE * SQUARE);
        for (int top = 0; top < left.rows; top += ROWS) {
            vf32 held[VECTORS], *kept = (vf32 *)(sums + top * SQUARE);
            UNROLLED for (int v = 0; v < VECTORS; v++) held[v] = kept[v];
            for (int k = 0; k < left.columns; k++) {
                const float *a_column = a.data + top * a.stride + k, *b_row = b.data + k * b.stride;
                UNROLLED for (int v = 0; v < VECTORS; v++)
                    held[v] += a_column[v / 2 * a.stride] * vload(b_row + v % 2 * HALF);
            }
            UNROLLED for (int v = 0; v < VECTORS; v++) kept[v] = held[v];
        }
    }
}
