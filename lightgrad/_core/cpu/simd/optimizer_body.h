/* Adam's update, for one type. */

static void NAME(adam)(void *arguments, int64_t start, int64_t stop) {
    const lg_adam_arguments *a = arguments;
    element *params = a->param, *means = a->exp_avg, *squares = a->exp_avg_sq;
    const element *grads = a->grad;
    const real grad_sign = a->grad_sign, grad_decay = a->grad_decay, param_scale = a->param_scale;
    const real beta2 = a->beta2, square_share = 1 - a->beta2, eps = a->eps;
    const real step_size = a->step_size, rms_correction = a->rms_correction;
    /* The new mean lies between the old one and the gradient, and is reached from the nearer of the two. */
    const int from_mean = a->beta1 > 0.5;
    const real mean_share = from_mean ? 1 - a->beta1 : -a->beta1;
    /* The moments of a dead unit decay into denormals, which are slow, and rounding keeps them there.
     * Beside any ordinary eps they count for nothing. */
    const real least = a->eps < 1e-10 ? 0 : REAL_BITS == 32 ? FLT_MIN : DBL_MIN;

    FOR_VECTORS(i, n, start, stop, {
        vreal param = vload_partial(params + i, n), grad = vload_partial(grads + i, n) * grad_sign;
        if (grad_decay != 0) grad += grad_decay * param;
        vreal mean = vload_partial(means + i, n);
        mean = (from_mean ? mean : grad) + mean_share * (grad - mean);
        vreal square = vload_partial(squares + i, n) * beta2 + square_share * grad * grad;
        param = param * param_scale - step_size * mean / (vsqrt(square) * rms_correction + eps);
        vstore_partial(means + i, vkeep(~(vabs(mean) < least), mean), n);
        vstore_partial(squares + i, vkeep(~(square < least), square), n);
        vstore_partial(params + i, param, n);
    });
}
