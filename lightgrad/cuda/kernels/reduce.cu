// Sums and extremes over any axes, accumulated in double or int64.
//
// `kept` walks the results and `reduced` the elements of one result. A long reduction with few results is cut
// into slices, whose totals go to out[result * slices + slice] for a second launch to join.

template <class Total> struct Reduction {
    int64 op;

    DEVICE Total identity() const {
        if (op != LG_MAX && op != LG_MIN) return 0;
        if constexpr (is_integer<Total>)
            return op == LG_MAX ? -0x7fffffffffffffff - 1 : 0x7fffffffffffffff;
        else
            return op == LG_MAX ? -infinity<Total>() : infinity<Total>();
    }

    DEVICE Total operator()(Total a, Total b) const {
        if (op == LG_MAX) return Maximum()(a, b);
        if (op == LG_MIN) return Minimum()(a, b);
        return wrapping(a) + wrapping(b);
    }

    // The total of every `step`-th element from `first` on.
    DEVICE Total of(AnyArray x, int64 origin, const Layout<1>& reduced, int64 first, int64 step) const {
        Total total = identity();
        for (int64 item = first; item < reduced.count; item += step) {
            const Total value = x.read<Total>(origin + reduced.offsets(item)[0]);
            total = (*this)(total, op == LG_SUM_SQUARES ? Total(wrapping(value) * wrapping(value)) : value);
        }
        return total;
    }
};

DEVICE double divided(double total, double divisor) { return total / divisor; }
DEVICE int64 divided(int64 total, double) { return total; }

// A block for each slice: for elements of one result that lie side by side.
template <class Total>
KERNEL reduce_by_blocks(int64 op, Layout<1> kept, Layout<1> reduced, int64 slices, AnyArray out,
                        AnyArray x, double divisor) {
    const Reduction<Total> reduction = {op};
    FOR_BLOCKS(task, kept.count * slices) {
        const int64 origin = kept.offsets(task / slices)[0], first = task % slices * blockDim.x + threadIdx.x;
        const Total own = reduction.of(x, origin, reduced, first, slices * blockDim.x);
        const Total total = block_reduce(own, reduction);
        if (threadIdx.x == 0) out.write(task, divided(total, divisor));
    }
}

// A thread for each slice: for results whose elements lie side by side with those of the next result.
template <class Total>
KERNEL reduce_by_threads(int64 op, Layout<1> kept, Layout<1> reduced, int64 slices, AnyArray out,
                         AnyArray x, double divisor) {
    const Reduction<Total> reduction = {op};
    FOR_THREADS(task, kept.count * slices) {
        const int64 result = task % kept.count, slice = task / kept.count;
        const Total total = reduction.of(x, kept.offsets(result)[0], reduced, slice, slices);
        out.write(result * slices + slice, divided(total, divisor));
    }
}

// Lowers each of `positions` to the first place, on the middle axis of x, that holds its extreme or a NaN.
template <class T>
KERNEL find(int64* positions, const T* x, const T* extremes, int64 count, int64 length, int64 columns) {
    FOR_THREADS(item, count) {
        const int64 row = item / columns, result = row / length * columns + item % columns;
        if ((x[item] == extremes[result] || x[item] != x[item]) && row % length < positions[result])
            atomicMin(positions + result, row % length);
    }
}
