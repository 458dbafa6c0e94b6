/* Pooling, for one type.
 *
 * Each lane of a strip has a window. For each tap, the stretch of the row that the strip spans is loaded, and
 * one permutation hands each lane its element. So strides, padding and adaptive windows are all just data.
 * Windows that are wide or far apart are taken one at a time, with the lanes along them.
 */

typedef struct {
    vmask sources, counts; /* each lane's first column, from `base`, and its number of taps */
    vreal divisors;
    int64_t base, taps;
    int64_t loads; /* the vectors that `sources` reach into; 0 to take one window at a time */
    int64_t reach; /* how far from the start of a row the loads go */
} NAME(Strip);

static void NAME(prepare)(void *arguments, int64_t start, int64_t stop) {
    enum { MOST_TAPS = 128, WINDOW_COST = 12 }; /* costs are in loads */
    const lg_pooling_arguments *a = arguments;
    const int countable = a->depth.inputs * a->height.inputs * a->width.inputs <= INT32_MAX;
    for (int64_t number = start; number < stop; number++) {
        NAME(Strip) strip = {.divisors = vconst(1), .base = a->width.inputs - 1};
        const int64_t lanes = lg_clamp(a->width.outputs - number * LANES, 0, LANES);
        int64_t firsts[LANES], last = 0, cost_apart = 0;
        int whole = 1;
        _Pragma("GCC unroll 1") for (int64_t lane = 0; lane < lanes; lane++) {
            const lg_window window = lg_window_at(&a->width, number * LANES + lane);
            firsts[lane] = window.first;
            strip.counts[lane] = window.count;
            strip.divisors[lane] = a->divisor ? 1 : window.divisor;
            if (window.count > 0 && window.first < strip.base) strip.base = window.first;
            if (window.first > last) last = window.first;
            if (window.count > strip.taps) strip.taps = window.count;
            cost_apart += WINDOW_COST + 2 * (a->width.dilation == 1 ? window.count / LANES : window.count);
            whole &= window.count > 0 || a->width.mode == LG_COVERS;
        }
        _Pragma("GCC unroll 1") for (int64_t lane = 0; lane < lanes; lane++)
            strip.sources[lane] = strip.counts[lane] > 0 ? firsts[lane] - strip.base : 0;
        strip.loads = lg_clamp(last - strip.base, 0, INT32_MAX) / LANES + 1;
        strip.reach = strip.base + (strip.taps - 1) * a->width.dilation + strip.loads * LANES;
        if (!countable || !whole || strip.taps > MOST_TAPS || strip.taps * (strip.loads + 1) > cost_apart)
            strip.loads = 0;
        ((NAME(Strip) *)a->strips)[number] = strip;
    }
}

/* Lane i gets x[at + sources[i]]. With `loads` other than 1 and 2, nothing is read from `end` on. */
INLINE vreal NAME(fetch)(const real *x, int64_t at, int64_t end, const NAME(Strip) *strip, int loads) {
#if VECTOR_BYTES == 16 && !defined(__aarch64__) || defined(__clang__)
    vreal v = vconst(0); /* there is no quick permutation by variables */
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        if (loads || at + strip->sources[lane] < end) v[lane] = x[at + strip->sources[lane]];
#else
    if (loads == 1) return vpermute(vload(x + at), strip->sources);
    if (loads == 2) return __builtin_shuffle(vload(x + at), vload(x + at + LANES), strip->sources);
    vreal v = vconst(0);
    for (int32_t done = 0; done < strip->loads * LANES && at + done < end; done += LANES) {
        const vreal next = vpermute(vload_partial(x + at + done, end - at - done), strip->sources);
        v = vselect(strip->sources >= done, next, v);
    }
#endif
    return v;
}

/* Both say whether they succeeded. This one leaves NaNs to the slow way, which keeps its own steps short. */
INLINE int NAME(strip_maxima)(const lg_pooling_arguments *a, const Line *line, const NAME(Strip) *strip,
                              int64_t place, int64_t n, int64_t end, int loads) {
    const real *x = (const real *)a->x + line->plane;
    const vreal lowest = vconst(-INFINITY);
    vreal best = lowest;
    vmask nans = {0}, where = (vmask){0} + (int32_t)(first_offset(a, line) + strip->base);
    FOR_INPUT_ROWS(offset, a, line) {
        int64_t at = offset + strip->base;
        prefetch_after(x + at);
        if (loads == 2) prefetch_after(x + at + LANES);
        for (int32_t tap = 0; tap < strip->taps; tap++, at += a->width.dilation) {
            const vreal v = vselect(strip->counts > tap, NAME(fetch)(x, at, end, strip, loads), lowest);
            where = (vmask)vselect(v > best, (vreal)((vmask){0} + (int32_t)at), (vreal)where);
            best = vmax(v, best);
            nans |= v != v;
        }
    }
    vstore_partial((real *)a->out + place, best, n);
    where += strip->sources;
    if (a->index_size == sizeof(real))
        vstore_partial((real *)a->indices + place, (vreal)where, n);
    else if (a->indices != NULL)
        _Pragma("GCC unroll 1") for (int64_t lane = 0; lane < n; lane++)
            store_index(a, place + lane, where[lane]);
    return !vany(nans);
}

INLINE int NAME(strip_means)(const lg_pooling_arguments *a, const Line *line, const NAME(Strip) *strip,
                             int64_t place, int64_t n, int64_t end, int loads) {
    enum { STRETCH = 32 }; /* rows that are summed apart, which keeps tall windows accurate */
    const real *x = (const real *)a->x + line->plane;
    vreal earlier = vconst(0), recent = vconst(0);
    int rows = 0;
    FOR_INPUT_ROWS(offset, a, line) {
        const int64_t at = offset + strip->base;
        prefetch_after(x + at);
        if (loads == 2) prefetch_after(x + at + LANES);
        vreal sum = vconst(0);
        for (int32_t tap = 0; tap < strip->taps; tap++)
            sum += vkeep(strip->counts > tap, NAME(fetch)(x, at + tap, end, strip, loads));
        recent += sum;
        if (UNLIKELY(++rows == STRETCH)) earlier += recent, recent = vconst(0), rows = 0;
    }
    vreal total = earlier + recent;
    if (a->width.mode != LG_COVERS)
        total /= strip->divisors * (real)(a->divisor ? a->divisor : line->slab.divisor * line->row.divisor);
    vstore_partial((real *)a->out + place, total, n);
    return 1;
}

/* A wide window's maximum is found first, and then its place. Returns -1 if it holds only padding. */
INLINE int64_t NAME(first_maximum)(const lg_pooling_arguments *a, const Line *line, lg_window window) {
    const real *x = (const real *)a->x + line->plane + window.first;
    const int wide = a->width.dilation == 1 && window.count >= LANES;
    real best = -INFINITY;
    if (wide) {
        vreal tops = vconst(-INFINITY);
        vmask nans = {0};
        FOR_INPUT_ROWS(offset, a, line) for (int64_t i = 0; i < window.count; i += LANES) {
            const vreal v = vload(x + offset + (i + LANES <= window.count ? i : window.count - LANES));
            tops = vmax(tops, v);
            nans |= v != v;
        }
        best = vany(nans) ? NAN : vreduce_max(tops);
        FOR_INPUT_ROWS(offset, a, line) {
            int64_t at = offset;
            for (; at + LANES <= offset + window.count; at += LANES)
                if (vany((vload(x + at) == best) | (vload(x + at) != vload(x + at)))) break;
            for (; at < offset + window.count; at++)
                if (x[at] == best || x[at] != x[at]) return window.first + at;
        }
    }
    if (line->slab.count == 0 || line->row.count == 0 || window.count == 0) return -1;
    int64_t where = first_offset(a, line);
    FOR_INPUT_ROWS(offset, a, line) for (int64_t tap = 0; tap < window.count; tap++) {
        const int64_t at = offset + tap * a->width.dilation;
        if (UNLIKELY(x[at] != x[at])) return window.first + at;
        where = x[at] > best ? at : where;
        best = x[at] > best ? x[at] : best;
    }
    return window.first + where;
}

static __attribute__((noinline)) void NAME(each_window)(const lg_pooling_arguments *a, const Line *line,
                                                        int64_t first, int64_t count, int maxima) {
    const real *x = (const real *)a->x + line->plane;
    real *out = (real *)a->out + line->out;
    for (int64_t column = first; column < first + count; column++) {
        const lg_window window = lg_window_at(&a->width, column);
        if (maxima) {
            const int64_t where = NAME(first_maximum)(a, line, window);
            out[column] = where < 0 ? -INFINITY : x[where];
            if (a->indices != NULL) store_index(a, line->out + column, where);
            continue;
        }
        double total = 0;
        FOR_INPUT_ROWS(offset, a, line)
            total += ROW_SUM(i, n, window.count, vload_partial(x + offset + window.first + i, n));
        const double own = (double)line->slab.divisor * line->row.divisor * window.divisor;
        out[column] = (real)(total / (a->divisor ? a->divisor : own));
    }
}

INLINE void NAME(pool)(const lg_pooling_arguments *given, int64_t start, int64_t stop, int maxima) {
    const lg_pooling_arguments copy = *given, *a = &copy;
    const int64_t across = (a->width.outputs + LANES - 1) / LANES, first_line = start / across;
    const int64_t plane_size = a->depth.inputs * a->height.inputs * a->width.inputs;
    int64_t number = start % across, y = first_line % a->height.outputs;
    int64_t z = first_line / a->height.outputs % a->depth.outputs;
    int64_t plane = first_line / a->height.outputs / a->depth.outputs * plane_size;
    for (int64_t out = first_line * a->width.outputs; start < stop; number = 0, out += a->width.outputs) {
        const Line line = {plane, out, a->slabs[z], a->rows[y]};
        const int64_t end = a->planes * plane_size - plane;
        const int empty = maxima && (line.slab.count == 0 || line.row.count == 0);
        for (; number < across && start < stop; number++, start++) {
            const NAME(Strip) *strip = (const NAME(Strip) *)a->strips + number;
            const int64_t column = number * LANES, n = lg_clamp(a->width.outputs - column, 0, LANES);
            /* Loads may pass the end of a row, but not of the array. */
            const int inside =
                LIKELY(plane_size + strip->reach <= end) || last_offset(a, &line) + strip->reach <= end;
#define STRIP(loads)                                                            \
    (maxima ? NAME(strip_maxima)(a, &line, strip, out + column, n, end, loads) \
            : NAME(strip_means)(a, &line, strip, out + column, n, end, loads))
            const int done = UNLIKELY(strip->loads == 0 || empty) ? 0
                             : inside && strip->loads == 1        ? STRIP(1)
                             : inside && strip->loads == 2        ? STRIP(2)
                                                                  : STRIP(0);
#undef STRIP
            if (UNLIKELY(!done)) {
                const Line escaping = line; /* so that the original stays in registers */
                NAME(each_window)(given, &escaping, column, n, maxima);
            }
        }
        if (++y < a->height.outputs) continue;
        y = 0;
        if (++z == a->depth.outputs) z = 0, plane += plane_size;
    }
}

static void NAME(maxima)(void *a, int64_t start, int64_t stop) { NAME(pool)(a, start, stop, 1); }

static void NAME(means)(void *a, int64_t start, int64_t stop) { NAME(pool)(a, start, stop, 0); }

static void NAME(route)(void *arguments, int64_t start, int64_t stop) {
    const lg_routing_arguments a = *(lg_routing_arguments *)arguments;
    const real *grad = a.grad_out;
    for (int64_t plane = start; plane < stop; plane++) {
        real *grad_x = memset((real *)a.grad_x + plane * a.inputs, 0, a.inputs * sizeof(real));
        for (int64_t i = plane * a.outputs; i < (plane + 1) * a.outputs; i++) {
            const int64_t index =
                a.index_size == 4 ? ((const int32_t *)a.indices)[i] : ((const int64_t *)a.indices)[i];
            if (LIKELY((uint64_t)index < (uint64_t)a.inputs)) grad_x[index] += grad[i];
        }
    }
}
