#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

/* The gradient of the means takes two passes: one divides, and one sums over the covering windows. */
typedef enum {
    LG_WINDOWS,  /* an output is made from its window */
    LG_DIVISORS, /* from the same place alone, divided as that window's sum would be */
    LG_COVERS,   /* from the windows that cover it */
} lg_pooling_mode;

/* What an output reads along one axis: `count` elements from `first` on, without the padding. */
typedef struct {
    int64_t first, count, divisor;
} lg_window;

typedef struct {
    int64_t length, windows;                    /* of the image, and of the pooled image */
    int64_t kernel, stride, padding, dilation;  /* a kernel of 0 means adaptive */
    int64_t inputs, outputs;                    /* each is one of the first two, as the mode has it */
    int count_padding;
    lg_pooling_mode mode;
} lg_pooling_axis;

static inline int64_t lg_clamp(int64_t x, int64_t lowest, int64_t highest) {
    return x < lowest ? lowest : x > highest ? highest : x;
}

static inline lg_window lg_adaptive_window(int64_t place, int64_t places, int64_t length) {
    const int64_t first = place * length / places, stop = ((place + 1) * length - 1) / places + 1;
    return (lg_window){first, stop - first, stop - first};
}

static inline lg_window lg_sliding_window(const lg_pooling_axis *axis, int64_t place) {
    const int64_t start = place * axis->stride - axis->padding, room = axis->length - start;
    const int64_t skipped = start >= 0 ? 0 : (-start - 1) / axis->dilation + 1;
    const int64_t fit = axis->dilation == 1 ? room : (room + axis->dilation - 1) / axis->dilation;
    const int64_t count = lg_clamp(fit, skipped, axis->kernel) - skipped;
    const int64_t divisor = axis->count_padding ? lg_clamp(room + axis->padding, 0, axis->kernel) : count;
    return (lg_window){count > 0 ? start + skipped * axis->dilation : 0, count, divisor};
}

static __attribute__((noinline, unused)) lg_window lg_window_at(const lg_pooling_axis *axis, int64_t place) {
    if (axis->mode != LG_COVERS) {
        const lg_window window = axis->kernel ? lg_sliding_window(axis, place)
                                              : lg_adaptive_window(place, axis->windows, axis->length);
        return axis->mode == LG_WINDOWS ? window : (lg_window){place, 1, window.divisor};
    }
    if (axis->kernel == 0) {
        const lg_window covers = lg_adaptive_window(place, axis->length, axis->windows);
        return (lg_window){covers.first, covers.count, 1};
    }
    const int64_t padded = place + axis->padding;
    const int64_t first = padded < axis->kernel ? 0 : (padded - axis->kernel) / axis->stride + 1;
    const int64_t stop = lg_clamp(padded / axis->stride + 1, 0, axis->windows);
    return first < stop ? (lg_window){first, stop - first, 1} : (lg_window){0, 0, 1};
}

/* A strip is one vector of an output row. The items of a loop are the strips of all rows, in order. */
typedef struct {
    void *out, *indices; /* `indices` may be NULL */
    const void *x;
    int index_size;
    int64_t planes, divisor; /* unless it is 0, `divisor` replaces the windows' own */
    lg_pooling_axis depth, height, width;
    const lg_window *slabs, *rows; /* for each output along the depth, and along the height */
    void *strips;                  /* of one row; `prepare` fills them in */
} lg_pooling_arguments;

/* The items are planes. */
typedef struct {
    void *grad_x;
    const void *grad_out, *indices;
    int index_size;
    int64_t inputs, outputs; /* in a plane */
} lg_routing_arguments;

typedef struct {
    int64_t lanes, strip_size;
    lg_range_loop prepare, maxima, means, route;
} lg_pooling_loops;

typedef struct {
    lg_pooling_loops of[LG_DTYPE_COUNT]; /* float32 and float64 */
} lg_pooling_table;

LG_DECLARE_TABLES(lg_pooling_table, lg_pooling)
