/* The functions of linalg.h, for one type. */

INLINE void NAME(eliminate_vectors)(real *row, const real *others, int64_t stride, int64_t count,
                                    const real *factors, int64_t factor_stride, real pivot, int vectors) {
    vreal sums[CHAINS];
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] = vload(row + v * LANES);
    for (int64_t k = 0; k < count; k++)
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[v] -= factors[k * factor_stride] * vload(others + k * stride + v * LANES);
    UNROLLED for (int v = 0; v < vectors; v++) vstore(row + v * LANES, sums[v] / pivot);
}

/* tile[row] = (tile[row] - a[row, first:stop] @ tile[first:stop]) / pivot */
INLINE void NAME(eliminate)(const lg_matrix *tile, const lg_matrix *a, int64_t row, int64_t first,
                            int64_t stop, real pivot) {
    const int64_t columns = tile->columns, stride = tile->row_stride, step = a->column_stride;
    real *target = (real *)tile->data + row * stride;
    const real *others = (const real *)tile->data + first * stride, *factors = &AT(a, row, first);
    int64_t i = 0;
    for (; columns - i > (CHAINS - 1) * LANES; i += CHAINS * LANES)
        NAME(eliminate_vectors)(target + i, others + i, stride, stop - first, factors, step, pivot, CHAINS);
    for (; i < columns; i += LANES)
        NAME(eliminate_vectors)(target + i, others + i, stride, stop - first, factors, step, pivot, 1);
}

static void NAME(substitute)(const lg_matrix *x, const lg_matrix *a, int upper, int unit) {
    const int64_t n = x->rows;
    for (int64_t done = 0; done < n; done++) {
        const int64_t row = upper ? n - 1 - done : done, first = upper ? row + 1 : 0;
        NAME(eliminate)(x, a, row, first, first + done, unit ? 1 : AT(a, row, row));
    }
}

static void NAME(factor)(const lg_matrix *tile) {
    const lg_matrix lower = {tile->data, tile->dtype, tile->rows, tile->rows, 1, tile->row_stride};
    for (int64_t row = 0; row < tile->rows; row++) {
        real square = AT(tile, row, row);
        for (int64_t k = 0; k < row; k++) square -= AT(tile, k, row) * AT(tile, k, row);
        const real pivot = !(square > 0) ? NAN : REAL_BITS == 32 ? sqrtf(square) : sqrt(square);
        NAME(eliminate)(tile, &lower, row, 0, row, pivot);
        memset(&AT(tile, row, 0), 0, row * sizeof(real));
        AT(tile, row, row) = pivot;
    }
}

static void NAME(solve_symmetric)(const lg_matrix *tile, const lg_matrix *lower) {
    const int64_t n = tile->rows;
    const lg_matrix upper = {lower->data, lower->dtype, n, n, lower->column_stride, lower->row_stride};
    for (int64_t row = n - 1; row >= 0; row--) {
        real diagonal = AT(tile, row, row);
        /* This gets the part right of the diagonal. What is left of it, the earlier rows will mirror. */
        NAME(eliminate)(tile, &upper, row, row + 1, n, AT(lower, row, row));
        for (int64_t k = row + 1; k < n; k++) {
            AT(tile, k, row) = AT(tile, row, k);
            diagonal -= AT(lower, k, row) * AT(tile, row, k);
        }
        AT(tile, row, row) = diagonal / AT(lower, row, row);
    }
}

/* Where the first NaN or else the first largest magnitude lies. As integers, their bits are in that order. */
INLINE int64_t NAME(find_pivot)(const real *column, int64_t first, int64_t stop) {
    vmask best = (vmask){0} - 1, where = {0}, rows = vlane_numbers(vconst(0));
    const __typeof__(rows[0]) low = first, high = stop;
    rows += low & -LANES;
    for (int64_t i = first & -LANES; i < stop; i += LANES, rows += LANES) {
        const vmask size = (vmask)vabs(vload(column + i));
        const vmask better = (size > best) & (rows >= low) & (rows < high);
        best = (better & size) | (~better & best);
        where = (better & rows) | (~better & where);
    }
    UNROLLED for (int distance = LANES / 2; distance > 0; distance /= 2) {
        const vmask size = (vmask)vswap((vreal)best, distance), row = (vmask)vswap((vreal)where, distance);
        const vmask better = (size > best) | ((size == best) & (row < where));
        best = (better & size) | (~better & best);
        where = (better & row) | (~better & where);
    }
    return where[0];
}

/* Which lanes of the vector that holds `row` come before it. */
INLINE vmask NAME(lanes_before)(int64_t row) {
    const vmask lanes = vlane_numbers(vconst(0));
    return lanes < (__typeof__(lanes[0]))(row & (LANES - 1));
}

/* Makes `count` steps of elimination, from step `first` on, in a later column. Every row goes through the
 * same operations in the same order, so that equal rows cancel exactly. */
INLINE void NAME(apply_steps)(const lg_matrix *tile, real *column, int64_t first, int count) {
    const int64_t stride = tile->row_stride, below = first + count, stop = tile->columns;
    const real *lower = (const real *)tile->data + first * stride;
    real upper[GROUP];
    UNROLLED for (int k = 0; k < count; k++) {
        upper[k] = column[first + k];
        UNROLLED for (int j = 0; j < k; j++) upper[k] -= upper[j] * lower[j * stride + first + k];
    }
    vmask kept = NAME(lanes_before)(below);
    for (int64_t i = below & -LANES; i < stop; i += LANES, kept = (vmask){0}) {
        vreal rest = vload(column + i);
        UNROLLED for (int k = 0; k < count; k++) rest -= upper[k] * vload(lower + k * stride + i);
        vstore(column + i, vselect(kept, vload(column + i), rest));
    }
    UNROLLED for (int k = 1; k < count; k++) column[first + k] = upper[k];
}

static void NAME(factor_panel)(const lg_matrix *tile, int64_t *swaps) {
    const int64_t width = tile->rows, height = tile->columns, stride = tile->row_stride;
    real *const panel = (real *)tile->data;
    for (int64_t step = 0; step < width; step++) {
        real *column = panel + step * stride;
        const int64_t row = swaps[step] = NAME(find_pivot)(column, step, height);
        const real pivot = column[row];
        for (int64_t j = 0; j < width && row != step; j++) {
            const real moved = panel[j * stride + row];
            panel[j * stride + row] = panel[j * stride + step];
            panel[j * stride + step] = moved;
        }
        vmask kept = NAME(lanes_before)(step + 1);
        for (int64_t i = (step + 1) & -LANES; i < height && pivot != 0; i += LANES, kept = (vmask){0}) {
            const vreal values = vload(column + i);
            vstore(column + i, vselect(kept, values, values / pivot));
        }
        int64_t j = step + 1;
        for (; j < width && j % GROUP != 0; j++) NAME(apply_steps)(tile, panel + j * stride, step, 1);
        if ((step + 1) % GROUP == 0)
            for (; j < width; j++) NAME(apply_steps)(tile, panel + j * stride, step + 1 - GROUP, GROUP);
    }
}

static void NAME(factor_tiny)(const lg_matrix *m, int64_t *swaps) {
    const int64_t n = m->rows;
    real *const a = (real *)m->data;
    for (int64_t step = 0; step < n; step++) {
        int64_t best = step;
        for (int64_t row = step + 1; row < n; row++) {
            const real candidate = a[row * n + step];
            best = (fabs(candidate) > fabs(a[best * n + step])) | isnan(candidate) ? row : best;
        }
        swaps[step] = best;
        /* The second bound keeps the compiler from vectorising these loops. */
        for (int64_t j = 0; j < n && j < LG_TINY_SIDE; j++) {
            const real moved = a[best * n + j];
            a[best * n + j] = a[step * n + j];
            a[step * n + j] = moved;
        }
        const real pivot = a[step * n + step];
        for (int64_t row = step + 1; row < n; row++) {
            const real factor = a[row * n + step] /= pivot == 0 ? 1 : pivot;
            for (int64_t j = step + 1; j < n && j < LG_TINY_SIDE; j++)
                a[row * n + j] -= factor * a[step * n + j];
        }
    }
}

/* y[:count] -= a[row : row + count, first:stop] @ x[first:stop], where a's columns are consecutive. */
INLINE void NAME(subtract_rows)(real *y, const lg_matrix *a, const real *x, int64_t row, int64_t count,
                                int64_t first, int64_t stop) {
    const real *lines[GROUP]; /* past the edge, the last row is read again */
    vreal sums[GROUP];
    UNROLLED for (int k = 0; k < GROUP; k++) {
        lines[k] = &AT(a, row + (k < count ? k : count - 1), 0);
        sums[k] = vconst(0);
    }
    int64_t i = first;
    for (; i + LANES <= stop; i += LANES) {
        UNROLLED for (int k = 0; k < GROUP; k++) {
            __builtin_prefetch((const char *)(lines[k] + i) + AHEAD);
            sums[k] += vload(lines[k] + i) * vload(x + i);
        }
    }
    UNROLLED for (int k = 0; k < GROUP; k++) {
        if (i < stop) sums[k] += vload_partial(lines[k] + i, stop - i) * vload_partial(x + i, stop - i);
        if (k < count) y[k] -= vreduce_sum(sums[k]);
    }
}

/* x[first:stop] -= a[first:stop, column : column + GROUP] @ x[column:], where a's rows are consecutive. */
INLINE void NAME(subtract_columns)(real *x, const lg_matrix *a, int64_t column, int64_t first, int64_t stop) {
    const real *lines = &AT(a, 0, column);
    const int64_t stride = a->column_stride;
    real factors[GROUP];
    UNROLLED for (int k = 0; k < GROUP; k++) factors[k] = x[column + k];
    int64_t i = first;
    for (; i + LANES <= stop; i += LANES) {
        vreal sum = vconst(0);
        UNROLLED for (int k = 0; k < GROUP; k++) {
            __builtin_prefetch((const char *)(lines + k * stride + i) + AHEAD);
            sum += factors[k] * vload(lines + k * stride + i);
        }
        vstore(x + i, vload(x + i) - sum);
    }
    if (i == stop) return;
    vreal sum = vconst(0);
    for (int k = 0; k < GROUP; k++) sum += x[column + k] * vload_partial(lines + k * stride + i, stop - i);
    vstore_partial(x + i, vload_partial(x + i, stop - i) - sum, stop - i);
}

static void NAME(solve_vector)(char *vector, const lg_matrix *a, int upper, int unit) {
    const int64_t n = a->rows, direction = upper ? -1 : 1;
    real *x = (real *)vector;
    for (int64_t done = 0; done < n; done += GROUP) {
        const int64_t count = n - done < GROUP ? n - done : GROUP, top = upper ? n - done - count : done;
        if (a->column_stride == 1 && done > 0)
            NAME(subtract_rows)(x + top, a, x, top, count, upper ? top + count : 0, upper ? n : top);
        const int64_t start = upper ? top + count - 1 : top;
        for (int64_t row = start; row != start + count * direction; row += direction) {
            real rest = x[row];
            for (int64_t k = start; k != row; k += direction) rest -= AT(a, row, k) * x[k];
            x[row] = unit ? rest : rest / AT(a, row, row);
        }
        if (a->column_stride != 1 && done + count < n)
            NAME(subtract_columns)(x, a, top, upper ? 0 : top + count, upper ? top : n);
    }
}

static void NAME(swap_rows)(const lg_matrix *m, const int64_t *swaps, int64_t count) {
    const int64_t columns = m->columns;
    for (int64_t row = 0; row < count; row++) {
        real *first = &AT(m, row, 0), *second = &AT(m, swaps[row], 0);
        for (int64_t i = 0; i < columns && first != second; i += LANES) {
            const vreal moved = vload_partial(first + i, columns - i);
            vstore_partial(first + i, vload_partial(second + i, columns - i), columns - i);
            vstore_partial(second + i, moved, columns - i);
        }
    }
}

static void NAME(store)(const lg_matrix *target, const lg_matrix *tile, const int64_t *order) {
    const int64_t rows = target->rows, columns = target->columns, stride = target->row_stride;
    real *const data = (real *)target->data;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t later = row + ROWS_AHEAD < rows ? row + ROWS_AHEAD : row;
        real *to = data + (order ? lg_place(order, row, rows) : row) * stride;
        const real *from = &AT(tile, row, 0);
        const real *soon = data + (order ? lg_place(order, later, rows) : later) * stride;
        for (int64_t i = 0; i < columns; i += LANES) {
            __builtin_prefetch(soon + i, 1, 2);
            vstore_partial(to + i, vload(from + i), columns - i);
        }
        __builtin_prefetch(soon + columns - 1, 1, 2);
    }
}

static void NAME(move_columns)(const lg_matrix *m, const int64_t *order, char *spare) {
    const int64_t n = m->columns;
    for (int64_t row = 0; row < m->rows; row++) {
        real *line = &AT(m, row, 0);
        memcpy(spare, line, n * sizeof(real));
        for (int64_t i = 0; i < n; i++) line[lg_place(order, i, n)] = ((const real *)spare)[i];
    }
}

static int NAME(is_within)(const lg_matrix *m, double low, double high) {
    for (int64_t row = 0; row < m->rows; row++) {
        const real *line = &AT(m, row, 0);
        vmask inside = (vmask){0} - 1;
        for (int64_t i = 0, left = m->columns; left > 0; i += LANES, left -= LANES) {
            vreal size = vabs(vload_partial(line + i, left));
            if (left < LANES) size = vkeep_first(size, left, (real)low);
            inside &= (size >= (real)low) & (size <= (real)high);
        }
        if (vany(~inside)) return 0;
    }
    return 1;
}

static void NAME(transpose)(const lg_matrix *target, const lg_matrix *source) {
    const int64_t size = sizeof(real);
    for (int64_t column = 0; column < source->columns; column += LANES)
        for (int64_t row = 0; row < source->rows; row += LANES)
            NAME(transpose_bits)((char *)&AT(target, column, row), target->row_stride * size,
                                 (const char *)&AT(source, row, column), source->row_stride * size,
                                 source->rows - row, source->columns - column);
}

static const lg_tile_kernels NAME(kernels) = {
    .substitute = NAME(substitute),
    .factor = NAME(factor),
    .solve_symmetric = NAME(solve_symmetric),
    .factor_panel = NAME(factor_panel),
    .factor_tiny = NAME(factor_tiny),
    .solve_vector = NAME(solve_vector),
    .swap_rows = NAME(swap_rows),
    .store = NAME(store),
    .move_columns = NAME(move_columns),
    .is_within = NAME(is_within),
    .transpose = NAME(transpose),
};
