/* Sums at indices, for one floating type. They are made in float64. */

INLINE vtotal NAME(load_total)(const element *source, int64_t n) {
    const float *floats = (const float *)source;
    if (sizeof(element) == sizeof(float) && n >= LANES)
        return (vtotal){vload_doubles(floats), vload_doubles(floats + LANES_F64)};
    return LG_JOIN(widened_, REAL_BITS)(vload_partial(source, n));
}

/* Adds the rows at positions [first, end) to `vectors` vectors of `target`, of which each has `n` lanes. */
INLINE void NAME(add_block)(element *target, const lg_plane rows, const int64_t *first, const int64_t *end,
                            int vectors, int64_t n) {
    vtotal totals[4];
    UNROLLED for (int v = 0; v < vectors; v++) totals[v] = NAME(load_total)(target + v * LANES, n);
    for (const int64_t *position = first; position < end; position++) {
        const element *row = lg_row(&rows, *position);
        prefetch_slice((uintptr_t)lg_row(&rows, position[LG_LOOKAHEAD]), vectors * LANES * sizeof(element));
        UNROLLED for (int v = 0; v < vectors; v++) {
            const vtotal addend = NAME(load_total)(row + v * LANES, n);
            totals[v].low += addend.low;
            totals[v].high += addend.high;
        }
    }
    UNROLLED for (int v = 0; v < vectors; v++)
        vstore_partial(target + v * LANES, LG_JOIN(rounded_, REAL_BITS)(totals[v]), n);
}

static void NAME(add_groups)(const lg_picks *picks, const lg_groups *groups, int64_t start, int64_t stop) {
    const int64_t length = picks->unit / (int64_t)sizeof(element), *keys = groups->slots.keys;
    for (int64_t slot = start; slot < stop; slot++) {
        const int64_t *first = groups->positions + groups->starts[slot];
        const int64_t *end = groups->positions + groups->starts[slot + 1];
        if (first == end) continue;
        element *target = (element *)(picks->table.data + (keys ? keys[slot] : slot) * picks->step);
        if (end == first + 1) { /* one addition rounds alike in any precision */
            const element *row = lg_row(&picks->picked, *first);
            prefetch_slice((uintptr_t)lg_row(&picks->picked, first[LG_LOOKAHEAD]), picks->unit);
            FOR_VECTORS(i, n, 0, length, {
                vstore_partial(target + i, vload_partial(target + i, n) + vload_partial(row + i, n), n);
            });
            continue;
        }
        for (int64_t done = 0, vectors; done < length; done += vectors * LANES) {
            const lg_plane rows = {picks->picked.data + done * sizeof(element), picks->picked.row_stride, 0};
            vectors = length - done >= 4 * LANES ? 4 : 1;
            if (vectors == 4)
                NAME(add_block)(target + done, rows, first, end, 4, LANES);
            else
                NAME(add_block)(target + done, rows, first, end, 1, length - done);
        }
    }
}

INLINE element *NAME(place_at)(const lg_picks *picks, int64_t offset, int64_t column) {
    return (element *)(element_at(&picks->table, 0, column) + offset * picks->step);
}

/* `columns` and `step` repeat the fields, as constants where they can. */
INLINE void NAME(add_densely)(lg_picks picks, int64_t columns, int64_t step, double *restrict totals) {
    picks.step = step;
    for (int64_t offset = 0; offset < picks.count; offset++)
        for (int64_t column = 0; column < columns; column++)
            totals[offset * columns + column] = load_scalar(NAME(place_at)(&picks, offset, column));
    for (int64_t row = 0; row < picks.rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            const int64_t offset = offset_at(&picks, row, column);
            const element *addend = (element *)element_at(&picks.picked, row, column);
            if (LIKELY(offset >= 0)) totals[offset * columns + column] += load_scalar(addend);
        }
    }
    for (int64_t offset = 0; offset < picks.count; offset++)
        for (int64_t column = 0; column < columns; column++)
            store_scalar(NAME(place_at)(&picks, offset, column), (real)totals[offset * columns + column]);
}

static void NAME(add_sparsely)(const lg_picks picks, const lg_slots slots, double *restrict totals) {
    if (picks.rows > 1) memset(slots.keys, -1, slots.count * sizeof(int64_t));
    for (int64_t row = 0; row < picks.rows; row++) {
        for (int64_t column = 0; column < picks.columns; column++) {
            const int64_t offset = offset_at(&picks, row, column), key = offset * picks.columns + column;
            if (offset < 0) continue;
            element *place = NAME(place_at)(&picks, offset, column);
            double total = load_scalar((element *)element_at(&picks.picked, row, column));
            if (picks.rows > 1) {
                const int64_t slot = lg_find_slot(&slots, key);
                total += slots.keys[slot] == key ? totals[slot] : load_scalar(place);
                slots.keys[slot] = key;
                totals[slot] = total;
            } else {
                total += load_scalar(place);
            }
            store_scalar(place, (real)total);
        }
    }
}

static void NAME(add_band)(const lg_picks *picks, const lg_slots *slots, double *totals) {
    if (slots->keys)
        NAME(add_sparsely)(*picks, *slots, totals);
    else if (picks->columns > 1)
        NAME(add_densely)(*picks, picks->columns, picks->step, totals);
    else if (picks->step == sizeof(element))
        NAME(add_densely)(*picks, 1, sizeof(element), totals);
    else
        NAME(add_densely)(*picks, 1, picks->step, totals);
}
