/* RMSNorm of rows, for one type. LayerNorm is the same on rows that are centred as they are read. */

/* A row, less its mean, which is 0 for RMSNorm. It is in two parts: one real would be off by half an ulp of
 * the values, which can be more than their spread. */
typedef struct {
    const element *x;
    real mean, residual;
} NAME(Row);

INLINE vreal NAME(read)(NAME(Row) row, int64_t i, int64_t n) {
    return vload_partial(row.x + i, n) - row.mean - row.residual;
}

INLINE vreal NAME(weighted)(vreal v, const element *weight, int64_t i, int64_t n) {
    return weight != NULL ? v * vload_partial(weight + i, n) : v;
}

/* The first part of the mean is taken from the first value, so that equal values are exactly their own mean.
 * It is then so close that the residual is at most about the spread, and its square cancels little. */
INLINE void NAME(normalize)(const lg_rms_norm_arguments *a, int64_t number, int centred) {
    element *out = lg_row(&a->out, number);
    NAME(Row) row = {lg_row(&a->x, number), 0, 0};
    const real count = (real)a->columns;
    if (centred && a->columns > 0) {
        row.mean = load_scalar(row.x);
        row.mean += ROW_SUM(i, n, a->columns, NAME(read)(row, i, n)) / count;
    }
    real sum, squares;
    ROW_SUMS(sum, squares, i, n, a->columns, NAME(read)(row, i, n), NAME(read)(row, i, n), {
        prefetch_after(row.x + a->columns + i);
    });
    real variance = squares / count;
    if (centred) {
        real *means = (real *)a->means + 2 * number;
        means[0] = row.mean;
        means[1] = row.residual = sum / count;
        variance -= row.residual * row.residual;
        if (variance < 0) variance = 0;
    }
    variance += (real)a->eps;
    real inv_rms = 1 / (REAL_BITS == 32 ? sqrtf(variance) : (real)sqrt(variance));
    ((real *)a->inv_rms)[number] = inv_rms;
    element *x_copy = centred && a->x_copy.data != NULL ? lg_row(&a->x_copy, number) : NULL;
    FOR_VECTORS(i, n, 0, a->columns, {
        if (centred) prefetch_after(out + i);
        vreal value = NAME(weighted)(NAME(read)(row, i, n) * inv_rms, a->weight, i, n);
        if (a->bias != NULL) value += vload_partial((const element *)a->bias + i, n);
        if (x_copy != NULL) {
            prefetch_after(x_copy + i);
            vstore_partial(x_copy + i, vload_partial(row.x + i, n), n);
        }
        vstore_partial(out + i, value, n);
    });
}

static void NAME(rms_norm)(void *arguments, int64_t start, int64_t stop) {
    const lg_rms_norm_arguments a = *(lg_rms_norm_arguments *)arguments;
    for (int64_t number = start; number < stop; number++)
        a.means != NULL ? NAME(normalize)(&a, number, 1) : NAME(normalize)(&a, number, 0);
}

INLINE void NAME(add_to)(real *sums, int64_t i, int64_t n, vreal addend) {
    if (sums != NULL) vstore_partial(sums + i, vload_partial(sums + i, n) + addend, n);
}

/* With u = row / rms and g = grad_out * weight, the gradient is (g - u mean(g u)) / rms, and centring takes
 * mean(g) from g as well. */
INLINE void NAME(differentiate)(const lg_rms_norm_backward_arguments *a, int64_t number, real *weight_sums,
                                real *bias_sums) {
    const int centred = a->means != NULL;
    const real *means = centred ? (const real *)a->means + 2 * number : (const real[]){0, 0};
    const NAME(Row) row = {lg_row(&a->x, number), means[0], means[1]};
    const element *grad = lg_row(&a->grad_out, number);
    const real inv_rms = ((const real *)a->inv_rms)[number];
    real sum, along_unit;
    vreal g, u;
    ROW_SUMS(sum, along_unit, i, n, a->columns, NAME(weighted)(g, a->weight, i, n), u, {
        prefetch_after(row.x + a->columns + i);
        prefetch_after(grad + a->columns + i);
        g = vload_partial(grad + i, n);
        u = NAME(read)(row, i, n) * inv_rms;
        NAME(add_to)(weight_sums, i, n, g * u);
        NAME(add_to)(bias_sums, i, n, g);
    });
    if (a->grad_x.data == NULL) return;
    element *grad_x = lg_row(&a->grad_x, number);
    const real shift = centred ? sum / (real)a->columns : 0, slope = along_unit / (real)a->columns;
    FOR_VECTORS(i, n, 0, a->columns, {
        prefetch_after(grad_x + i);
        g = NAME(weighted)(vload_partial(grad + i, n), a->weight, i, n);
        u = NAME(read)(row, i, n) * inv_rms;
        vstore_partial(grad_x + i, (g - shift - u * slope) * inv_rms, n);
    });
}

INLINE real *NAME(zeroed)(const lg_plane *sums, int64_t group, int64_t columns) {
    return sums->data != NULL ? memset(lg_row(sums, group), 0, columns * sizeof(real)) : NULL;
}

static void NAME(rms_norm_backward)(void *arguments, int64_t start, int64_t stop) {
    const lg_rms_norm_backward_arguments a = *(lg_rms_norm_backward_arguments *)arguments;
    for (int64_t group = start; group < stop; group++) {
        real *weight_sums = NAME(zeroed)(&a.weight_sums, group, a.columns);
        real *bias_sums = NAME(zeroed)(&a.bias_sums, group, a.columns);
        for (int64_t row = group * LG_NORM_GROUP; row < (group + 1) * LG_NORM_GROUP && row < a.rows; row++)
            NAME(differentiate)(&a, row, weight_sums, bias_sums);
    }
}
