/* The attention kernels that see the element type. */

static void NAME(finish)(const lg_matrix *out, char *lse, const lg_running_softmax *state) {
    const real *maximum = (const real *)state->maximum, *total = (const real *)state->total;
    const int64_t rows = out->rows, columns = out->columns;
    for (int64_t row = 0; row < rows; row += LANES) {
        vreal log_total = vlog(vload_partial(total + row, rows - row));
        vreal highest = vload_partial(maximum + row, rows - row);
        vstore_partial((real *)lse + row, highest + log_total, rows - row);
    }
    for (int64_t row = 0; row < rows; row++) {
        const real *from = WIDE(row_of)(&state->sums, row);
        element *to = (element *)out->data + row * out->row_stride;
        const real weight = total[row] == 0 ? 0 : 1 / total[row];
        for (int64_t column = 0; column < columns; column += LANES) {
            vreal value = weight == 0 ? vconst(0) : weight * vload(from + column);
            vstore_partial(to + column, value, columns - column);
        }
    }
}

static void NAME(row_products)(char *delta, const lg_matrix *out, const lg_matrix *grad_out) {
    const int64_t columns = out->columns;
    for (int64_t row = 0; row < out->rows; row++) {
        const element *a = (const element *)out->data + row * out->row_stride;
        const element *b = (const element *)grad_out->data + row * grad_out->row_stride;
        vreal sum = vconst(0);
        for (int64_t column = 0; column < columns; column += LANES)
            sum += vload_partial(a + column, columns - column) * vload_partial(b + column, columns - column);
        ((real *)delta)[row] = vreduce_sum(sum);
    }
}

static const lg_attention_kernels NAME(kernels) = {
    .hide = WIDE(hide),
    .softmax_step = WIDE(softmax_step),
    .softmax_gradient = WIDE(softmax_gradient),
    .drop = WIDE(drop),
    .start = WIDE(start),
    .merge = WIDE(merge),
    .finish = NAME(finish),
    .weights_from_lse = WIDE(weights_from_lse),
    .weights_from_totals = WIDE(weights_from_totals),
    .row_products = NAME(row_products),
};
