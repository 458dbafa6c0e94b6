#include "kernels/array.h"
#include "cpu/simd/dispatch.h"

/* `rows` rows, `stride` elements apart, each of `runs` consecutive runs of `length` elements, in float32 or
 * float64. A run belongs to one channel. Runs of one element are vectorised across the channels. */
typedef struct {
    void *out;
    const void *x, *grad; /* `grad` is NULL in the forward pass */
    int64_t stride, rows, runs, length;
    int64_t ahead; /* bytes from this tile to the one that is likely to be next */
} lg_norm_tile;

/* Of one run in all rows. With d = x - centre, and g = grad or else d: the sums of g and of g d. */
typedef struct {
    double centre, sum, products;
} lg_norm_sums;

/* out = (x - centre) * slope + shift + grad * gain. Each has a value for each run, in the tile's type. */
typedef struct {
    void *centre, *slope, *shift, *gain;
} lg_norm_terms;

/* Without `grad` it ignores `centres` and finds its own, close to the means. */
typedef void (*lg_norm_total)(const lg_norm_tile *tile, const void *centres, lg_norm_sums *sums);
typedef void (*lg_norm_combine)(const lg_norm_tile *tile, const lg_norm_terms *terms);

typedef struct {
    lg_norm_total total[LG_DTYPE_COUNT];
    lg_norm_combine combine[LG_DTYPE_COUNT];
} lg_norm_channels_table;

LG_DECLARE_TABLES(lg_norm_channels_table, lg_norm_channels)
