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
    .transpose = NAME(transpose),
};
