// Losses. Cross-entropy starts from logits, and stores no probabilities.

struct Targets {
    const int64* classes;
    int64 ignore_index;
};

// stats[row] becomes the row's maximum and log(sum(exp(row - maximum))). A bad target's loss is NaN.
template <class T, int N>
KERNEL cross_entropy(Wide<T>* losses, Rows<Wide<T>> stats, Rows<const T> logits, Targets targets,
                     IndexGuard guard, int64 rows, int64 columns) {
    using Real = Wide<T>;
    FOR_BLOCKS(row, rows) {
        const int64 target = targets.classes[row];
        const bool ignored = target == targets.ignore_index;
        const auto read = [&](int64 column) { return load<N>(logits[row] + column); };
        const Normalizer<Real> normalizer = normalizer_of<Real, N>(ignored ? 0 : columns, read);
        const Real log_sum = log_sum_of<Real, N>(normalizer, columns, read);
        if (threadIdx.x != 0) continue;
        stats[row][0] = normalizer.maximum;
        stats[row][1] = log_sum;
        if (ignored)
            losses[row] = 0;
        else if (guard.admits(target))
            losses[row] = log_sum - (Real(logits[row][target]) - normalizer.maximum);
        else
            losses[row] = not_a_number<Real>();
    }
}

// One block counts the targets that are not ignored and, unless `loss` is null, adds up the rows' losses.
template <class T>
KERNEL join_losses(T* loss, int64* count, const Wide<T>* losses, Targets targets, int64 rows,
                   bool mean) {
    double total = 0;
    int64 counted = 0;
    for (int64 row = threadIdx.x; row < rows; row += blockDim.x) {
        total += losses[row];
        counted += targets.classes[row] != targets.ignore_index;
    }
    total = block_reduce(total, Sum());
    counted = block_reduce(counted, Sum());
    if (threadIdx.x != 0) return;
    *count = counted;
    if (loss) *loss = T(Wide<T>(mean ? total / double(counted) : total));
}

// `count` is null unless the loss is a mean. A row with an ignored or a bad target gets zeros.
template <class T, int N>
KERNEL cross_entropy_backward(Rows<T> grad_logits, Rows<const T> grad_loss, const int64* count,
                              Rows<const Wide<T>> stats, Rows<const T> logits, Targets targets,
                              IndexGuard guard, int64 rows, int64 columns) {
    using Real = Wide<T>;
    FOR_BLOCKS(row, rows) {
        const int64 target = targets.classes[row];
        if (target == targets.ignore_index || !guard.admits(target)) {
            FOR_PACKS(column, columns) store(grad_logits[row] + column, Pack<Real, N>{});
            continue;
        }
        const Real maximum = stats[row][0], log_sum = stats[row][1];
        const Real scale = Real(*grad_loss[row]) / (count ? Real(*count) : 1);
        FOR_PACKS(column, columns) {
            auto values = load<N>(logits[row] + column);
            FOR_LANES(lane) {
                const Real y = values[lane] - maximum - log_sum;
                values[lane] = (column + lane == target ? expm1(y) : exp(y)) * scale;
            }
            store(grad_logits[row] + column, values);
        }
    }
}

// The negative log-likelihood of `x` (n, classes, inner). A thread takes a target.

struct Picks {
    const int64* targets;
    int64 ignore_index, count, inner, row_stride, class_stride, inner_stride;

    // False if the target is ignored or bad.
    DEVICE bool find(int64 item, IndexGuard guard, int64& offset) const {
        if (targets[item] == ignore_index || !guard.admits(targets[item])) return false;
        offset = item / inner * row_stride + targets[item] * class_stride + item % inner * inner_stride;
        return true;
    }
};

// `weight` may be null.
template <class T>
KERNEL nll_loss(T* losses, T* weights, const T* x, const T* weight, Picks picks, IndexGuard guard) {
    FOR_THREADS(item, picks.count) {
        int64 offset;
        const bool found = picks.find(item, guard, offset);
        weights[item] = !found ? 0 : weight ? weight[picks.targets[item]] : 1;
        losses[item] = found ? -x[offset] * weights[item] : 0;
    }
}

// `grad_x` starts as zeros. `total` is null unless the loss is a mean.
template <class T>
KERNEL nll_loss_backward(T* grad_x, const T* grad_loss, bool reduced, const double* total, const T* weight,
                         Picks picks, IndexGuard guard) {
    FOR_THREADS(item, picks.count) {
        int64 offset;
        const T grad = grad_loss[reduced ? 0 : item] / (total ? *total : 1);
        if (picks.find(item, guard, offset))
            grad_x[offset] = -(weight ? weight[picks.targets[item]] : 1) * grad;
    }
}

// The losses of LG_LOSS_OPS, as the CPU's simd/loss_elementwise_body.h has them.

template <class T> struct Term {
    T value, slope;
};

namespace terms {

#define LOSS(name) template <class T> DEVICE Term<T> name(T x, T target, T delta)

LOSS(mse_loss) { return {(x - target) * (x - target), 2 * (x - target)}; }
LOSS(l1_loss) { return {fabs(x - target), T((x > target) - (x < target))}; }

LOSS(huber_loss) {
    const T size = fabs(x - target), near = Minimum()(size, delta);
    return {near * (size - near / 2), copysign(near, x - target)};
}

LOSS(smooth_l1_loss) {
    const T size = fabs(x - target), near = Minimum()(size, delta);
    return {near / delta * (size - near / 2), copysign(near, x - target) / delta};
}

LOSS(binary_cross_entropy) {
    const T log_yes = fmax(log(x), T(-100)), log_no = fmax(log1p(-x), T(-100));
    return {(target - 1) * log_no - target * log_yes, (x - target) / fmax(x * (1 - x), T(1e-12))};
}

LOSS(binary_cross_entropy_with_logits) {
    const T odds = exp(-fabs(x)), doubt = odds / (1 + odds), against = x > 0 ? 1 - target : target;
    return {against * fabs(x) + log1p(odds), x > 0 ? against - doubt : doubt - against};
}

}  // namespace terms

// Without `grad_loss` this writes the losses, and to `stray`, unless that is null, any operand that is no
// probability. With it, it writes the input's gradient.
template <class T>
KERNEL elementwise_loss(int64 op, T* out, T* stray, const T* grad_loss, bool reduced, double divisor,
                        const T* x, const T* target, double delta, int64 count) {
    FOR_THREADS(item, count) {
        Term<T> term = {};
#define TERM(code, name) \
    if (op == LG_##code) term = terms::name(x[item], target[item], T(delta));
        LG_LOSS_OPS(TERM)
        out[item] = grad_loss ? term.slope * T(grad_loss[reduced ? 0 : item] / divisor) : term.value;
        if (stray && !(target[item] >= 0 && target[item] <= 1)) *stray = target[item];
        if (stray && !(x[item] >= 0 && x[item] <= 1)) *stray = x[item];
    }
}
