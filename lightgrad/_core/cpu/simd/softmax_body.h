/* Softmax and log-softmax of rows, for one type. */

INLINE void NAME(log_softmax_row)(element *out, const element *x, int64_t columns, real max) {
    real log_sum = NAME(log_sum_exp)(x, columns, max);
    FOR_VECTORS(i, n, 0, columns, vstore_partial(out + i, vload_partial(x + i, n) - max - log_sum, n););
}

INLINE void NAME(softmax_row)(element *out, const element *x, int64_t columns, real max) {
    /* The exponentials wait in `out` for their sum, unless that would round them, or reading them back
     * would take longer than computing them again. */
    if (sizeof(element) == sizeof(real) && columns > LANES) {
        real scale = 1 / ROW_SUM(i, n, columns, ({
            vreal exponentials = vexp(vload_partial(x + i, n) - max);
            vstore_partial(out + i, exponentials, n);
            exponentials;
        }));
        FOR_VECTORS(i, n, 0, columns, vstore_partial(out + i, vload_partial(out + i, n) * scale, n););
    } else {
        real scale = 1 / NAME(sum_exp)(x, columns, max);
        FOR_VECTORS(i, n, 0, columns, vstore_partial(out + i, vexp(vload_partial(x + i, n) - max) * scale, n););
    }
}

static void NAME(softmax)(void *arguments, int64_t start, int64_t stop) {
    const lg_softmax_arguments a = *(lg_softmax_arguments *)arguments;
    for (int64_t row = start; row < stop; row++) {
        const element *x = lg_row(&a.x, row);
        real max = NAME(row_max)(x, a.columns);
        if (a.log)
            NAME(log_softmax_row)(lg_row(&a.out, row), x, a.columns, max);
        else
            NAME(softmax_row)(lg_row(&a.out, row), x, a.columns, max);
    }
}

static void NAME(softmax_backward)(void *arguments, int64_t start, int64_t stop) {
    const lg_softmax_backward_arguments a = *(lg_softmax_backward_arguments *)arguments;
    for (int64_t row = start; row < stop; row++) {
        element *grad_x = lg_row(&a.grad_x, row);
        const element *grad = lg_row(&a.grad_out, row), *y = lg_row(&a.out, row);
        if (a.log) {
            real total = ROW_SUM(i, n, a.columns, vload_partial(grad + i, n));
            FOR_VECTORS(i, n, 0, a.columns, {
                vreal probability = vexp(vload_partial(y + i, n));
                vstore_partial(grad_x + i, vload_partial(grad + i, n) - probability * total, n);
            });
        } else {
            real mean = ROW_SUM(i, n, a.columns, vload_partial(grad + i, n) * vload_partial(y + i, n));
            FOR_VECTORS(i, n, 0, a.columns, {
                vreal probability = vload_partial(y + i, n);
                vstore_partial(grad_x + i, probability * (vload_partial(grad + i, n) - mean), n);
            });
        }
    }
}
