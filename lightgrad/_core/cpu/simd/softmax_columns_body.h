/* Softmax and log-softmax down columns, for one type. Each lane of a vector is a problem of its own. */

typedef struct {
    element *result;
    const element *x, *grad;
    int64_t rows, width, stride;
} NAME(Band);

INLINE NAME(Band) NAME(band)(const lg_column_softmax_arguments *a, int64_t item) {
    const int64_t bands = (a->columns + a->width - 1) / a->width, first = item % bands * a->width;
    const int64_t offset = item / bands * a->rows * a->columns + first;
    return (NAME(Band)){
        .result = (element *)a->result + offset,
        .x = (const element *)a->x + offset,
        .grad = a->grad != NULL ? (const element *)a->grad + offset : NULL,
        .rows = a->rows,
        .width = a->columns - first < a->width ? a->columns - first : a->width,
        .stride = a->columns,
    };
}

/* Runs `...` for each vector in some rows of `band`: `n` elements from column `i` on, at offset `at`. */
#define FOR_ROWS(first, end, ...)                           \
    for (int64_t row = (first); row < (end); row++)         \
        FOR_VECTORS(i, n, 0, band.width, {                  \
            const int64_t at = row * band.stride + i;       \
            __VA_ARGS__                                     \
        })

/* Sums a vector expression down each column of `band`. As in ROW_SUM, stretches are totalled in doubles. */
#define COLUMN_SUMS(sums, expression)                                                                 \
    do {                                                                                              \
        enum { STRETCH = 32 };                                                                        \
        double earlier[LG_SOFTMAX_BAND];                                                              \
        for (int64_t first = 0; first < band.rows; first += STRETCH) {                                \
            for (int64_t i = 0; i < band.width; i += LANES) vstore(sums + i, vconst(0));              \
            FOR_ROWS(first, first + STRETCH < band.rows ? first + STRETCH : band.rows,                \
                     vstore(sums + i, vload(sums + i) + (expression)););                              \
            if (band.rows > STRETCH) BY_SCALAR(carry, (real)0)(earlier, sums, band.width, first > 0); \
        }                                                                                             \
    } while (0)

#define READ(array) vload_partial(band.array + at, n)
/* A band's rows are too short for the processor to prefetch by itself. */
#define ROWS_AHEAD 4
#define ASK_AHEAD(array) \
    __builtin_prefetch((void *)((uintptr_t)band.array + (at + ROWS_AHEAD * band.stride) * sizeof(element)))
#define WRITE(value) vstore_partial(band.result + at, value, n)

static void NAME(column_softmax)(void *arguments, int64_t start, int64_t stop) {
    const lg_column_softmax_arguments a = *(lg_column_softmax_arguments *)arguments;
    /* The exponentials wait for their sum in the result, unless that would round them. */
    const int kept = !a.log && sizeof(element) == sizeof(real);
    _Alignas(VECTOR_BYTES) real maxima[LG_SOFTMAX_BAND], sums[LG_SOFTMAX_BAND];
    /* For a logarithm, the maximum's own 1 stays out of the sum, where it would round the others away. */
    _Alignas(VECTOR_BYTES) real to_leave_out[LG_SOFTMAX_BAND];
    for (int64_t item = start; item < stop; item++) {
        const NAME(Band) band = NAME(band)(&a, item);
        for (int64_t i = 0; i < band.width; i += LANES) {
            vstore(maxima + i, vconst(-INFINITY));
            vstore(to_leave_out + i, vconst(1));
        }
        FOR_ROWS(0, band.rows, ASK_AHEAD(x); vstore(maxima + i, vmax(vload(maxima + i), READ(x))););
        COLUMN_SUMS(sums, ({
            ASK_AHEAD(x);
            ASK_AHEAD(result);
            vreal shifted = READ(x) - vload(maxima + i), exponentials = vexp(shifted);
            if (kept) WRITE(exponentials);
            if (a.log) {
                vreal own = vkeep(shifted == 0, vload(to_leave_out + i));
                vstore(to_leave_out + i, vload(to_leave_out + i) - own);
                exponentials -= own;
            }
            exponentials;
        }));
        for (int64_t i = 0; i < band.width; i += LANES)
            vstore(sums + i, a.log ? vlog1p(vload(sums + i)) : 1 / vload(sums + i));
        if (a.log)
            FOR_ROWS(0, band.rows, WRITE(READ(x) - vload(maxima + i) - vload(sums + i)););
        else if (kept)
            FOR_ROWS(0, band.rows, WRITE(READ(result) * vload(sums + i)););
        else
            FOR_ROWS(0, band.rows, WRITE(vexp(READ(x) - vload(maxima + i)) * vload(sums + i)););
    }
}

static void NAME(column_softmax_backward)(void *arguments, int64_t start, int64_t stop) {
    const lg_column_softmax_arguments a = *(lg_column_softmax_arguments *)arguments;
    _Alignas(VECTOR_BYTES) real sums[LG_SOFTMAX_BAND];
    for (int64_t item = start; item < stop; item++) {
        const NAME(Band) band = NAME(band)(&a, item);
        COLUMN_SUMS(sums, a.log ? READ(grad) : READ(grad) * READ(x));
        if (a.log)
            FOR_ROWS(0, band.rows, WRITE(NAME(log_softmax_gradient)(READ(grad), READ(x), vload(sums + i))););
        else
            FOR_ROWS(0, band.rows, WRITE(READ(x) * (READ(grad) - vload(sums + i))););
    }
}

#undef FOR_ROWS
#undef COLUMN_SUMS
#undef READ
#undef ROWS_AHEAD
#undef ASK_AHEAD
#undef WRITE
