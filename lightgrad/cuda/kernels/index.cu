// Looking up rows of a table, and adding gradients back into them.

// A bad index gives a row of NaN.
template <class T, int N>
KERNEL embedding(Rows<T> out, Rows<const T> table, const int64* indices, IndexGuard guard, int64 count,
                 int64 columns) {
    Pack<Wide<T>, N> missing;
    FOR_LANES(lane) missing[lane] = not_a_number<Wide<T>>();
    FOR_BLOCKS(position, count) {
        const int64 index = indices[position];
        const bool valid = guard.admits(index);
        FOR_PACKS(column, columns)
            store(out[position] + column, valid ? load<N>(table[index] + column) : missing);
    }
}

// `order` sorts the indices stably. The block at the start of a run of equal indices adds up the whole run,
// so that no atomics are needed, the sum is rounded once, and every launch gives the same bits.
template <class T, int N>
KERNEL embedding_backward(Rows<T> grad_table, Rows<const T> grad_out, const int64* indices,
                          const int64* order, IndexGuard guard, int64 padding, int64 count,
                          int64 columns) {
    FOR_BLOCKS(start, count) {
        const int64 index = indices[order[start]];
        if (!guard.admits(index) || index == padding) continue;
        if (start > 0 && indices[order[start - 1]] == index) continue;
        FOR_PACKS(column, columns) {
            Pack<double, N> sums = {};  // a run can be long
            for (int64 place = start; place < count && indices[order[place]] == index; place++) {
                const auto grad = load<N>(grad_out[order[place]] + column);
                FOR_LANES(lane) sums[lane] += grad[lane];
            }
            auto row = load<N>(grad_table[index] + column);
            FOR_LANES(lane) row[lane] += sums[lane];
            store(grad_table[index] + column, row);
        }
    }
}

// For the ops that index through CuPy.
KERNEL check_indices(const int64* indices, IndexGuard guard, int64 count) {
    FOR_THREADS(position, count) guard.admits(indices[position]);
}
