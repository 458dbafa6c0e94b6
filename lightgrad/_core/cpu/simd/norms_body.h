/* RMSNorm of rows, for one type. */

INLINE vreal NAME(weighted)(vreal v, const element *weight, int64_t i, int64_t n) {
    return weight != NULL ? v * vload_partial(weight + i, n) : v;
}

static void NAME(rms_norm)(void *arguments, int64_t start, int64_t stop) {
    const lg_rms_norm_arguments a = *(lg_rms_norm_arguments *)arguments;
    for (int64_t row = start; row < stop; row++) {
        element *out = lg_row(&a.out, row);
        const element *x = lg_row(&a.x, row);
        real squares = ROW_SUM(i, n, a.columns, vload_partial(x + i, n) * vload_partial(x + i, n));
        real variance = squares / (real)a.columns + (real)a.eps;
        real inv_rms = 1 / (REAL_BITS == 32 ? sqrtf(variance) : (real)sqrt(variance));
        ((real *)a.inv_rms)[row] = inv_rms;
        FOR_VECTORS(i, n, 0, a.columns, {
            prefetch_after(x + a.columns + i);
            vreal value = NAME(weighted)(vload_partial(x + i, n) * inv_rms, a.weight, i, n);
            if (a.bias != NULL) value += vload_partial((const element *)a.bias + i, n);
            vstore_partial(out + i, value, n);
        });
    }
}

/* With u = x / rms and g = grad_out * weight, the gradient is (g - u mean(g u)) / rms. */
INLINE void NAME(input_gradient)(const lg_rms_norm_backward_arguments *a, int64_t row) {
    element *grad_x = lg_row(&a->grad_x, row);
    const element *grad = lg_row(&a->grad_out, row), *x = lg_row(&a->x, row);
    real inv_rms = ((const real *)a->inv_rms)[row];
    real dot = ROW_SUM(i, n, a->columns,
                       NAME(weighted)(vload_partial(grad + i, n), a->weight, i, n) * vload_partial(x + i, n));
    real mean = dot * (inv_rms / (real)a->columns);
    FOR_VECTORS(i, n, 0, a->columns, {
        prefetch_after(x + a->columns + i);
        prefetch_after(grad + a->columns + i);
        vreal g = NAME(weighted)(vload_partial(grad + i, n), a->weight, i, n);
        vreal u = vload_partial(x + i, n) * inv_rms;
        vstore_partial(grad_x + i, (g - u * mean) * inv_rms, n);
    });
}

INLINE void NAME(weight_gradient)(const lg_rms_norm_backward_arguments *a, int64_t row) {
    real *sums = lg_row(&a->group_sums, row / LG_NORM_GROUP);
    const int first = row % LG_NORM_GROUP == 0;
    const element *grad = lg_row(&a->grad_out, row), *x = lg_row(&a->x, row);
    real inv_rms = ((const real *)a->inv_rms)[row];
    FOR_VECTORS(i, n, 0, a->columns, {
        vreal sum = first ? vconst(0) : vload_partial(sums + i, n);
        vstore_partial(sums + i, sum + vload_partial(grad + i, n) * (vload_partial(x + i, n) * inv_rms), n);
    });
}

static void NAME(rms_norm_backward)(void *arguments, int64_t start, int64_t stop) {
    const lg_rms_norm_backward_arguments a = *(lg_rms_norm_backward_arguments *)arguments;
    for (int64_t row = start * LG_NORM_GROUP; row < stop * LG_NORM_GROUP && row < a.rows; row++) {
        if (a.group_sums.data != NULL) NAME(weight_gradient)(&a, row);
        if (a.grad_x.data != NULL) NAME(input_gradient)(&a, row);
    }
}
