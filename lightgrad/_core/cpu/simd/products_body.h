/* Products whose right operand has one element type. `rows` and `vectors` are constants wherever these
 * functions are inlined, so each tile's sums live in registers. */

#define PANEL_COLUMNS (PANEL_VECTORS * LANES)

/* Updates `columns` columns of the product's c, starting at `first`, with sums from memory. */
NOINLINE void NAME(update_columns)(const lg_product *product, int64_t first, int64_t columns,
                                   const real *sums, int64_t sums_stride) {
    lg_matrix c = product->c;
    lg_update update = product->update;
    c.data += first * sizeof(real);
    c.columns = columns;
    if (update.bias != NULL) update.bias += first * sizeof(real);
    update_wide(&c, (const char *)sums, sums_stride, &update);
}

/* The same for a tile's last vectors, already scaled, where fewer than LANES columns are left. */
NOINLINE void NAME(update_edge)(const lg_product *product, int64_t first, const vreal *sums) {
    const int64_t count = product->c.columns - first, rows = product->c.rows, stride = product->c.row_stride;
    const real beta = (real)product->update.beta, *bias = (const real *)product->update.bias;
    real *c = (real *)product->c.data + first;
    if (count >= LANES) __builtin_unreachable();
    for (int64_t row = 0; row < rows; row++, c += stride) {
        vreal value = sums[row];
        if (beta != 0) value += beta * vload_partial(c, count);
        if (bias != NULL) value += vload_partial(bias + first, count);
        vstore_partial(c, value, count);
    }
}

#define FOR_EACH_SUM UNROLLED for (int row = 0; row < rows; row++) UNROLLED for (int v = 0; v < vectors; v++)

/* The same, with `at` on the sum's place in c. The row pointer is hidden from the compiler, which would work
 * out every address ahead of the loops, and spill them. */
#define FOR_EACH_PLACE(...)                                                     \
    do {                                                                        \
        real *line = (real *)product->c.data + column;                          \
        const int64_t stride = product->c.row_stride;                           \
        UNROLLED for (int row = 0; row < rows; row++, line += stride) {         \
            __asm__ volatile("" : "+r"(line));                                  \
            UNROLLED for (int v = 0; v < vectors; v++) {                        \
                real *const at = line + v * LANES;                              \
                __VA_ARGS__;                                                    \
            }                                                                   \
        }                                                                       \
    } while (0)

INLINE void NAME(add_outer_product)(vreal sums[][PANEL_VECTORS], const real *a, int64_t a_row_stride,
                                    const element *b, int rows, int vectors) {
    vreal b_row[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) b_row[v] = vload(b + v * LANES);
    FOR_EACH_SUM sums[row][v] += a[row * a_row_stride] * b_row[v];
}

/* The whole stretches of a whole tile, with b packed. Constant strides leave little but loads and
 * multiply-adds to issue, which counts when another thread shares the core. */
INLINE void NAME(add_stretches)(vreal sums[][PANEL_VECTORS], const real *a, int64_t a_row_stride,
                                int64_t a_depth_stride, const element *b, int64_t stretches,
                                lg_upcoming *upcoming) {
    for (; stretches > 0; stretches--) {
        if (upcoming != NULL) prefetch_some(upcoming);
#pragma GCC unroll 8
        for (int k = 0; k < STRETCH; k++)
            NAME(add_outer_product)(sums, a + k * a_depth_stride, a_row_stride, b + k * PANEL_COLUMNS,
                                    LG_STRIP_ROWS, PANEL_VECTORS);
        a += STRETCH * a_depth_stride;
        b += STRETCH * PANEL_COLUMNS;
        __asm__("" : "+r"(a), "+r"(b)); /* or GCC merges the two loops' counters, and loses the count */
    }
}

INLINE void NAME(store_sums)(const lg_product *product, int64_t column, vreal sums[][PANEL_VECTORS], int rows,
                             int vectors) {
    const real beta = (real)product->update.beta, *bias = (const real *)product->update.bias;
    if (beta != 0) FOR_EACH_PLACE(sums[row][v] += beta * vload(at));
    if (bias != NULL) FOR_EACH_SUM sums[row][v] += vload(bias + column + v * LANES);
    FOR_EACH_PLACE(vstore(at, sums[row][v]));
}

/* One tile of c, as a sum of outer products. */
INLINE void NAME(tile)(const lg_product *product, const element *b, int64_t column, int rows, int vectors) {
    const int64_t a_row_stride = product->a_row_stride;
    const int64_t a_depth_stride = product->a_depth_stride, b_depth_stride = product->b_depth_stride;
    const real *a = (const real *)product->a;
    int64_t left = product->depth;
    if (left >= PREFETCH_C_DEPTH)
        FOR_EACH_PLACE(if (v * VECTOR_BYTES % LG_CACHE_LINE == 0) __builtin_prefetch(at, 1));

    vreal sums[LG_STRIP_ROWS][PANEL_VECTORS];
    FOR_EACH_SUM sums[row][v] = vconst(0);
    const bool whole = rows == LG_STRIP_ROWS && vectors == PANEL_VECTORS && sizeof(element) == sizeof(real);
    if (whole && column == 0 && product->a_ahead != 0) {
        const int64_t ahead = product->a_ahead;
        for (; left > 0; left--, a += a_depth_stride, b += b_depth_stride) {
            __builtin_prefetch((const char *)a + ahead, 0, 2);
            NAME(add_outer_product)(sums, a, 1, b, rows, vectors);
        }
    } else if (whole && b_depth_stride == PANEL_COLUMNS) {
        int64_t stretches = (uint64_t)left / STRETCH;
        if (a_depth_stride == 1)
            NAME(add_stretches)(sums, a, a_row_stride, 1, b, stretches, product->upcoming);
        else if (a_depth_stride == LG_STRIP_ROWS && a_row_stride == 1)
            NAME(add_stretches)(sums, a, 1, LG_STRIP_ROWS, b, stretches, product->upcoming);
        else if (a_row_stride == 1)
            NAME(add_stretches)(sums, a, 1, a_depth_stride, b, stretches, product->upcoming);
        else
            stretches = 0;
        left -= stretches * STRETCH;
        a += stretches * STRETCH * a_depth_stride;
        b += stretches * STRETCH * PANEL_COLUMNS;
    }
#pragma GCC unroll 2
    for (; left > 0; left--, a += a_depth_stride, b += b_depth_stride)
        NAME(add_outer_product)(sums, a, a_row_stride, b, rows, vectors);

    const real alpha = (real)product->update.alpha;
    if (alpha != 1) FOR_EACH_SUM sums[row][v] *= alpha;
    if (LIKELY(product->c.columns - column >= vectors * LANES)) {
        NAME(store_sums)(product, column, sums, rows, vectors);
        return;
    }
    NAME(store_sums)(product, column, sums, rows, vectors - 1);
    vreal edge[LG_STRIP_ROWS];
    UNROLLED for (int row = 0; row < rows; row++) edge[row] = sums[row][vectors - 1];
    NAME(update_edge)(product, column + (vectors - 1) * LANES, edge);
}

INLINE void NAME(strip)(const lg_product *product, int rows) {
    const element *b = (const element *)product->b;
    const int64_t columns = product->c.columns;
    int64_t column = 0;
    for (; columns - column > PANEL_COLUMNS - LANES; column += PANEL_COLUMNS, b += product->b_stride)
        NAME(tile)(product, b, column, rows, PANEL_VECTORS);
    const int64_t vectors_left = (columns - column + LANES - 1) / LANES;
    UNROLLED for (int vectors = 1; vectors < PANEL_VECTORS; vectors++)
        if (vectors == vectors_left) NAME(tile)(product, b, column, rows, vectors);
}

static void NAME(strip_1)(const lg_product *product) { NAME(strip)(product, 1); }
static void NAME(strip_2)(const lg_product *product) { NAME(strip)(product, 2); }
static void NAME(strip_3)(const lg_product *product) { NAME(strip)(product, 3); }
static void NAME(strip_4)(const lg_product *product) { NAME(strip)(product, 4); }
static void NAME(strip_5)(const lg_product *product) { NAME(strip)(product, 5); }
static void NAME(strip_6)(const lg_product *product) { NAME(strip)(product, 6); }

/* Stores the total of each of DOT_TILE_COLUMNS vectors, `spacing` elements apart. */
INLINE void NAME(store_totals)(real *totals, int64_t spacing, vreal *sums) {
    /* Each step folds two vectors into one, in which their partial totals interleave. */
    int count = DOT_TILE_COLUMNS;
    UNROLLED for (int level = 0; level < __builtin_ctz(LANES); level++) {
        if (count == 1) {
            sums[0] += vswap(sums[0], 1 << level);
            continue;
        }
        count /= 2;
        UNROLLED for (int pair = 0; pair < DOT_TILE_COLUMNS / 2; pair++) {
            if (pair >= count) break;
            vexchange(&sums[2 * pair], &sums[2 * pair + 1], 1 << level);
            sums[pair] = sums[2 * pair] + sums[2 * pair + 1];
        }
    }
    UNROLLED for (int v = 0; v < DOT_TILE_COLUMNS; v++) totals[v * spacing] = sums[v / LANES][v % LANES];
}

INLINE void NAME(add_lane_products)(vreal sums[][DOT_TILE_COLUMNS], const real *a, int64_t a_stride,
                                    const element *const *b, int64_t k, int rows) {
    vreal a_part[DOT_TILE_ROWS];
    UNROLLED for (int row = 0; row < rows; row++) a_part[row] = vload(a + row * a_stride + k);
    UNROLLED for (int v = 0; v < DOT_TILE_COLUMNS; v++) {
        vreal b_part = vload(b[v] + k);
        UNROLLED for (int row = 0; row < rows; row++) sums[row][v] += a_part[row] * b_part;
    }
}

/* The inner products of `rows` rows of a with DOT_TILE_COLUMNS columns of b. */
INLINE void NAME(dot_tile)(const lg_product *product, real *totals, int64_t totals_stride, int64_t spacing,
                           const real *a, const element *const *b, int rows, bool one_stream) {
    enum { LINE = LG_CACHE_LINE / sizeof(element) };
    const int vectors = DOT_TILE_COLUMNS;
    const int64_t depth = product->depth, a_stride = product->a_row_stride;
    vreal sums[DOT_TILE_ROWS][DOT_TILE_COLUMNS];
    FOR_EACH_SUM sums[row][v] = vconst(0);
    int64_t k = 0;
    if (rows <= THIN_DOT_ROWS) {
        for (; k + LINE <= depth; k += LINE) {
            UNROLLED for (int v = 0; v < vectors; v++) {
                const element *from = one_stream ? b[0] + vectors * (depth + k) + v * LINE : b[v] + k;
                __builtin_prefetch((const char *)from + (one_stream ? STREAM_AHEAD : DOT_AHEAD));
            }
            UNROLLED for (int part = 0; part < LINE; part += LANES)
                NAME(add_lane_products)(sums, a, a_stride, b, k + part, rows);
        }
    }
    for (; k + LANES <= depth; k += LANES) NAME(add_lane_products)(sums, a, a_stride, b, k, rows);
    if (k < depth) {
        vreal a_rest[DOT_TILE_ROWS], b_rest[DOT_TILE_COLUMNS];
        for (int row = 0; row < rows; row++) a_rest[row] = vload_partial(a + row * a_stride + k, depth - k);
        for (int v = 0; v < vectors; v++) b_rest[v] = vload_partial(b[v] + k, depth - k);
        FOR_EACH_SUM sums[row][v] += a_rest[row] * b_rest[v];
    }
    UNROLLED for (int row = 0; row < rows; row++)
        NAME(store_totals)(totals + row * totals_stride, spacing, sums[row]);
}

/* A tile's columns are far apart, so that from tile to tile each is a long run of memory. Processors prefetch
 * those at full bandwidth, and neighbouring columns at little more than half, unless those are asked for as
 * one stream and the processor prefers that. */
static void NAME(dots)(const lg_product *product) {
    enum { ROOM = DOT_BATCH_BYTES / sizeof(real) };
    real totals[ROOM];
    const bool one_stream = product->c.rows <= THIN_DOT_ROWS && product->b_stride == product->depth &&
                            VECTOR_BYTES == 64 && lg_prefers_one_stream(); /* Zen 3 loses by it here */
    int64_t width = DOT_BATCH_COLUMNS;
    while (width * product->c.rows > ROOM) width /= 2;
    for (int64_t first = 0; first < product->c.columns; first += width) {
        const int64_t columns = smaller(width, product->c.columns - first);
        const int64_t tiles = (columns + DOT_TILE_COLUMNS - 1) / DOT_TILE_COLUMNS;
        const int64_t spacing = one_stream ? 1 : tiles, step = one_stream ? DOT_TILE_COLUMNS : 1;
        const element *batch = (const element *)product->b + first * product->b_stride;
        for (int64_t column = 0; column < tiles * step; column += step) {
            const element *b[DOT_TILE_COLUMNS]; /* past the edge, the last column is read again */
            for (int v = 0; v < DOT_TILE_COLUMNS; v++)
                b[v] = batch + smaller(column + v * spacing, columns - 1) * product->b_stride;
            for (int64_t row = 0; row < product->c.rows; row += DOT_TILE_ROWS) {
                const real *a = (const real *)product->a + row * product->a_row_stride;
                real *target = totals + row * width + column;
                const int64_t rows_now = smaller(DOT_TILE_ROWS, product->c.rows - row);
                UNROLLED for (int rows = 1; rows <= DOT_TILE_ROWS; rows++)
                    if (rows == rows_now)
                        NAME(dot_tile)(product, target, width, spacing, a, b, rows, one_stream);
            }
        }
        NAME(update_columns)(product, first, columns, totals, width);
    }
}

static const lg_block_kernels NAME(kernels) = {
    .lanes = LANES,
    .panel_columns = PANEL_COLUMNS,
    .strip = {NAME(strip_1), NAME(strip_2), NAME(strip_3), NAME(strip_4), NAME(strip_5), NAME(strip_6)},
    .dots = NAME(dots),
    .short_row = NAME(short_row),
    .long_row = NAME(long_row),
    .pack = NAME(pack),
    .pack_strips = NAME(pack_strips),
    .update = NAME(update),
};

#undef PANEL_COLUMNS
#undef FOR_EACH_SUM
#undef FOR_EACH_PLACE
