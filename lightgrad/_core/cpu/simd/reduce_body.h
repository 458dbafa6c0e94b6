/* Floating-point reductions, for one type. */

INLINE real NAME(identity)(lg_reduce_op op) { return op == LG_MAX ? -INFINITY : op == LG_MIN ? INFINITY : 0; }

/* Joins two partial results. */
INLINE vreal NAME(vjoin)(lg_reduce_op op, vreal a, vreal b) {
    return op == LG_MAX ? vmaximum(a, b) : op == LG_MIN ? vminimum(a, b) : a + b;
}

INLINE real NAME(join)(lg_reduce_op op, real a, real b) {
    if (op == LG_MAX) return a != a ? a : a > b ? a : b;
    if (op == LG_MIN) return a != a ? a : a < b ? a : b;
    return a + b;
}

INLINE real NAME(join_lanes)(lg_reduce_op op, vreal v) {
    if (op != LG_MAX && op != LG_MIN) return vreduce_sum(v);
    if (UNLIKELY(vany(v != v))) return NAN;
    return op == LG_MAX ? vreduce_max(v) : -vreduce_max(-v);
}

/* Up to a vector of elements, as partial results. */
INLINE vreal NAME(vterms)(lg_reduce_op op, const real *x, int64_t count) {
    vreal v = vload_partial(x, count);
    if (op == LG_MAX || op == LG_MIN) return vkeep_first(v, count, NAME(identity)(op));
    return op == LG_SUM_SQUARES ? v * v : v;
}

INLINE vreal NAME(vinclude)(lg_reduce_op op, vreal total, const real *x, int64_t count) {
    return NAME(vjoin)(op, NAME(vterms)(op, x, count), total);
}

INLINE vreal NAME(reduce_block)(lg_reduce_op op, const real *x, int64_t length) {
    vreal total = vsplat(NAME(identity)(op));
    int64_t done = 0;
    if (length >= ACCUMULATORS * LANES) {
        vreal totals[ACCUMULATORS];
        for (int k = 0; k < ACCUMULATORS; k++, done += LANES) totals[k] = NAME(vterms)(op, x + done, LANES);
        for (; done + ACCUMULATORS * LANES <= length; done += ACCUMULATORS * LANES)
            UNROLLED for (int k = 0; k < ACCUMULATORS; k++) {
                if (k * VECTOR_BYTES % LG_CACHE_LINE == 0) prefetch_after(x + done + k * LANES);
                totals[k] = NAME(vinclude)(op, totals[k], x + done + k * LANES, LANES);
            }
        total = NAME(vjoin)(op, NAME(vjoin)(op, totals[0], totals[1]), NAME(vjoin)(op, totals[2], totals[3]));
    }
    for (; done < length; done += LANES) total = NAME(vinclude)(op, total, x + done, length - done);
    return total;
}

/* Pairwise without recursion: `pending` has a sum of 2^k blocks for each bit k set in the count so far. */
INLINE vreal NAME(reduce_run)(lg_reduce_op op, const real *x, int64_t length) {
    enum { BLOCK = ACCUMULATORS * CHAIN * LANES };
    if (length <= BLOCK || op == LG_MAX || op == LG_MIN) return NAME(reduce_block)(op, x, length);
    vreal pending[64];
    int depth = 0;
    for (int64_t blocks = 0; length > BLOCK; blocks++, x += BLOCK, length -= BLOCK) {
        vreal total = NAME(reduce_block)(op, x, BLOCK);
        for (int64_t carry = blocks; carry & 1; carry >>= 1) total += pending[--depth];
        pending[depth++] = total;
    }
    vreal total = NAME(reduce_block)(op, x, length);
    while (depth > 0) total += pending[--depth];
    return total;
}

INLINE void NAME(along)(lg_reduce_op op, real *results, const char *x, int64_t count, int64_t length,
                        int64_t stride, int merge) {
    for (int64_t result = 0; result < count; result++) {
        const real *run = (const real *)(x + result * stride);
        real total = NAME(identity)(op);
        if (length <= SHORT_RUN) {
            for (int64_t i = 0; i < length; i++)
                total = NAME(join)(op, op == LG_SUM_SQUARES ? run[i] * run[i] : run[i], total);
        } else {
            total = NAME(join_lanes)(op, NAME(reduce_run)(op, run, length));
        }
        results[result] = merge ? NAME(join)(op, results[result], total) : total;
    }
}

/* `vectors` vectors of results, of which the last may be cut short by `count`. */
INLINE void NAME(reduce_columns)(lg_reduce_op op, int vectors, real *results, const char *x, int64_t count,
                                 int64_t length, int64_t stride, int merge) {
    vreal totals[ACCUMULATORS];
    for (int k = 0; k < vectors; k++) totals[k] = vsplat(NAME(identity)(op));
    for (int64_t row = 0; row < length; row++)
        for (int k = 0; k < vectors; k++)
            totals[k] = NAME(vinclude)(op, totals[k], (const real *)(x + row * stride) + k * LANES, count);
    for (int k = 0; k < vectors; k++) {
        if (merge) totals[k] = NAME(vjoin)(op, totals[k], vload_partial(results + k * LANES, count));
        vstore_partial(results + k * LANES, totals[k], count);
    }
}

INLINE void NAME(across)(lg_reduce_op op, real *results, const char *x, int64_t count, int64_t length,
                         int64_t stride, int merge) {
    int64_t done = 0;
    for (; done + ACCUMULATORS * LANES <= count; done += ACCUMULATORS * LANES)
        NAME(reduce_columns)(op, ACCUMULATORS, results + done, x + done * sizeof(real), LANES, length, stride,
                             merge);
    for (; done < count; done += LANES)
        NAME(reduce_columns)(op, 1, results + done, x + done * sizeof(real), count - done, length, stride,
                             merge);
}
