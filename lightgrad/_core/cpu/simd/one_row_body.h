/* Products of one row, for one element type of the right operand.
 *
 * The few sums of a short row would each wait for the multiply-add before. So the depth is dealt out to
 * several chains, which are joined every CHAIN_STEPS steps to keep their rounding error small. */

INLINE vreal NAME(joined_chains)(vreal *chains) {
    UNROLLED for (int distance = CHAINS / 2; distance > 0; distance /= 2)
        UNROLLED for (int chain = 0; chain < distance; chain++) chains[chain] += chains[chain + distance];
    return chains[0];
}

INLINE real NAME(inner_product)(const real *a, const element *b, int64_t depth) {
    vreal total = vconst(0);
    for (int64_t k = 0; k < depth;) {
        const int64_t end = smaller(depth, k + CHAIN_STEPS * CHAINS * LANES);
        vreal chains[CHAINS] = {0};
        for (; k + CHAINS * LANES <= end; k += CHAINS * LANES)
            UNROLLED for (int chain = 0; chain < CHAINS; chain++)
                chains[chain] += vload(a + k + chain * LANES) * vload(b + k + chain * LANES);
        for (; k < end; k += LANES)
            chains[0] += vload_partial(a + k, end - k) * vload_partial(b + k, end - k);
        total += NAME(joined_chains)(chains);
    }
    return vreduce_sum(total);
}

/* The sums for up to a vector of columns. */
INLINE vreal NAME(weighted_rows)(const lg_matrix *left, const element *b, int64_t b_stride, int64_t columns) {
    const real *a = (const real *)left->data;
    const int64_t depth = left->columns, a_stride = left->column_stride;
    vreal total = vconst(0);
    for (int64_t k = 0; k < depth;) {
        const int64_t end = smaller(depth, k + CHAIN_STEPS * CHAINS);
        vreal chains[CHAINS] = {0};
        for (; k + CHAINS <= end; k += CHAINS)
            UNROLLED for (int next = 0; next < CHAINS; next++)
                chains[next] += a[(k + next) * a_stride] * vload_partial(b + (k + next) * b_stride, columns);
        for (; k < end; k++) chains[0] += a[k * a_stride] * vload_partial(b + k * b_stride, columns);
        total += NAME(joined_chains)(chains);
    }
    return total;
}

static void NAME(short_row)(char *sums, const lg_matrix *left, const lg_matrix *right) {
    const element *b = (const element *)right->data;
    const int64_t columns = right->columns, stride = right->row_stride;
    if (columns == 1 && left->column_stride == 1 && stride == 1) {
        *(real *)sums = NAME(inner_product)((const real *)left->data, b, right->rows);
        return;
    }
    for (int64_t column = 0; column < columns; column += LANES)
        vstore((real *)sums + column, NAME(weighted_rows)(left, b + column, stride, columns - column));
}

INLINE void NAME(add_scaled_rows)(real *sums, const lg_matrix *left, const lg_matrix *right, int64_t first,
                                  int rows) {
    const int64_t columns = right->columns, stride = right->row_stride;
    const element *b = (const element *)right->data + first * stride;
    real factors[LONG_ROW_RUNS];
    UNROLLED for (int row = 0; row < rows; row++)
        factors[row] = ((const real *)left->data)[(first + row) * left->column_stride];
    FOR_VECTORS(column, count, 0, columns, {
        vreal sum = vconst(0);
        UNROLLED for (int row = 0; row < rows; row++)
            sum += factors[row] * vload_partial(b + row * stride + column, count);
        vstore(sums + column, vload(sums + column) + sum);
    });
}

/* Bound by memory, so it spends as few instructions as it can between one cache line and the next. */
static void NAME(long_row)(char *sums, const lg_matrix *left, const lg_matrix *right) {
    memset(sums, 0, (right->columns + LANES - 1) / LANES * sizeof(vreal));
    int64_t k = 0;
    for (; k + LONG_ROW_RUNS <= right->rows; k += LONG_ROW_RUNS)
        NAME(add_scaled_rows)((real *)sums, left, right, k, LONG_ROW_RUNS);
    for (; k < right->rows; k++) NAME(add_scaled_rows)((real *)sums, left, right, k, 1);
}
