// RMSNorm, and LayerNorm, which centres first. A block takes a row, and after the first pass reads it from
// the cache.

template <int N, class T>
DEVICE Pack<Wide<T>, N> weighted(Pack<Wide<T>, N> values, const T* weight, int64 column) {
    if (weight) {
        const auto factors = load<N>(weight + column);
        FOR_LANES(lane) values[lane] *= factors[lane];
    }
    return values;
}

// The mean is in two parts: one would be off by half an ulp of the values, which can exceed their spread.
template <int N, class T> DEVICE Pack<Wide<T>, N> centred(const T* x, const Wide<T> (&mean)[2]) {
    auto values = load<N>(x);
    FOR_LANES(lane) values[lane] = values[lane] - mean[0] - mean[1];
    return values;
}

// `x_copy`, `means`, `weight` and `bias` may be null.
template <class T, int N>
KERNEL rms_norm(Rows<T> out, Rows<T> x_copy, Wide<T>* inv_rms, Rows<Wide<T>> means, Rows<const T> x,
                const T* weight, const T* bias, int64 rows, int64 columns, double eps) {
    using Real = Wide<T>;
    FOR_BLOCKS(row, rows) {
        Real mean[2] = {};
        for (int part = 0; part < 2 && means.data; part++) {
            Real sum = 0;
            FOR_PACKS(column, columns) {
                const auto values = centred<N>(x[row] + column, mean);
                FOR_LANES(lane) sum += values[lane];
            }
            mean[part] = block_reduce(sum, Sum()) / Real(columns);
            if (threadIdx.x == 0) means[row][part] = mean[part];
        }
        Real squares = 0;
        FOR_PACKS(column, columns) {
            const auto values = centred<N>(x[row] + column, mean);
            FOR_LANES(lane) squares += values[lane] * values[lane];
        }
        const Real scale = 1 / sqrt(block_reduce(squares, Sum()) / Real(columns) + Real(eps));
        if (threadIdx.x == 0) inv_rms[row] = scale;
        FOR_PACKS(column, columns) {
            if (x_copy.data) pack_at<N>(x_copy[row] + column) = pack_at<N>(x[row] + column);
            auto values = centred<N>(x[row] + column, mean);
            FOR_LANES(lane) values[lane] *= scale;
            values = weighted(values, weight, column);
            if (bias) {
                const auto shifts = load<N>(bias + column);
                FOR_LANES(lane) values[lane] += shifts[lane];
            }
            store(out[row] + column, values);
        }
    }
}

// With u = x / rms and g = grad_out * weight, x's gradient is (g - u mean(g u)) / rms, and centring takes
// mean(g) from g as well.
// Each block adds its rows' grad_out * u into its own row of `weight_sums`, which a reduction then joins; so
// the grid must not have more blocks than there are rows. `grad_x`, `weight_sums`, `weight` and `means` may
// be null.
template <class T, int N>
KERNEL rms_norm_backward(Rows<T> grad_x, Rows<Wide<T>> weight_sums, Rows<const T> grad_out,
                         Rows<const T> x, const T* weight, const Wide<T>* inv_rms,
                         Rows<const Wide<T>> means, int64 rows, int64 columns) {
    using Real = Wide<T>;
    FOR_BLOCKS(row, rows) {
        const Real scale = inv_rms[row];
        const Real mean[2] = {means.data ? means[row][0] : 0, means.data ? means[row][1] : 0};
        Real dot = 0, sum = 0;
        FOR_PACKS(column, columns) {
            const auto grad = load<N>(grad_out[row] + column), values = centred<N>(x[row] + column, mean);
            const auto g = weighted(grad, weight, column);
            FOR_LANES(lane) dot += g[lane] * values[lane];
            FOR_LANES(lane) sum += g[lane];
            if (weight_sums.data) {
                Real* target = weight_sums[blockIdx.x] + column;
                auto sums = row == blockIdx.x ? Pack<Real, N>{} : load<N>(target);
                FOR_LANES(lane) sums[lane] += grad[lane] * (values[lane] * scale);
                store(target, sums);
            }
        }
        if (!grad_x.data) continue;
        const Real slope = block_reduce(dot, Sum()) * (scale / Real(columns));
        const Real shift = means.data ? block_reduce(sum, Sum()) / Real(columns) : 0;
        FOR_PACKS(column, columns) {
            auto g = weighted(load<N>(grad_out[row] + column), weight, column);
            const auto values = centred<N>(x[row] + column, mean);
            FOR_LANES(lane) g[lane] = (g[lane] - shift - values[lane] * scale * slope) * scale;
            store(grad_x[row] + column, g);
        }
    }
}

// BatchNorm and GroupNorm. A block takes a set: `members` channels, of `each` elements.

enum Statistic { MEAN, RESIDUAL, INV_STD, SQUARES };

struct Sets {
    int64 count, members, each, channels, positions;

    DEVICE Sets(int64 batch, int64 channels, int64 positions, int64 groups)
        : count(groups ? batch * groups : channels), members(groups ? channels / groups : 1),
          each(groups ? positions : batch * positions), channels(channels), positions(positions) {}

    DEVICE int64 size() const { return members * each; }

    // A slot is a member of a set: set * members + member.
    DEVICE int64 offset(int64 slot, int64 item) const {
        return (item / positions * channels + slot) * positions + item % positions;
    }
};

#define FOR_ITEMS(item, count) for (int64 item = threadIdx.x; item < (count); item += blockDim.x)
#define FOR_SLOTS(slot, set) for (int64 slot = set * sets.members; slot < (set + 1) * sets.members; slot++)

// `out`, the running statistics, `weight` and `bias` may be null.
template <class T>
KERNEL channel_norm(T* out, Wide<T>* statistics, Wide<T>* running_mean, Wide<T>* running_var, const T* x,
                    const Wide<T>* weight, const Wide<T>* bias, int64 batch, int64 channels, int64 positions,
                    int64 groups, bool frozen, double momentum, double eps) {
    using Real = Wide<T>;
    const Sets sets(batch, channels, positions, groups);
    const Real count = Real(sets.size());
    FOR_BLOCKS(set, sets.count) {
        Real mean = frozen ? running_mean[set] : Real(x[sets.offset(set * sets.members, 0)]);
        Real residual = 0, squares = 0;
        const auto deviations = [&](bool squared) {
            double sum = 0;
            FOR_SLOTS(slot, set) FOR_ITEMS(item, sets.each) {
                const Real deviation = Real(x[sets.offset(slot, item)]) - mean - residual;
                sum += squared ? deviation * deviation : deviation;
            }
            return block_reduce(Real(sum), Sum());
        };
        if (!frozen) {
            mean += deviations(false) / count;
            residual = deviations(false) / count;
            squares = deviations(true);
        }
        const Real inv_std = 1 / sqrt((frozen ? running_var[set] : squares / count) + Real(eps));
        if (threadIdx.x == 0) {
            const Real found[] = {mean, residual, inv_std, squares};
            for (int which = MEAN; which <= SQUARES; which++)
                statistics[which * sets.count + set] = found[which];
            const auto update = [&](Real* running, Real value) {
                if (running && !frozen) running[set] = Real((1 - momentum) * running[set] + momentum * value);
            };
            update(running_mean, mean + residual);
            update(running_var, squares / (count - 1));
        }
        if (!out) continue;
        FOR_SLOTS(slot, set) FOR_ITEMS(item, sets.each) {
            const int64 at = sets.offset(slot, item), channel = slot % channels;
            const Real unit = (Real(x[at]) - mean - residual) * inv_std;
            out[at] = T(unit * (weight ? weight[channel] : 1) + (bias ? bias[channel] : 0));
        }
    }
}

// As rms_norm_backward. Each slot has its own sums for the parameters. `grad_x` and `weight` may be null.
template <class T>
KERNEL channel_norm_backward(T* grad_x, Wide<T>* weight_sums, Wide<T>* bias_sums, const T* grad_out,
                             const T* x, const Wide<T>* weight, const Wide<T>* statistics, int64 batch,
                             int64 channels, int64 positions, int64 groups, bool frozen) {
    using Real = Wide<T>;
    const Sets sets(batch, channels, positions, groups);
    FOR_BLOCKS(set, sets.count) {
        const Real mean = statistics[MEAN * sets.count + set];
        const Real residual = statistics[RESIDUAL * sets.count + set];
        const Real inv_std = statistics[INV_STD * sets.count + set];
        const auto unit = [&](int64 at) { return (Real(x[at]) - mean - residual) * inv_std; };
        const auto weight_of = [&](int64 slot) { return weight ? weight[slot % channels] : Real(1); };
        double shift = 0, slope = 0;
        FOR_SLOTS(slot, set) {
            double sum = 0, along_unit = 0;
            FOR_ITEMS(item, sets.each) {
                const int64 at = sets.offset(slot, item);
                sum += Real(grad_out[at]);
                along_unit += Real(grad_out[at]) * unit(at);
            }
            sum = block_reduce(sum, Sum());
            along_unit = block_reduce(along_unit, Sum());
            if (threadIdx.x == 0) weight_sums[slot] = Real(along_unit), bias_sums[slot] = Real(sum);
            shift += weight_of(slot) * sum / sets.size();
            slope += weight_of(slot) * along_unit / sets.size();
        }
        if (!grad_x) continue;
        FOR_SLOTS(slot, set) FOR_ITEMS(item, sets.each) {
            const int64 at = sets.offset(slot, item);
            const Real g = Real(grad_out[at]) * weight_of(slot);
            grad_x[at] = T((frozen ? g : g - Real(shift) - unit(at) * Real(slope)) * inv_std);
        }
    }
}
