/* The losses of LG_LOSS_OPS and their slopes by the input `x`, for one wide type. */

#define LOSS(name, value, slope)                                                          \
    INLINE vreal NAME(name##_value)(vreal x, vreal target, vreal delta) { return value; } \
    INLINE vreal NAME(name##_slope)(vreal x, vreal target, vreal delta) { return slope; }

/* NaN passes through, and an infinite `delta` does no harm. */
INLINE vreal NAME(bounded)(vreal difference, vreal delta) { return vmin(delta, vmax(-delta, difference)); }

/* The loss divided by `unit`, before the last product could overflow. */
INLINE vreal NAME(huber)(vreal difference, vreal delta, vreal unit) {
    const vreal size = vabs(difference), near = vmin(delta, size);
    return near / unit * (size - (real)0.5 * near);
}

INLINE vreal NAME(log_loss)(vreal p, vreal target) {
    const vreal log_yes = vmax(vconst(-100), vlog(p)), log_no = vmax(vconst(-100), vlog1p(-p));
    const vmask in_range = (p >= 0) & (p <= 1) & (target >= 0) & (target <= 1);
    return vselect(in_range, (target - 1) * log_no - target * log_yes, vconst(NAN));
}

/* In terms of the side that the logit is on, no value or slope is a difference of two large ones. */
INLINE vreal NAME(logit_loss)(vreal x, vreal target) {
    return vselect(x > 0, 1 - target, target) * vabs(x) + vlog1p(vexp(-vabs(x)));
}

INLINE vreal NAME(logit_slope)(vreal x, vreal target) {
    const vreal odds = vexp(-vabs(x)), doubt = odds / (1 + odds);
    return vselect(x > 0, (1 - target) - doubt, doubt - target);
}

LOSS(mse_loss, (x - target) * (x - target), 2 * (x - target))
LOSS(l1_loss, vabs(x - target), vkeep(x > target, vconst(1)) - vkeep(x < target, vconst(1)))
LOSS(huber_loss, NAME(huber)(x - target, delta, vconst(1)), NAME(bounded)(x - target, delta))
LOSS(smooth_l1_loss, NAME(huber)(x - target, delta, delta), NAME(bounded)(x - target, delta) / delta)
LOSS(binary_cross_entropy, NAME(log_loss)(x, target), (x - target) / vmax(vconst(1e-12), x * (1 - x)))
LOSS(binary_cross_entropy_with_logits, NAME(logit_loss)(x, target), NAME(logit_slope)(x, target))

/* The loops have one body for whole and partial vectors, since there is a copy for each loss. */

INLINE void NAME(sum_losses)(const lg_elementwise_loss_arguments *arguments, int64_t start, int64_t stop,
                             vreal (*value)(vreal, vreal, vreal)) {
    enum { STRETCH = 32 * LANES }; /* summed in a vector, and the stretches in a double */
    const lg_elementwise_loss_arguments a = *arguments;
    const real *x = a.input, *target = a.target;
    for (int64_t tile = start; tile < stop; tile++) {
        double total = 0;
        for (int64_t i = tile * LG_LOSS_TILE, end = tile_end(tile, a.count); i < end;) {
            vreal sum = vconst(0);
            do {
                prefetch_after(x + i);
                prefetch_after(target + i);
                const int64_t n = end - i;
                vreal loss = value(vload_partial(x + i, n), vload_partial(target + i, n), vconst(a.delta));
                if (a.out) vstore_partial((real *)a.out + i, loss, n);
                sum += vkeep_first(loss, n, 0);
            } while ((i += LANES) < end && i % STRETCH != 0);
            total += vreduce_sum(sum);
        }
        a.sums[tile] = total;
    }
}

INLINE void NAME(write_gradient)(const lg_elementwise_loss_arguments *arguments, int64_t start, int64_t stop,
                                 vreal (*slope)(vreal, vreal, vreal)) {
    const lg_elementwise_loss_arguments a = *arguments;
    const real *x = a.input, *target = a.target, *grads = a.grads;
    for (int64_t i = start * LG_LOSS_TILE, end = tile_end(stop - 1, a.count); i < end; i += LANES) {
        prefetch_after(x + i);
        prefetch_after(target + i);
        prefetch_after((real *)a.out + i);
        const int64_t n = end - i;
        const vreal own = slope(vload_partial(x + i, n), vload_partial(target + i, n), vconst(a.delta));
        vstore_partial((real *)a.out + i, own * (grads ? vload_partial(grads + i, n) : vconst(a.grad)), n);
    }
}

#define LOOPS(code, name)                                                             \
    static void NAME(name)(void *arguments, int64_t start, int64_t stop) {            \
        NAME(sum_losses)(arguments, start, stop, NAME(name##_value));                 \
    }                                                                                 \
    static void NAME(name##_backward)(void *arguments, int64_t start, int64_t stop) { \
        NAME(write_gradient)(arguments, start, stop, NAME(name##_slope));             \
    }
#define FORWARD(code, name) NAME(name),
#define BACKWARD(code, name) NAME(name##_backward),

LG_LOSS_OPS(LOOPS)
static const lg_range_loop NAME(losses)[] = {LG_LOSS_OPS(FORWARD)};
static const lg_range_loop NAME(gradients)[] = {LG_LOSS_OPS(BACKWARD)};

#undef LOSS
#undef LOOPS
#undef FORWARD
#undef BACKWARD
