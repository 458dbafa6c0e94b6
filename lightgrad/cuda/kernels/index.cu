// Reading, writing and adding at offsets.
//
// `items` walks the picked elements. Along the axis of the picks, it moves neither `picked` nor `table`.
// `places` turns an offset into its step in the table.

enum { NUMBER, PICKED, TABLE, OFFSETS };  // the arrays of `items`

// Like -1, it is never written to. It reads NaN, so that it does not pass unnoticed.
constexpr int64 BAD_OFFSET = -2;

KERNEL locate(int64* offsets, const int64* outer, const int64* index, IndexGuard guard, int64 count) {
    FOR_THREADS(item, count) {
        const int64 value = index[item], before = outer ? outer[item] : 0;
        const bool valid = guard.admits(value) && before >= 0;
        offsets[item] = valid ? before * guard.size + value + (value < 0 ? guard.size : 0) : BAD_OFFSET;
    }
}

template <class Value>
KERNEL take(Layout<4> items, Layout<2> places, AnyArray picked, AnyArray table, const int64* offsets) {
    FOR_THREADS(item, items.count) {
        const auto at = items.offsets(item);
        const int64 offset = offsets[at[OFFSETS]];
        Value value = 0;
        if (offset >= 0) value = table.read<Value>(at[TABLE] + places.offsets(offset)[1]);
        if constexpr (!is_integer<Value>)
            if (offset == BAD_OFFSET) value = not_a_number<Value>();
        picked.write(at[NUMBER], value);
    }
}

// `order` sorts the offsets stably along the axis, which has `length` picks. The thread at the end of a run
// of equal offsets serves the whole run, so that no atomics are needed and every launch gives the same bits.
template <class Total>
KERNEL put(Layout<4> items, Layout<2> places, AnyArray table, AnyArray picked, const int64* offsets,
           const int64* order, int64 length, int64 offset_stride, int64 picked_stride, bool adding) {
    FOR_THREADS(item, items.count) {
        const auto at = items.offsets(item);
        const int64 rank = at[OFFSETS] / offset_stride % length, line = at[OFFSETS] - rank * offset_stride;
        const auto pick_of = [&](int64 place) { return order[line + place * offset_stride]; };
        const auto offset_of = [&](int64 place) { return offsets[line + pick_of(place) * offset_stride]; };
        const auto value_of = [&](int64 place) {
            return picked.read<Total>(at[PICKED] + pick_of(place) * picked_stride);
        };
        const int64 offset = offset_of(rank);
        if (offset < 0 || (rank + 1 < length && offset_of(rank + 1) == offset)) continue;
        const int64 target = at[TABLE] + places.offsets(offset)[1];
        Total total = adding ? table.read<Total>(target) : value_of(rank);
        for (int64 place = rank; adding && place >= 0 && offset_of(place) == offset; place--)
            total = wrapping(total) + wrapping(value_of(place));
        table.write(target, total);
    }
}
