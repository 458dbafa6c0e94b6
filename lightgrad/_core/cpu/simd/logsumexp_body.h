/* What softmax and cross-entropy need to know of a row, for one type. */

#define BATCH_ELEMENTS (8192 / (int64_t)sizeof(real)) /* the most in a batch of several rows */
/* A probability within this of 1 has lost too many digits of what it lacks. A short series gives them. */
#define NEARLY_CERTAIN ((real)(REAL_BITS == 32 ? 0x1p-7 : 0x1p-10))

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

/* A batch of rows, one to a lane. Each step is taken for the whole batch before the next, because the steps
 * for one short row must wait for each other. */
typedef struct {
    int count;
    vreal maxima;
} NAME(Batch);

/* The next rows from `start` on: as many as stay in the first-level cache. */
INLINE NAME(Batch) NAME(start_batch)(const lg_plane *x, int64_t start, int64_t stop, int64_t columns) {
    real maxima[LANES] = {0};
    int count = 0;
    do
        maxima[count] = NAME(row_max)(lg_row(x, start + count), columns);
    while (++count < LANES && start + count < stop && (count + 1) * columns <= BATCH_ELEMENTS);
    return (NAME(Batch)){count, vload(maxima)};
}

/* log(sum(exp(row - maximum))). Callers keep it apart from the maximum, which could round it away. */
INLINE vreal NAME(log_sums)(NAME(Batch) batch, const lg_plane *x, int64_t start, int64_t columns) {
    real others[LANES] = {0}; /* the sum without the maximum's own 1 */
    for (int k = 0; k < batch.count; k++) {
        const element *row = lg_row(x, start + k);
        real max = batch.maxima[k];
        others[k] = ROW_SUM(i, n, columns, vexp(vload_partial(row + i, n) - max)) - 1;
        if (others[k] < NEARLY_CERTAIN)
            others[k] = ROW_SUM(i, n, columns, ({
                vreal shifted = vload_partial(row + i, n) - max;
                vkeep(shifted != 0, vexp(shifted));
            }));
    }
    return vlog1p(vload(others));
}

/* grad - exp(y) total, for log-probabilities y and the total of their gradients. */
INLINE vreal NAME(log_softmax_gradient)(vreal grad, vreal y, vreal total) {
    vmask certain = y > -NEARLY_CERTAIN;
    vreal less_one = y * (1 + y * ((real)0.5 + y * ((real)(1.0 / 6) + y * (real)(1.0 / 24))));
    return (grad - vkeep(certain, total)) - vselect(certain, less_one, vexp(y)) * total;
}
