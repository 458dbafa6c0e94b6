// Cross-entropy from logits. No probabilities are stored.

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
