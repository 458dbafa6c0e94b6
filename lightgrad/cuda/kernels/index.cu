// Reading, writing and adding at offsets.
//
// `items` walks the picked packs. Along the axis of the picks, it moves only NUMBER and RANK.
// `places` turns an offset into its step in the table.

enum { NUMBER, PICKED, TABLE, OFFSETS, RANK };  // the arrays of `items`

// Like -1, it is never written to. It reads NaN, so that it does not pass unnoticed.
constexpr int64 BAD_OFFSET = -2;

KERNEL locate(int64* offsets, const int64* outer, const int64* index, IndexGuard guard, int64 count) {
    FOR_THREADS(item, count) {
        const int64 value = index[item], before = outer ? outer[item] : 0;
        const bool valid = guard.admits(value) && before >= 0;
        offsets[item] = valid ? before * guard.size + value + (value < 0 ? guard.size : 0) : BAD_OFFSET;
    }
}

// Whole packs are of type T. Single elements are of any type that is computed in T.
template <class T, int N> DEVICE Pack<Wide<T>, N> read_pack(AnyArray array, int64 offset) {
    if constexpr (N == 1)
        return {{array.read<T>(offset)}};
    else
        return load<N>(static_cast<const T*>(array.data) + offset);
}

template <class T, int N> DEVICE void write_pack(AnyArray array, int64 offset, Pack<Wide<T>, N> values) {
    if constexpr (N == 1)
        array.write(offset, values[0]);
    else
        store(static_cast<T*>(array.data) + offset, values);
}

template <class T, int N>
KERNEL take(Layout<5> items, Layout<2> places, AnyArray picked, AnyArray table, const int64* offsets,
            int64 offset_stride) {
    FOR_THREADS(item, items.count) {
        const auto at = items.offsets(item);
        const int64 offset = offsets[at[OFFSETS] + at[RANK] * offset_stride];
        Pack<Wide<T>, N> values = {};
        if (offset >= 0) values = read_pack<T, N>(table, at[TABLE] + places.offsets(offset)[1]);
        if constexpr (!is_integer<T>)
            if (offset == BAD_OFFSET) FOR_LANES(lane) values[lane] = not_a_number<Wide<T>>();
        write_pack<T, N>(picked, at[NUMBER], values);
    }
}

// Sorts lines of `length` offsets, which lie `stride` apart: a pick's rank is how many come before it.
KERNEL sort_by_counting(int64* order, const int64* offsets, int64 count, int64 length, int64 stride) {
    FOR_THREADS(item, count) {
        const int64 pick = item / stride % length, line = item - pick * stride, own = offsets[item];
        int64 rank = 0;
        for (int64 other = 0; other < length; other++)
            rank += offsets[line + other * stride] < own + (other < pick);
        order[line + rank * stride] = pick;
    }
}

template <class T> struct Summing { using type = double; };
template <> struct Summing<int64> { using type = uint64; };  // so that it wraps

// `order` sorts the offsets stably along the axis, which has `length` picks. The thread at the end of a run
// of equal offsets serves the whole run, so that no atomics are needed and every launch gives the same bits.
template <class T, int N>
KERNEL put(Layout<5> items, Layout<2> places, AnyArray table, AnyArray picked, const int64* offsets,
           const int64* order, int64 length, int64 offset_stride, int64 picked_stride, bool adding) {
    FOR_THREADS(item, items.count) {
        const auto at = items.offsets(item);
        const auto pick_of = [&](int64 rank) { return order[at[OFFSETS] + rank * offset_stride]; };
        const int64* line = offsets + at[OFFSETS];
        const auto offset_of = [&](int64 rank) { return line[pick_of(rank) * offset_stride]; };
        const int64 offset = offset_of(at[RANK]);
        if (offset < 0 || (at[RANK] + 1 < length && offset_of(at[RANK] + 1) == offset)) continue;
        const int64 target = at[TABLE] + places.offsets(offset)[1];
        auto values = read_pack<T, N>(picked, at[PICKED] + pick_of(at[RANK]) * picked_stride);
        if (adding) {
            Pack<typename Summing<T>::type, N> totals;
            FOR_LANES(lane) totals[lane] = values[lane];
            for (int64 rank = at[RANK] - 1; rank >= 0 && offset_of(rank) == offset; rank--) {
                values = read_pack<T, N>(picked, at[PICKED] + pick_of(rank) * picked_stride);
                FOR_LANES(lane) totals[lane] += values[lane];
            }
            values = read_pack<T, N>(table, target);
            FOR_LANES(lane) values[lane] = totals[lane] + values[lane];
        }
        write_pack<T, N>(table, target, values);
    }
}
