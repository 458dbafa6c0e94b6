// Softmax and log-softmax. A block takes a row and reads it twice; the second time it comes from the cache.

template <class T, int N>
KERNEL softmax(Rows<T> out, Rows<const T> x, int64 rows, int64 columns, bool logarithm) {
    using Real = Wide<T>;
    FOR_BLOCKS(row, rows) {
        const auto read = [&](int64 column) { return load<N>(x[row] + column); };
        const Normalizer<Real> normalizer = normalizer_of<Real, N>(columns, read);
        const Real log_sum = logarithm ? log_sum_of<Real, N>(normalizer, columns, read) : 0;
        const Real inverse_sum = 1 / normalizer.sum;
        FOR_PACKS(column, columns) {
            auto values = read(column);
            FOR_LANES(lane) {
                const Real shifted = values[lane] - normalizer.maximum;
                values[lane] = logarithm ? shifted - log_sum : exp(shifted) * inverse_sum;
            }
            store(out[row] + column, values);
        }
    }
}

template <class T, int N>
KERNEL softmax_backward(Rows<T> grad_x, Rows<const T> grad_out, Rows<const T> out, int64 rows,
                        int64 columns, bool logarithm) {
    FOR_BLOCKS(row, rows) {
        Wide<T> total = 0;
        FOR_PACKS(column, columns) {
            const auto grad = load<N>(grad_out[row] + column), y = load<N>(out[row] + column);
            FOR_LANES(lane) total += logarithm ? grad[lane] : grad[lane] * y[lane];
        }
        total = block_reduce(total, Sum());
        FOR_PACKS(column, columns) {
            auto grad = load<N>(grad_out[row] + column);
            const auto y = load<N>(out[row] + column);
            FOR_LANES(lane)
                grad[lane] = logarithm ? log_softmax_gradient(grad[lane], y[lane], total)
                                       : y[lane] * (grad[lane] - total);
            store(grad_x[row] + column, grad);
        }
    }
}
