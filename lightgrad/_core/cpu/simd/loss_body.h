/* Cross-entropy of rows of logits, for one type. */

/* Short rows would leave lanes idle and wait for sums across them. Here each lane has a row of its own. */
INLINE void NAME(cross_entropy_of_few)(const lg_cross_entropy_arguments a, int64_t start, int64_t stop) {
    real *losses = a.losses, (*stats)[2] = a.problem.stats;
    for (; start < stop; start += LANES) {
        const int64_t rows = stop - start < LANES ? stop - start : LANES, classes = a.problem.classes;
        vreal logits[FEW_CLASSES], maxima = vconst(-INFINITY), others = vconst(0), to_leave_out = vconst(1);
        const real *lines[LANES]; /* past the end, the last row is read again */
        for (int k = 0; k < LANES; k++)
            lines[k] = lg_row(&a.problem.logits, start + (k < rows ? k : rows - 1));
        for (int64_t c = 0; c < classes; c++) {
            vreal column;
            UNROLLED for (int k = 0; k < LANES; k++) column[k] = lines[k][c];
            logits[c] = column;
            maxima = vmax(maxima, column);
        }
        for (int64_t c = 0; c < classes; c++) {
            logits[c] -= maxima;
            const vreal own = vkeep(logits[c] == 0, to_leave_out); /* its 1 would round the others away */
            to_leave_out -= own;
            others += vexp(logits[c]) - own;
        }
        const vreal log_sums = vlog1p(others);
#pragma GCC unroll 1
        for (int64_t k = 0; k < rows; k++) {
            const int64_t row = start + k, target = class_of_row(&a.problem, row);
            stats[row][0] = maxima[k];
            stats[row][1] = log_sums[k];
            losses[row] = target == IGNORED ? 0 : log_sums[k] - logits[target][k];
        }
    }
}

static void NAME(cross_entropy)(void *arguments, int64_t start, int64_t stop) {
    const lg_cross_entropy_arguments a = *(lg_cross_entropy_arguments *)arguments;
    if (sizeof(element) == sizeof(real) && a.problem.classes <= FEW_CLASSES)
        return NAME(cross_entropy_of_few)(a, start, stop);
    real *losses = a.losses, (*stats)[2] = a.problem.stats;
    while (start < stop) {
        NAME(Batch) batch = NAME(start_batch)(&a.problem.logits, start, stop, a.problem.classes);
        vreal log_sums = NAME(log_sums)(batch, &a.problem.logits, start, a.problem.classes);
        for (int k = 0; k < batch.count; k++) {
            int64_t row = start + k, target = class_of_row(&a.problem, row);
            const element *logits = lg_row(&a.problem.logits, row);
            real max = batch.maxima[k], log_sum = log_sums[k];
            stats[row][0] = max;
            stats[row][1] = log_sum;
            losses[row] = target == IGNORED ? 0 : log_sum - (load_scalar(logits + target) - max);
        }
        start += batch.count;
    }
}

static void NAME(cross_entropy_backward)(void *arguments, int64_t start, int64_t stop) {
    const lg_cross_entropy_backward_arguments a = *(lg_cross_entropy_backward_arguments *)arguments;
    real(*stats)[2] = a.problem.stats;
    for (int64_t row = start; row < stop; row++) {
        element *grad = lg_row(&a.grad_logits, row);
        const element *logits = lg_row(&a.problem.logits, row);
        int64_t target = class_of_row(&a.problem, row);
        if (target == IGNORED) {
            FOR_VECTORS(i, n, 0, a.problem.classes, vstore_partial(grad + i, vconst(0), n););
            continue;
        }
        real max = stats[row][0], log_sum = stats[row][1];
        real scale = load_scalar((const element *)lg_row(&a.grad_loss, row)) / (real)a.divisor;
        FOR_VECTORS(i, n, 0, a.problem.classes, {
            prefetch_after(logits + i);
            prefetch_after(grad + i);
            vreal logs = vload_partial(logits + i, n) - max - log_sum, error;
            if ((uint64_t)(target - i) < LANES) {
                vreal picked = vkeep(vlane_numbers(logs) == (int32_t)(target - i), vconst(-1));
                error = NAME(log_softmax_gradient)(picked, logs, vconst(-1));
            } else {
                error = vexp(logs);
            }
            vstore_partial(grad + i, error * scale, n);
        });
    }
}
