/* What is left of triangular solves and factorisations once the products are taken out.
 *
 * A tile is a row-major matrix of float32 or float64 whose rows can be read and written in whole vectors. */
#include "cpu/simd/blocks.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

typedef struct {
    /* Overwrites the tile x with the solution of a @ solution = x, for a triangle of a few rows. */
    void (*substitute)(const lg_matrix *x, const lg_matrix *a, int upper, int unit);

    /* Overwrites a square tile with the upper Cholesky factor of its upper triangle. From the first pivot
     * that is not positive on, the rows are NaN. */
    void (*factor)(const lg_matrix *tile);

    /* Overwrites a square tile with the symmetric z for which triu(lower.T @ z) = triu(tile). */
    void (*solve_symmetric)(const lg_matrix *tile, const lg_matrix *lower);

    /* target = source.T. The columns of both are consecutive. */
    void (*transpose)(const lg_matrix *target, const lg_matrix *source);
} lg_tile_kernels;

typedef struct {
    const lg_tile_kernels *of[LG_DTYPE_COUNT];
} lg_linalg_table;

LG_DECLARE_TABLES(lg_linalg_table, lg_linalg)

/* If `wanted`, the calling thread takes denormals for zero until it restores the mode that this returns.
 * Only x86 is slow on them. */
static inline unsigned lg_flush_denormals(int wanted) {
#ifdef __x86_64__
    enum { DENORMALS_ARE_ZERO = 1 << 6, FLUSH_TO_ZERO = 1 << 15 };
    unsigned mode = wanted ? _mm_getcsr() : 0;
    if (wanted) _mm_setcsr(mode | DENORMALS_ARE_ZERO | FLUSH_TO_ZERO);
    return mode;
#else
    (void)wanted;
    return 0;
#endif
}

static inline void lg_restore_denormals(int wanted, unsigned mode) {
#ifdef __x86_64__
    if (wanted) _mm_setcsr(mode);
#else
    (void)wanted, (void)mode;
#endif
}
