/* Where the first largest or smallest `element` is. A NaN beats any number. */

INLINE int NAME(beats)(element x, element best, int largest) {
    return !(largest ? x <= best : x >= best) & !isnan((double)best);
}

#ifdef REAL_BITS
/* Finds the best block by its extreme alone, and then looks for that in it. There is a vector or more. */
INLINE int64_t NAME(search_by_blocks)(const element *x, int64_t length, int largest) {
    enum { BLOCK = 16 * LANES };
    const vreal sign = vconst(largest ? 1 : -1);
    int64_t found = 0;
    real best = -INFINITY;
    for (int64_t start = 0; start < length && best == best; start += BLOCK) {
        const int64_t last = (start + BLOCK < length ? start + BLOCK : length) - LANES;
        vreal top = sign * vload(x + last);
        vmask unordered = top != top;
        for (int64_t i = start; i < last; i += LANES) {
            const vreal values = sign * vload(x + i);
            top = vmax(top, values);
            unordered |= values != values;
        }
        const real extreme = vany(unordered) ? NAN : vreduce_max(top);
        if (!(extreme <= best)) best = extreme, found = start;
    }
    best *= sign[0];
    for (; found + LANES < length; found += LANES) {
        const vreal values = vload(x + found);
        if (vany((values == best) | (values != values))) break;
    }
    while (found < length - 1 && x[found] != best && x[found] == x[found]) found++;
    return found;
}
#endif

INLINE int64_t NAME(search_run)(const element *x, int64_t length, int largest) {
#ifdef REAL_BITS
    if (length >= 16) return NAME(search_by_blocks)(x, length, largest);
#endif
    element best = x[0];
    int64_t found = 0;
    for (int64_t i = 1; i < length; i++) { /* without branches, which would be guessed wrong */
        found += (i - found) & -(int64_t)NAME(beats)(x[i], best, largest);
        best = x[found];
    }
    return found;
}

INLINE void NAME(search_band)(const lg_extremes *job, const element *restrict x, int64_t *restrict found,
                              int64_t width, int largest) {
    element best[LG_EXTREME_BAND];
    for (int64_t k = 0; k < width; k++) best[k] = x[k], found[k] = 0;
    for (int64_t row = 1; row < job->length; row++) {
        x += job->columns;
        for (int64_t k = 0; k < width; k++) {
            const int better = NAME(beats)(x[k], best[k], largest);
            best[k] = better ? x[k] : best[k];
            found[k] = better ? row : found[k];
        }
    }
}

INLINE void NAME(search_items)(const lg_extremes job, int64_t start, int64_t stop, int largest) {
    for (int64_t item = start; item < stop; item++) {
        const int64_t matrix = job.bands > 1 ? item / job.bands : item;
        const int64_t first = (item - matrix * job.bands) * LG_EXTREME_BAND, left = job.columns - first;
        const element *x = (const element *)job.x + matrix * job.length * job.columns + first;
        int64_t *out = job.out + matrix * job.columns + first;
        if (job.columns > 1)
            NAME(search_band)(&job, x, out, left < LG_EXTREME_BAND ? left : LG_EXTREME_BAND, largest);
        else
            *out = NAME(search_run)(x, job.length, largest);
    }
}

static void NAME(first_extremes)(void *arguments, int64_t start, int64_t stop) {
    const lg_extremes *job = arguments;
    if (job->largest)
        NAME(search_items)(*job, start, stop, 1);
    else
        NAME(search_items)(*job, start, stop, 0);
}
