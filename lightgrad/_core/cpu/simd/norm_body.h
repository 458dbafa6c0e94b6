/* RMSNorm of rows, for one type. LayerNorm is the same on rows that are centred as they are read. */

/* A row, less its mean if it is `centred`. The mean is in two parts: one real would be off by half an ulp of
 * the values, which can be more than their spread. */
typedef struct {
    const element *x;
    int centred;
    real mean, residual;
} NAME(Row);

INLINE vreal NAME(read)(NAME(Row) row, int64_t i, int64_t n) {
    return row.centred ? vload_partial(row.x + i, n) - row.mean - row.residual : vload_partial(row.x + i, n);
}

INLINE vreal NAME(weighted)(vreal v, const element *weight, int64_t i, int64_t n) {
    return weight != NULL ? v * vload_partial(weight + i, n) : v;
}

INLINE void NAME(normalize)(const lg_rms_norm_arguments *a, int64_t number, int centred) {
    element *out = lg_row(&a->out, number);
    NAME(Row) row = {lg_row(&a->x, number), centred, 0, 0};
    if (centred) {
        real *means = (real *)a->means + 2 * number;
        means[0] = row.mean = ROW_SUM(i, n, a->columns, vload_partial(row.x + i, n)) / (real)a->columns;
        means[1] = row.residual = ROW_SUM(i, n, a->columns, NAME(read)(row, i, n)) / (real)a->columns;
    }
    real squares = ROW_SUM(i, n, a->columns, NAME(read)(row, i, n) * NAME(read)(row, i, n));
    real variance = squares / (real)a->columns + (real)a->eps;
    real inv_rms = 1 / (REAL_BITS == 32 ? sqrtf(variance) : (real)sqrt(variance));
    ((real *)a->inv_rms)[number] = inv_rms;
    FOR_VECTORS(i, n, 0, a->columns, {
        prefetch_after(row.x + a->columns + i);
        vreal value = NAME(weighted)(NAME(read)(row, i, n) * inv_rms, a->weight, i, n);
        if (a->bias != NULL) value += vload_partial((const element *)a->bias + i, n);
        vstore_partial(out + i, value, n);
    });
}

static void NAME(rms_norm)(void *arguments, int64_t start, int64_t stop) {
    const lg_rms_norm_arguments a = *(lg_rms_norm_arguments *)arguments;
    for (int64_t number = start; number < stop; number++)
        a.means != NULL ? NAME(normalize)(&a, number, 1) : NAME(normalize)(&a, number, 0);
}

/* With u = row / rms and g = grad_out * weight, the gradient is (g - u mean(g u)) / rms, and centring takes
 * mean(g) from g as well. */
INLINE void NAME(input_gradient)(const lg_rms_norm_backward_arguments *a, int64_t number, NAME(Row) row) {
    element *grad_x = lg_row(&a->grad_x, number);
    const element *grad = lg_row(&a->grad_out, number);
    real inv_rms = ((const real *)a->inv_rms)[number], shift = 0;
#define G NAME(weighted)(vload_partial(grad + i, n), a->weight, i, n)
    real mean = ROW_SUM(i, n, a->columns, G * NAME(read)(row, i, n)) * (inv_rms / (real)a->columns);
    if (row.centred) shift = ROW_SUM(i, n, a->columns, G) / (real)a->columns;
    FOR_VECTORS(i, n, 0, a->columns, {
        prefetch_after(row.x + a->columns + i);
        prefetch_after(grad + a->columns + i);
        vreal u = NAME(read)(row, i, n) * inv_rms;
        vstore_partial(grad_x + i, (G - shift - u * mean) * inv_rms, n);
    });
#undef G
}

INLINE void NAME(weight_gradient)(const lg_rms_norm_backward_arguments *a, int64_t number, NAME(Row) row) {
    real *sums = lg_row(&a->group_sums, number / LG_NORM_GROUP);
    const int first = number % LG_NORM_GROUP == 0;
    const element *grad = lg_row(&a->grad_out, number);
    real inv_rms = ((const real *)a->inv_rms)[number];
    FOR_VECTORS(i, n, 0, a->columns, {
        vreal sum = first ? vconst(0) : vload_partial(sums + i, n);
        vstore_partial(sums + i, sum + vload_partial(grad + i, n) * (NAME(read)(row, i, n) * inv_rms), n);
    });
}

INLINE void NAME(differentiate)(const lg_rms_norm_backward_arguments *a, int64_t number, int centred) {
    const real *means = centred ? (const real *)a->means + 2 * number : (const real[]){0, 0};
    const NAME(Row) row = {lg_row(&a->x, number), centred, means[0], means[1]};
    if (a->group_sums.data != NULL) NAME(weight_gradient)(a, number, row);
    if (a->grad_x.data != NULL) NAME(input_gradient)(a, number, row);
}

static void NAME(rms_norm_backward)(void *arguments, int64_t start, int64_t stop) {
    const lg_rms_norm_backward_arguments a = *(lg_rms_norm_backward_arguments *)arguments;
    for (int64_t number = start * LG_NORM_GROUP; number < stop * LG_NORM_GROUP && number < a.rows; number++)
        a.means != NULL ? NAME(differentiate)(&a, number, 1) : NAME(differentiate)(&a, number, 0);
}
