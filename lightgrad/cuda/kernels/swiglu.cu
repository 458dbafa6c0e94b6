// silu(gate) * up. A thread takes a pack, and a row has `packs` of them.

template <class T, int N>
KERNEL swiglu(Rows<T> out, Rows<const T> gate, Rows<const T> up, int64 rows, int64 packs) {
    FOR_THREADS(item, rows * packs) {
        const int64 row = uint64(item) / uint64(packs), column = (item - row * packs) * N;
        const auto x = load<N>(gate[row] + column);
        auto result = load<N>(up[row] + column);
        FOR_LANES(lane) result[lane] *= x[lane] * sigmoid(x[lane]);
        store(out[row] + column, result);
    }
}

template <class T, int N>
KERNEL swiglu_backward(Rows<T> grad_gate, Rows<T> grad_up, Rows<const T> grad_out, Rows<const T> gate,
                       Rows<const T> up, int64 rows, int64 packs) {
    FOR_THREADS(item, rows * packs) {
        const int64 row = uint64(item) / uint64(packs), column = (item - row * packs) * N;
        const auto grad = load<N>(grad_out[row] + column);
        const auto x = load<N>(gate[row] + column), y = load<N>(up[row] + column);
        Pack<Wide<T>, N> for_gate, for_up;
        FOR_LANES(lane) {
            for_gate[lane] = grad[lane] * y[lane] * silu_slope(x[lane]);
            for_up[lane] = grad[lane] * (x[lane] * sigmoid(x[lane]));
        }
        store(grad_gate[row] + column, for_gate);
        store(grad_up[row] + column, for_up);
    }
}
