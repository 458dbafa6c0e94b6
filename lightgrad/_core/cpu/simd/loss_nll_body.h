/* The negative log-likelihood, for one wide type. */

/* The element that a target picks, and its weight. NULL if the target is ignored. */
INLINE real *NAME(picked)(const lg_nll_arguments *a, int64_t position, real *weight) {
    const int64_t *shape = a->x->shape, *strides = a->x->strides;
    const int64_t target = checked_class(a->target + position, shape[1], a->ignore_index);
    if (target == IGNORED) return NULL;
    *weight = a->weight ? ((const real *)a->weight)[target] : 1;
    const int64_t row = shape[2] == 1 ? position : position / shape[2], column = position - row * shape[2];
    return (real *)a->x->data + row * strides[0] + target * strides[1] + column * strides[2];
}

static void NAME(nll)(void *arguments, int64_t start, int64_t stop) {
    const lg_nll_arguments a = *(lg_nll_arguments *)arguments;
    for (int64_t tile = start; tile < stop; tile++) {
        double losses = 0, weights = 0;
        for (int64_t i = tile * LG_LOSS_TILE; i < tile_end(tile, a.x->shape[0] * a.x->shape[2]); i++) {
            real weight = 0, *x = NAME(picked)(&a, i, &weight), loss = x ? -*x * weight : 0;
            if (a.each) ((real *)a.each)[i] = loss;
            losses += loss, weights += weight;
        }
        a.sums[2 * tile] = losses, a.sums[2 * tile + 1] = weights;
    }
}

static void NAME(nll_backward)(void *arguments, int64_t start, int64_t stop) {
    const lg_nll_arguments a = *(lg_nll_arguments *)arguments;
    for (int64_t i = start * LG_LOSS_TILE; i < tile_end(stop - 1, a.x->shape[0] * a.x->shape[2]); i++) {
        real weight, *grad = NAME(picked)(&a, i, &weight);
        if (grad) *grad = -weight * (a.each ? ((const real *)a.each)[i] : (real)a.grad);
    }
}
