// RMSNorm. A block takes a row and reads it twice; the second time it comes from the cache.

template <int N, class T>
DEVICE Pack<Wide<T>, N> weighted(Pack<Wide<T>, N> values, const T* weight, int64 column) {
    if (weight) {
        const auto factors = load<N>(weight + column);
        FOR_LANES(lane) values[lane] *= factors[lane];
    }
    return values;
}

// `weight` and `bias` may be null.
template <class T, int N>
KERNEL rms_norm(Rows<T> out, Wide<T>* inv_rms, Rows<const T> x, const T* weight, const T* bias,
                int64 rows, int64 columns, double eps) {
    using Real = Wide<T>;
    FOR_BLOCKS(row, rows) {
        Real squares = 0;
        FOR_PACKS(column, columns) {
            const auto values = load<N>(x[row] + column);
            FOR_LANES(lane) squares += values[lane] * values[lane];
        }
        const Real scale = 1 / sqrt(block_reduce(squares, Sum()) / Real(columns) + Real(eps));
        if (threadIdx.x == 0) inv_rms[row] = scale;
        FOR_PACKS(column, columns) {
            auto values = load<N>(x[row] + column);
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

// With u = x / rms and g = grad_out * weight, x's gradient is (g - u mean(g u)) / rms.
// Each block adds its rows' grad_out * u into its own row of `weight_sums`, which a reduction then joins; so
// the grid must not have more blocks than there are rows. `grad_x`, `weight_sums` and `weight` may be null.
template <class T, int N>
KERNEL rms_norm_backward(Rows<T> grad_x, Rows<Wide<T>> weight_sums, Rows<const T> grad_out,
                         Rows<const T> x, const T* weight, const Wide<T>* inv_rms, int64 rows,
                         int64 columns) {
    using Real = Wide<T>;
    FOR_BLOCKS(row, rows) {
        const Real scale = inv_rms[row];
        Real dot = 0;
        FOR_PACKS(column, columns) {
            const auto grad = load<N>(grad_out[row] + column), values = load<N>(x[row] + column);
            const auto g = weighted(grad, weight, column);
            FOR_LANES(lane) dot += g[lane] * values[lane];
            if (weight_sums.data) {
                Real* target = weight_sums[blockIdx.x] + column;
                auto sums = row == blockIdx.x ? Pack<Real, N>{} : load<N>(target);
                FOR_LANES(lane) sums[lane] += grad[lane] * (values[lane] * scale);
                store(target, sums);
            }
        }
        if (!grad_x.data) continue;
        const Real mean = block_reduce(dot, Sum()) * (scale / Real(columns));
        FOR_PACKS(column, columns) {
            auto g = weighted(load<N>(grad_out[row] + column), weight, column);
            const auto values = load<N>(x[row] + column);
            FOR_LANES(lane) g[lane] = (g[lane] - values[lane] * scale * mean) * scale;
            store(grad_x[row] + column, g);
        }
    }
}
