/* Running sums and products of one type of `element`, made in the type `total`. */

INLINE total NAME(combined)(total a, element b, int multiply) { return multiply ? a * b : a + b; }

/* Adding to +0 would lose the sign of a first -0. */
INLINE total NAME(identity)(int multiply) { return multiply ? 1 : (total)-0.0; }

#if defined(REAL_BITS) && REAL_BITS == 32 && defined(HAS_FMA)
/* Multiplies the strands by `steps` elements each, at half the cost of widening them: in float32, beside the
 * exact errors of the products. It declines if a partial product leaves [2^-63, 2^64]. From a start at 2^64
 * that overflows, which lasts, or clears the top bit of the exponent. */
INLINE int NAME(multiply_with_errors)(const float *x, int64_t steps, vf64 *strands) {
    vf32 products[2] = {(vf32){0} + 0x1p64f, (vf32){0} + 0x1p64f}, errors[2] = {{0}, {0}};
    vu32 common_bits = (vu32)products[0];
    for (int64_t step = 0; step < steps; step++) {
        UNROLLED for (int v = 0; v < 2; v++) {
            const float *at = x + (2 * step + v) * LANES_F32;
            vf32 factor = vload(at);
            __builtin_prefetch((const void *)((uintptr_t)at + 1024));
#ifdef X86
            __asm__("" : "+v"(factor)); /* or GCC loads it for each of its three uses */
#endif
            const vf32 product = products[v] * factor;
            errors[v] = vfma(errors[v], factor, vfma(products[v], factor, -product));
            products[v] = product;
        }
#if defined(X86) && VECTOR_BYTES == 64
        common_bits = (vu32)X86(ternarylogic_epi32)((__m512i)common_bits, (__m512i)products[0],
                                                    (__m512i)products[1], 0x80);
#else
        common_bits &= (vu32)products[0] & (vu32)products[1];
#endif
    }
    if (vany(((common_bits & 1 << 30) == 0) | ~(vabs(errors[0]) + vabs(errors[1]) < INFINITY))) return 0;
    UNROLLED for (int v = 0; v < 4; v++) {
        const int at = v * LANES_F64;
        strands[v] *= (vload_doubles((float *)products + at) + vload_doubles((float *)errors + at)) * 0x1p-64;
    }
    return 1;
}
#endif

#ifdef REAL_BITS
/* Multiplies every STRANDS-th element side by side, and says how many it has taken. It takes none if a strand
 * grows so large that it might overflow, or make up for another's underflow, unlike the elements in order. */
INLINE int64_t NAME(multiply_strands)(const element *x, int64_t length, double *product) {
    enum { STRANDS = 4 * LANES_F64 };
    if (length < STRANDS) return 0;
    vf64 strands[4], largest = {0};
    int64_t i = 0;
    UNROLLED for (int v = 0; v < 4; v++) strands[v] = largest + 1;
#if REAL_BITS == 32 && defined(HAS_FMA)
    for (int64_t steps; (steps = (length - i) / STRANDS) >= 8; i += steps * STRANDS) {
        if (steps > 64) steps = 64; /* the errors are rounded too */
        if (!NAME(multiply_with_errors)(x + i, steps, strands)) break;
    }
#endif
    for (; i + STRANDS <= length; i += STRANDS)
        UNROLLED for (int v = 0; v < 4; v++) strands[v] *= vload_doubles(x + i + v * LANES_F64);
    for (; i + LANES_F64 <= length; i += LANES_F64) strands[0] *= vload_doubles(x + i);
    UNROLLED for (int v = 0; v < 4; v++) largest += vabs(strands[v]);
    if (vany(~(largest <= 0x1p30))) return 0;
    vf64 all = strands[0] * strands[1] * (strands[2] * strands[3]);
    UNROLLED for (int distance = LANES_F64 / 2; distance > 0; distance /= 2) all *= vswap(all, distance);
    *product = all[0];
    return i;
}
#endif

/* `count` runs at once, so that one's steps fill the waits of another's. */
INLINE void NAME(scan_runs)(const element *x, element *out, int64_t length, int count, int multiply) {
    total values[2] = {NAME(identity)(multiply), NAME(identity)(multiply)};
    for (int64_t i = 0; i < length; i++) {
        UNROLLED for (int run = 0; run < count; run++) {
            values[run] = NAME(combined)(values[run], x[run * length + i], multiply);
            out[run * length + i] = (element)values[run];
        }
    }
}

INLINE total NAME(total_of_run)(const element *x, int64_t length, int multiply) {
    total value = NAME(identity)(multiply);
    int64_t i = 0;
#ifdef REAL_BITS
    if (multiply) i = NAME(multiply_strands)(x, length, &value);
#endif
    for (; i < length; i++) value = NAME(combined)(value, x[i], multiply);
    return value;
}

INLINE void NAME(scan_band)(const lg_scan *job, const element *restrict x, element *restrict out,
                            int64_t width, int multiply) {
    total values[LG_SCAN_BAND];
    for (int64_t k = 0; k < width; k++) values[k] = NAME(identity)(multiply);
    for (int64_t row = 0; row < job->length; row++, x += job->columns) {
        for (int64_t k = 0; k < width; k++) values[k] = NAME(combined)(values[k], x[k], multiply);
        if (!job->running && row < job->length - 1) continue;
        for (int64_t k = 0; k < width; k++) out[k] = (element)values[k];
        out += job->columns;
    }
}

INLINE void NAME(scan_items)(const lg_scan job, int64_t start, int64_t stop, int multiply) {
    const int64_t out_length = job.running ? job.length : 1;
    for (int64_t item = start; item < stop; item++) {
        const int64_t matrix = job.bands > 1 ? item / job.bands : item;
        const int64_t first = (item - matrix * job.bands) * LG_SCAN_BAND, left = job.columns - first;
        const element *x = (const element *)job.x + matrix * job.length * job.columns + first;
        element *out = (element *)job.out + matrix * out_length * job.columns + first;
        if (job.columns > 1) {
            NAME(scan_band)(&job, x, out, left < LG_SCAN_BAND ? left : LG_SCAN_BAND, multiply);
        } else if (!job.running) {
            *out = (element)NAME(total_of_run)(x, job.length, multiply);
        } else if (item + 1 < stop) {
            NAME(scan_runs)(x, out, job.length, 2, multiply);
            item++;
        } else {
            NAME(scan_runs)(x, out, job.length, 1, multiply);
        }
    }
}

static void NAME(scan)(void *arguments, int64_t start, int64_t stop) {
    const lg_scan *job = arguments;
    if (job->multiply)
        NAME(scan_items)(*job, start, stop, 1);
    else
        NAME(scan_items)(*job, start, stop, 0);
}

#ifdef REAL_BITS
/* An element's gradient is the product before it, times the later gradients each weighted by the product up
 * to it. This takes `width` neighbouring columns from `first` on, or as many matrices if they are `runs`. */
INLINE void NAME(differentiate)(const lg_scan *job, int64_t matrix, int64_t first, int64_t width, int runs) {
    const int64_t length = job->length, grad_length = job->running ? length : 1;
    const int64_t step = runs ? 1 : job->columns, gap = runs ? length : 1, grad_gap = runs ? grad_length : 1;
    const element *restrict x = (const element *)job->x + matrix * length * step + first;
    const element *restrict grad = (const element *)job->out + matrix * grad_length * step + first;
    double *restrict grad_x = job->grad_x + matrix * length * step + first;
    double tails[LG_SCAN_BAND], heads[LG_SCAN_BAND];
    for (int64_t k = 0; k < width; k++) tails[k] = -0.0, heads[k] = 1;
    for (int64_t row = length - 1, grad_row = grad_length - 1; row >= 0; row--, grad_row--) {
        if (grad_row >= 0)
            for (int64_t k = 0; k < width; k++) tails[k] += grad[grad_row * step + k * grad_gap];
        for (int64_t k = 0; k < width; k++) {
            grad_x[row * step + k * gap] = tails[k];
            tails[k] *= x[row * step + k * gap];
        }
    }
    for (int64_t row = 0; row < length; row++) {
        for (int64_t k = 0; k < width; k++) {
            grad_x[row * step + k * gap] *= heads[k];
            heads[k] *= x[row * step + k * gap];
        }
    }
}

/* The quick rule for one product, unless a zero, an overflow or an underflow spoils it. */
INLINE int NAME(divide_product)(const lg_scan *job, int64_t run) {
    const element *x = (const element *)job->x + run * job->length;
    const double product = NAME(total_of_run)(x, job->length, 1), grad = ((const element *)job->out)[run];
    if (!(fabs(product) > 0x1p-900 && fabs(product) < 0x1p900)) return 0;
    for (int64_t i = 0; i < job->length; i++) job->grad_x[run * job->length + i] = product / x[i] * grad;
    return 1;
}

static void NAME(product_backward)(void *arguments, int64_t start, int64_t stop) {
    const lg_scan *job = arguments;
    for (int64_t item = start; item < stop; item++) {
        const int64_t first = item % job->bands * LG_SCAN_BAND, left = job->columns - first;
        if (job->columns > 1) {
            NAME(differentiate)(job, item / job->bands, first, left < LG_SCAN_BAND ? left : LG_SCAN_BAND, 0);
        } else if (!job->running && NAME(divide_product)(job, item)) {
            continue;
        } else if (item + 3 < stop) {
            NAME(differentiate)(job, item, 0, 4, 1);
            item += 3;
        } else {
            NAME(differentiate)(job, item, 0, 1, 1);
        }
    }
}
#endif
