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

// `means`, `weight` and `bias` may be null.
template <class T, int N>
KERNEL rms_norm(Rows<T> out, Wide<T>* inv_rms, Rows<Wide<T>> means, Rows<const T> x, const T* weight,
                const T* bias, int64 rows, int64 columns, double eps) {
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
