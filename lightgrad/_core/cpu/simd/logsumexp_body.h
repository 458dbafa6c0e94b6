/* What softmax and cross-entropy need to know of a row, for one type. */

/* A NaN may be missed here, but it reaches the sum of exponentials. */
INLINE real NAME(row_max)(const element *x, int64_t columns) {
    vreal even = vconst(-INFINITY), odd = even;
    int64_t done = 0;
    for (; done + 2 * LANES <= columns; done += 2 * LANES) {
        even = vmax(even, vload(x + done));
        odd = vmax(odd, vload(x + done + LANES));
    }
    FOR_VECTORS(i, n, done, columns, even = vmax(even, vkeep_first(vload_partial(x + i, n), n, -INFINITY)););
    return vreduce_max(vmax(even, odd));
}

INLINE real NAME(sum_exp)(const element *x, int64_t columns, real max) {
    return ROW_SUM(i, n, columns, vexp(vload_partial(x + i, n) - max));
}

/* Callers keep this apart from `max`: beside a huge maximum it would be rounded away. */
INLINE real NAME(log_sum_exp)(const element *x, int64_t columns, real max) {
    return vlog(vsplat(NAME(sum_exp)(x, columns, max)))[0];
}
