/* Softmax and log-softmax of rows, for one type. */

INLINE void NAME(log_softmax_batch)(const lg_softmax_arguments *a, NAME(Batch) batch, int64_t start) {
    vreal log_sums = NAME(log_sums)(batch, &a->x, start, a->columns);
    for (int k = 0; k < batch.count; k++) {
        element *out = lg_row(&a->out, start + k);
        const element *x = lg_row(&a->x, start + k);
        real max = batch.maxima[k], log_sum = log_sums[k];
        FOR_VECTORS(i, n, 0, a->columns, {
            vstore_partial(out + i, vload_partial(x + i, n) - max - log_sum, n);
        });
    }
}

/* The exponentials wait for their sum on the stack if the row is short, or else in `out`, unless that would
 * round them: then they are computed again. */
INLINE void NAME(softmax_batch)(const lg_softmax_arguments *a, NAME(Batch) batch, int64_t start) {
    _Alignas(VECTOR_BYTES) real stack[BATCH_ELEMENTS + LANES * LANES];
    const int64_t padded = (a->columns + LANES - 1) & -LANES;
    real scales[LANES], *waiting[LANES];
    for (int k = 0; k < batch.count; k++) {
        const element *x = lg_row(&a->x, start + k);
        real max = batch.maxima[k], *kept = NULL;
        if (a->columns <= BATCH_ELEMENTS)
            kept = stack + k * padded;
        else if (sizeof(element) == sizeof(real))
            kept = lg_row(&a->out, start + k);
        waiting[k] = kept;
        scales[k] = 1 / ROW_SUM(i, n, a->columns, ({
            vreal exponentials = vexp(vload_partial(x + i, n) - max);
            if (kept != NULL) vstore_partial(kept + i, exponentials, n);
            exponentials;
        }));
    }
    for (int k = 0; k < batch.count; k++) {
        element *out = lg_row(&a->out, start + k);
        const element *x = lg_row(&a->x, start + k);
        real max = batch.maxima[k], scale = scales[k], *kept = waiting[k];
        FOR_VECTORS(i, n, 0, a->columns, {
            vreal exponentials = kept ? vload_partial(kept + i, n) : vexp(vload_partial(x + i, n) - max);
            vstore_partial(out + i, exponentials * scale, n);
        });
    }
}

static void NAME(softmax)(void *arguments, int64_t start, int64_t stop) {
    const lg_softmax_arguments a = *(lg_softmax_arguments *)arguments;
    while (start < stop) {
        NAME(Batch) batch = NAME(start_batch)(&a.x, start, stop, a.columns);
        if (a.log)
            NAME(log_softmax_batch)(&a, batch, start);
        else
            NAME(softmax_batch)(&a, batch, start);
        start += batch.count;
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
                vreal own = vload_partial(grad + i, n), logs = vload_partial(y + i, n);
                vstore_partial(grad_x + i, NAME(log_softmax_gradient)(own, logs, vsplat(total)), n);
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
