/* The sum of chosen rows, for one type. */

static void NAME(add_rows)(void *target, const lg_plane *source, const int64_t *rows, int64_t count,
                           int64_t columns) {
    enum { BLOCK = 1024, BATCH = 16 }; /* columns, and rows summed on their own before they join the totals */
    const lg_plane from = *source;
    element *out = target;
    vreal totals[BLOCK / LANES];
    for (int64_t start = 0; start < columns; start += BLOCK) {
        int64_t stop = columns - start > BLOCK ? start + BLOCK : columns;
        for (int64_t first = 0; first < count; first += BATCH) {
            int64_t end = count - first > BATCH ? first + BATCH : count;
            FOR_VECTORS(i, n, start, stop, {
                vreal sum = vconst(0), *total = &totals[(uint64_t)(i - start) / LANES];
                for (int64_t k = first; k < end; k++)
                    sum += vload_partial((const element *)lg_row(&from, rows[k]) + i, n);
                sum += first == 0 ? vload_partial(out + i, n) : *total;
                if (end == count)
                    vstore_partial(out + i, sum, n);
                else
                    *total = sum;
            });
        }
    }
}
