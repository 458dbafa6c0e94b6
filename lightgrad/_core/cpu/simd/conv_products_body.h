/* Products through tables of offsets, for one wide type. */

#define FOR_EACH_SUM UNROLLED for (int row = 0; row < rows; row++) UNROLLED for (int v = 0; v < vectors; v++)

/* One panel of c. The last three arguments are constants, so a tile's sums live in registers. */
INLINE void NAME(panel)(const lg_conv_product *product, const real *panel, real *c, int rows, int vectors,
                        bool lanewise) {
    const int64_t b_pitch = product->b_pitch;
    for (int64_t first = 0; first < product->height; first += rows) {
        const int64_t height = product->height - first;
        const real *a[LANEWISE_ROWS], *b = panel;
        UNROLLED for (int row = 0; row < rows; row++) {
            /* Past the edge, the last row is read again. */
            const int64_t index = first + (LIKELY(height >= rows) ? row : smaller(row, height - 1));
            a[row] = (const real *)product->a + product->rows[index];
            __asm__("" : "+r"(a[row])); /* or GCC adds the base again at every step */
        }
        vreal sums[LANEWISE_ROWS][TILE_VECTORS];
        FOR_EACH_SUM sums[row][v] = vconst(0);
        for (const int64_t *step = product->steps, *end = step + product->depth; step < end;) {
            const int64_t *pause = end - step < 2 * STRETCH ? end : step + STRETCH;
            if (!lanewise) prefetch_some(product->upcoming);
            _Pragma("GCC unroll 2") do {
                vreal b_row[TILE_VECTORS];
                UNROLLED for (int v = 0; v < vectors; v++) b_row[v] = vload(b + v * LANES);
                FOR_EACH_SUM sums[row][v] += (lanewise ? vload(a[row] + *step) : vsplat(a[row][*step])) * b_row[v];
                b += b_pitch;
            } while (++step < pause);
        }
        const int64_t c_pitch = product->c_pitch;
        const bool accumulate = product->accumulate;
        UNROLLED for (int row = 0; row < rows; row++, c += c_pitch) {
            if (UNLIKELY(row == height)) return;
            __asm__("" : "+r"(c));
            UNROLLED for (int v = 0; v < vectors; v++)
                vstore(c + v * LANES, accumulate ? vload(c + v * LANES) + sums[row][v] : sums[row][v]);
        }
    }
}

NOINLINE void NAME(thin_panel)(const lg_conv_product *product, const real *b, real *c) {
    NAME(panel)(product, b, c, THIN_ROWS, 1, false);
}

NOINLINE void NAME(double_panel)(const lg_conv_product *product, const real *b, real *c) {
    NAME(panel)(product, b, c, TILE_ROWS, 2, false);
}

NOINLINE void NAME(widest_panel)(const lg_conv_product *product, const real *b, real *c) {
    NAME(panel)(product, b, c, TILE_ROWS, TILE_VECTORS, false);
}

static void NAME(product)(const lg_conv_product *product) {
    const real *b = (const real *)product->b;
    for (int64_t first = 0; first < product->vectors; first += product->panel_vectors) {
        const int64_t vectors = smaller(product->panel_vectors, product->vectors - first);
        real *c = (real *)product->c + first * LANES;
        if (vectors == 1)
            NAME(thin_panel)(product, b, c);
        else if (vectors == 2 || TILE_VECTORS == 2)
            NAME(double_panel)(product, b, c);
        else
            NAME(widest_panel)(product, b, c);
        b += product->panel_stride;
    }
}

static void NAME(lanewise_product)(const lg_conv_product *product) {
    for (int64_t v = 0; v < product->vectors; v++)
        NAME(panel)(product, (const real *)product->b + v * product->panel_stride,
                    (real *)product->c + v * LANES, LANEWISE_ROWS, 1, true);
}

static void NAME(add_rows)(char *totals, const char *first, int64_t rows, int64_t pitch, int64_t vectors) {
    for (int64_t column = 0; column < vectors * LANES; column += LANES) {
        const real *from = (const real *)first + column;
        vreal even = vconst(0), odd = rows % 2 ? vload(from + (rows - 1) * pitch) : vconst(0);
        for (int64_t row = 0; row + 1 < rows; row += 2) {
            even += vload(from + row * pitch);
            odd += vload(from + (row + 1) * pitch);
        }
        vstore((real *)totals + column, vload((real *)totals + column) + (even + odd));
    }
}

static const lg_conv_arithmetic NAME(arithmetic) = {
    .lanes = LANES,
    .most_panel_vectors = TILE_VECTORS,
    .product = NAME(product),
    .lanewise_product = NAME(lanewise_product),
    .add_rows = NAME(add_rows),
};

#undef FOR_EACH_SUM
