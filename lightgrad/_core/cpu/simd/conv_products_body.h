/* Products through tables of offsets, for one wide type. */

#define FOR_EACH_SUM UNROLLED for (int row = 0; row < rows; row++) UNROLLED for (int v = 0; v < vectors; v++)

/* Adds the steps up to `stop` to a tile's sums, and gives where that leaves b. */
INLINE const real *NAME(add_steps)(vreal sums[][TILE_VECTORS], const real **a, const real *b, int64_t b_pitch,
                                   const int64_t *step, const int64_t *stop, int rows, int vectors,
                                   Operand operand) {
    const int run = operand == RUNS_OF_STEPS ? RUN : 1, pointers = operand == RUNS_OF_ROWS ? 1 : rows;
    int64_t offset = 0;
    ROLLED for (; step < stop; step += run) {
        /* Without an index in its address, a load is part of the multiply-add. */
        if (operand == RUNS_OF_STEPS || operand == RUNS_OF_ROWS) {
            UNROLLED for (int row = 0; row < pointers; row++) {
                a[row] += *step - offset;
                OPAQUE(a[row]);
            }
            offset = *step;
        }
        UNROLLED for (int i = 0; i < run; i++, b += b_pitch) {
            vreal b_row[TILE_VECTORS];
            OPAQUE(b);
            UNROLLED for (int v = 0; v < vectors; v++) b_row[v] = vload(b + v * LANES);
            FOR_EACH_SUM sums[row][v] += b_row[v] * (operand == VECTORS         ? vload(a[row] + *step)
                                                     : operand == RUNS_OF_STEPS ? vsplat(a[row][i])
                                                     : operand == RUNS_OF_ROWS  ? vsplat(a[0][row])
                                                                                : vsplat(a[row][*step]));
        }
    }
    UNROLLED for (int row = 0; row < pointers; row++) a[row] -= offset;
    return b;
}

/* The first `vectors` columns of c. The last three arguments are constants, so the sums are in registers. */
INLINE void NAME(panel)(const lg_conv_product *product, int rows, int vectors, Operand operand) {
    const int pointers = operand == RUNS_OF_ROWS ? 1 : rows;
    real *c = (real *)product->c;
    for (int64_t first = 0; first < product->height; first += rows) {
        const int64_t height = product->height - first, *offsets = product->rows + first;
        int64_t edge[MOST_ROWS];
        if (UNLIKELY(height < rows)) { /* the last row is read again */
            ROLLED for (int row = 0; row < rows; row++) edge[row] = offsets[smaller(row, height - 1)];
            offsets = edge;
        }
        const real *a[MOST_ROWS], *b = (const real *)product->b;
        UNROLLED for (int row = 0; row < pointers; row++) {
            a[row] = (const real *)product->a + offsets[row];
            OPAQUE(a[row]);
        }
        vreal sums[MOST_ROWS][TILE_VECTORS];
        FOR_EACH_SUM sums[row][v] = vconst(0);
        for (const int64_t *step = product->steps, *end = step + product->depth; step < end;) {
            const int64_t *stop = end - step < 2 * STRETCH ? end : step + STRETCH;
            prefetch_some(product->upcoming);
            b = NAME(add_steps)(sums, a, b, product->b_pitch, step, stop, rows, vectors, operand);
            step = stop;
        }
        const int64_t c_pitch = product->c_pitch;
        const bool accumulate = product->accumulate;
        UNROLLED for (int row = 0; row < rows; row++, c += c_pitch) {
            if (UNLIKELY(row == height)) return;
            OPAQUE(c);
            UNROLLED for (int v = 0; v < vectors; v++)
                vstore(c + v * LANES, accumulate ? vload(c + v * LANES) + sums[row][v] : sums[row][v]);
        }
    }
}

#define DEFINE_PANEL(name, ...) \
    NOINLINE void NAME(name)(const lg_conv_product *product) { NAME(panel)(product, __VA_ARGS__); }

DEFINE_PANEL(widest_panel, TILE_ROWS, TILE_VECTORS, ELEMENTS)
DEFINE_PANEL(double_panel, TILE_ROWS, 2, ELEMENTS)
DEFINE_PANEL(thin_panel, THIN_ROWS, 1, ELEMENTS)
DEFINE_PANEL(thin_panel_by_steps, THIN_ROWS, 1, RUNS_OF_STEPS)
DEFINE_PANEL(thin_panel_by_rows, MOST_ROWS, 1, RUNS_OF_ROWS)
DEFINE_PANEL(lanewise_panel, LANEWISE_ROWS, 1, VECTORS)

/* Does the first few of the `vectors` columns that are left, and says how many. */
INLINE int NAME(next_panel)(const lg_conv_product *part, int64_t vectors) {
    if (part->lanewise) return NAME(lanewise_panel)(part), 1;
    if (TILE_VECTORS > 2 && vectors > 2 && vectors != 4) return NAME(widest_panel)(part), TILE_VECTORS;
    if (vectors > 1) return NAME(double_panel)(part), 2;
    if (FOLDS_BROADCASTS && part->row_run % MOST_ROWS == 0) return NAME(thin_panel_by_rows)(part), 1;
    if (FOLDS_BROADCASTS && part->step_run % RUN == 0) return NAME(thin_panel_by_steps)(part), 1;
    return NAME(thin_panel)(part), 1;
}

static void NAME(product)(const lg_conv_product *product) {
    lg_conv_product part = *product;
    for (int64_t first = 0; first < product->depth; first += part.depth, part.accumulate = true) {
        part.steps = product->steps + first;
        part.depth = product->depth - first;
        if (part.depth >= PANEL_DEPTH + PANEL_DEPTH / 2) part.depth = PANEL_DEPTH;
        for (int64_t v = 0; v < product->vectors;) {
            part.b = (const char *)((const real *)product->b + first * product->b_pitch + v * LANES);
            part.c = (char *)((real *)product->c + v * LANES);
            v += NAME(next_panel)(&part, product->vectors - v);
        }
    }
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

static const lg_conv_arithmetic NAME(arithmetic) = {LANES, NAME(product), NAME(add_rows)};

#undef FOR_EACH_SUM
#undef DEFINE_PANEL
