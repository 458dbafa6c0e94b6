/* Moving blocks of one element type into and out of the layout that products work on. */

/* Turns up to LANES columns, each of up to LANES consecutive elements, into rows. */
INLINE void NAME(transpose_square)(real *target, int64_t width, const element *source, int64_t column_stride,
                                   int64_t rows, int64_t columns) {
    vreal square[LANES];
    UNROLLED for (int column = 0; column < LANES; column++)
        square[column] = column < columns ? vload_partial(source + column * column_stride, rows) : vconst(0);
    vtranspose(square);
    UNROLLED for (int row = 0; row < LANES; row++)
        if (row < rows) vstore(target + row * width, square[row]);
}

/* Out of line, or GCC makes a copy for each count of columns. */
NOINLINE void NAME(transpose_edge)(real *target, int64_t width, const element *source, int64_t column_stride,
                                   int64_t rows, int64_t columns) {
    NAME(transpose_square)(target, width, source, column_stride, rows, columns);
}

NOINLINE void NAME(pack_columns)(real *panels, int64_t width, const lg_matrix *source) {
    const int64_t rows = source->rows, stride = source->column_stride;
    for (int64_t panel = 0; panel < source->columns; panel += width) {
        for (int64_t column = panel; column < smaller(panel + width, source->columns); column += LANES) {
            const element *from = (const element *)source->data + column * stride;
            real *to = panels + panel * rows + (column - panel);
            int64_t columns = source->columns - column, row = 0;
            if (columns >= LANES)
                for (; row + LANES <= rows; row += LANES)
                    NAME(transpose_square)(to + row * width, width, from + row, stride, LANES, LANES);
            for (; row < rows; row += LANES)
                NAME(transpose_edge)(to + row * width, width, from + row, stride, rows - row, columns);
        }
    }
}

NOINLINE void NAME(pack_rows)(real *panels, int64_t width, const lg_matrix *source) {
    const int64_t rows = source->rows, stride = source->row_stride;
    for (int64_t first_row = 0; first_row < rows; first_row += PACK_RUNS) {
        const int64_t count = smaller(PACK_RUNS, rows - first_row);
        const int64_t ahead = first_row + PREFETCH_RUNS + count <= rows ? PREFETCH_RUNS * stride : 0;
        for (int64_t panel = 0; panel < source->columns; panel += width) {
            const int64_t columns = smaller(width, source->columns - panel), whole = columns & -LANES;
            const element *from = (const element *)source->data + first_row * stride + panel;
            real *to = panels + panel * rows + first_row * width;
            for (int64_t row = 0; row < count && whole > 0; row++) {
                for (int64_t column = 0; column < whole; column += LANES) {
                    __builtin_prefetch(from + row * stride + ahead + column, 0, 2);
                    vstore(to + row * width + column, vload(from + row * stride + column));
                }
            }
            for (int64_t row = 0; row < count && whole < columns; row++)
                vstore(to + row * width + whole, vload_partial(from + row * stride + whole, columns - whole));
        }
    }
}

NOINLINE void NAME(pack_scattered)(real *panels, int64_t width, const lg_matrix *source) {
    const int64_t rows = source->rows, stride = source->column_stride;
    for (int64_t panel = 0; panel < source->columns; panel += width) {
        const int64_t columns = smaller(width, source->columns - panel);
        for (int64_t row = 0; row < rows; row++) {
            const element *from = (const element *)source->data + row * source->row_stride + panel * stride;
            real *to = panels + panel * rows + row * width;
            vstore(to + (columns - 1) / LANES * LANES, vconst(0));
#pragma GCC unroll 4
            for (int64_t column = 0; column < columns; column++)
                to[column] = load_scalar(from + column * stride);
        }
    }
}

static void NAME(pack)(char *panels, int64_t width, const lg_matrix *source) {
    if (source->column_stride == 1)
        NAME(pack_rows)((real *)panels, width, source);
    else if (source->row_stride == 1 && source->rows > LANES / 4) /* fewer would not repay whole squares */
        NAME(pack_columns)((real *)panels, width, source);
    else
        NAME(pack_scattered)((real *)panels, width, source);
}

INLINE void NAME(widen_run)(real *target, const element *source, int64_t count) {
    if (sizeof(element) == sizeof(real))
        memcpy(target, source, count * sizeof(real));
    else
        for (int64_t index = 0; index < count; index++) target[index] = load_scalar(source + index);
}

static void NAME(pack_strips)(char *strips, const lg_matrix *source) {
    const int64_t rows = source->rows, columns = source->columns, stride = source->column_stride;
    for (int64_t first = 0; first < columns; first += PACK_RUNS) {
        const int64_t count = smaller(PACK_RUNS, columns - first);
        const int64_t ahead = first + PREFETCH_RUNS + count <= columns ? PREFETCH_RUNS * stride : 0;
        for (int64_t row = 0; row < rows; row += LG_STRIP_ROWS) {
            const element *from = (const element *)source->data + first * stride + row;
            real *to = (real *)strips + row * columns + first * LG_STRIP_ROWS;
            for (int64_t column = 0; column < count; column++, from += stride, to += LG_STRIP_ROWS) {
                __builtin_prefetch(from + ahead, 0, 2);
                if (rows - row >= LG_STRIP_ROWS)
                    NAME(widen_run)(to, from, LG_STRIP_ROWS);
                else
                    NAME(widen_run)(to, from, rows - row);
            }
        }
    }
}

NOINLINE void NAME(update)(const lg_matrix *c, const char *sums, int64_t sums_stride,
                           const lg_update *update) {
    const real alpha = (real)update->alpha, beta = (real)update->beta;
    const int64_t columns = c->columns, stride = c->column_stride, bias_stride = update->bias_column_stride;
    const bool has_bias = update->bias != NULL;
    for (int64_t row = 0; row < c->rows; row++) {
        const real *from = (const real *)sums + row * sums_stride;
        const element *bias = has_bias ? (const element *)update->bias + row * update->bias_row_stride : NULL;
        element *to = (element *)c->data + row * c->row_stride;
        if (stride == 1 && (!has_bias || bias_stride == 1)) {
            for (int64_t column = 0; column < columns; column += LANES) {
                const int64_t left = columns - column;
                vreal value = alpha * vload_partial(from + column, left);
                if (beta != 0) value += beta * vload_partial(to + column, left);
                if (has_bias) value += vload_partial(bias + column, left);
                vstore_partial(to + column, value, left);
            }
        } else {
            for (int64_t column = 0; column < columns; column++) {
                real value = alpha * from[column];
                if (beta != 0) value += beta * load_scalar(to + column * stride);
                if (has_bias) value += load_scalar(bias + column * bias_stride);
                store_scalar(to + column * stride, value);
            }
        }
    }
}
