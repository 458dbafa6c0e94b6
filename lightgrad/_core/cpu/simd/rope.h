#include "kernels/array.h"
#include "cpu/simd/dispatch.h"
#include "cpu/simd/plane.h"

/* One token's heads. */
typedef struct {
    lg_plane out, x; /* a row for each head; they may be the same */
    int64_t heads;
    int64_t pairs;
    int streamed; /* `out` goes past the caches; each half of a row is whole cache lines */
} lg_heads;

/* `angles` holds `pairs` cosines and then as many sines, in the wide type. */
typedef void (*lg_rotator)(const lg_heads *token, const void *angles, int inverse);

typedef struct {
    lg_rotator halves[LG_DTYPE_COUNT], interleaved[LG_DTYPE_COUNT];
} lg_rope_table;

LG_DECLARE_TABLES(lg_rope_table, lg_rope)
