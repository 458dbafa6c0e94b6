/* Dropout of a run of elements, for one type. */

static void NAME(dropout)(void *arguments, int64_t start, int64_t stop) {
    const lg_dropout_arguments a = *(lg_dropout_arguments *)arguments;
    const vreal scale = vconst(dropout_scale(a.p));
    for (int64_t first = start * LG_RANDOM_TILE; first < stop * LG_RANDOM_TILE; first += LG_RANDOM_TILE) {
        const int64_t count = a.count - first < LG_RANDOM_TILE ? a.count - first : LG_RANDOM_TILE;
        const element *x = (const element *)a.x + first;
        element *out = (element *)a.out + first;
        uint64_t dropped[TILE_WORDS];
        run_tile_trials(dropped, a.stream, a.p, first, count);
        FOR_VECTORS(i, n, 0, count, {
            prefetch_after(x + i);
            prefetch_after(out + i);
            const vreal factors = vkeep(~vsuccesses(scale, dropped, i), scale);
            vstore_partial(out + i, vload_partial(x + i, n) * factors, n);
        });
    }
}
