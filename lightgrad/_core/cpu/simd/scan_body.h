/* Running sums and products of one type of `element`, made in the type `total`. */

INLINE total NAME(combined)(total a, element b, int multiply) { return multiply ? a * b : a + b; }

/* Adding to +0 would lose the sign of a first -0. */
INLINE total NAME(identity)(int multiply) { return multiply ? 1 : (total)-0.0; }

#if defined(REAL_BITS) && REAL_BITS == 32 && defined(HAS_FMA)
enum { RUNS = LG_SCAN_RUNS, EXACT_STRETCH = 64 * LANES_F32 }; /* further on, the errors' own errors show */

/* Takes the next `count` elements of each run, up to a vector. */
INLINE void multiply_step(vf32 *products, vf32 *errors, const float *x, int64_t length, int64_t count) {
    const int64_t ahead = length <= EXACT_STRETCH ? RUNS * length : 256; /* to the next runs, if short */
    UNROLLED for (int run = 0; run < RUNS; run++) {
        vf32 factor = vkeep_first(vload_partial(x + run * length, count), count, 1);
        if (VECTOR_BYTES == 64) /* with narrower vectors it costs more than it saves */
            __builtin_prefetch((const void *)((uintptr_t)(x + run * length) + ahead * sizeof(float)));
#ifdef X86
        __asm__("" : "+v"(factor)); /* or GCC loads it for each of its three uses */
#endif
        const vf32 product = products[run] * factor;
        errors[run] = vfma(errors[run], factor, vfma(products[run], factor, -product));
        products[run] = product;
    }
}

INLINE void keep_common_bits(vu32 *common_bits, const vf32 *products) {
    UNROLLED for (int run = 0; run < RUNS; run += 2) {
#if defined(X86) && VECTOR_BYTES == 64
        *common_bits = (vu32)X86(ternarylogic_epi32)((__m512i)*common_bits, (__m512i)products[run],
                                                     (__m512i)products[run + 1], 0x80);
#else
        *common_bits &= (vu32)products[run] & (vu32)products[run + 1];
#endif
    }
}

/* The products of RUNS runs, for less than widening them costs: in float32, beside the exact errors. It
 * declines if a lane's partial product leaves [2^-31, 2^32]. From a start at 2^96 that overflows, which
 * lasts, or clears one of the exponent's top two bits. No one factor can make up for an underflow, so every
 * second step is looked at. */
INLINE int multiply_runs(const float *x, int64_t length, float *out) {
    vf64 strands[RUNS], largest = {0};
    UNROLLED for (int run = 0; run < RUNS; run++) strands[run] = largest + 1;
    for (int64_t i = 0; i < length;) {
        const int64_t end = length - i > EXACT_STRETCH ? i + EXACT_STRETCH : length;
        vf32 products[RUNS], errors[RUNS], spread = {0};
        vu32 common_bits = ~(vu32){0};
        UNROLLED for (int run = 0; run < RUNS; run++) products[run] = spread + 0x1p96f, errors[run] = spread;
        for (; i + 2 * LANES_F32 <= end; i += 2 * LANES_F32) {
            multiply_step(products, errors, x + i, length, LANES_F32);
            multiply_step(products, errors, x + i + LANES_F32, length, LANES_F32);
            keep_common_bits(&common_bits, products);
        }
        for (; i < end; i += LANES_F32) multiply_step(products, errors, x + i, length, end - i);
        keep_common_bits(&common_bits, products);
        UNROLLED for (int run = 0; run < RUNS; run++) {
            spread += vabs(errors[run]);
            const float *product = (const float *)(products + run), *error = (const float *)(errors + run);
            const vf64 low = vload_doubles(product) + vload_doubles(error);
            const vf64 high = vload_doubles(product + LANES_F64) + vload_doubles(error + LANES_F64);
            strands[run] *= low * high * 0x1p-192;
        }
        if (vany(((~common_bits & 3 << 29) != 0) | ~(spread < INFINITY))) return 0;
    }
    UNROLLED for (int run = 0; run < RUNS; run++) largest += vabs(strands[run]);
    if (vany(~(largest <= 0x1p60))) return 0; /* as in multiply_strands */
    UNROLLED for (int run = 0; run < RUNS; run++) {
        vf64 all = strands[run];
        UNROLLED for (int distance = LANES_F64 / 2; distance > 0; distance /= 2) all *= vswap(all, distance);
        out[run] = (float)all[0];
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
    for (; i + STRANDS <= length; i += STRANDS) {
        __builtin_prefetch((const void *)((uintptr_t)(x + i) + 1024));
        UNROLLED for (int v = 0; v < 4; v++) strands[v] *= vload_doubles(x + i + v * LANES_F64);
    }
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
#if defined(REAL_BITS) && REAL_BITS == 32 && defined(HAS_FMA)
            const int opens_runs = multiply && (item - start) % RUNS == 0 && item + RUNS <= stop;
            if (opens_runs && job.length >= LANES_F32 && multiply_runs(x, job.length, out)) {
                item += RUNS - 1;
                continue;
            }
#endif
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
