/* What is left of triangular solves and factorisations once the products are taken out.
 *
 * A tile is a row-major matrix of float32 or float64 whose rows can be read and written in whole vectors. */
#include "cpu/simd/blocks.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { LG_TINY_SIDE = 6 };

typedef struct {
    /* Overwrites the tile x with the solution of a @ solution = x, for a triangle of a few rows. */
    void (*substitute)(const lg_matrix *x, const lg_matrix *a, int upper, int unit);

    /* Overwrites a square tile with the upper Cholesky factor of its upper triangle. From the first pivot
     * that is not positive on, the rows are NaN. */
    void (*factor)(const lg_matrix *tile);

    /* Overwrites a square tile with the symmetric z for which triu(lower.T @ z) = triu(tile). */
    void (*solve_symmetric)(const lg_matrix *tile, const lg_matrix *lower);

    /* Overwrites a tile, the transpose of a tall panel, with that of its LU factors. Step i exchanges the
     * panel's rows i and swaps[i]. */
    void (*factor_panel)(const lg_matrix *tile, int64_t *swaps);

    /* The same for a whole row-major matrix, not transposed, of at most LG_TINY_SIDE rows. */
    void (*factor_tiny)(const lg_matrix *m, int64_t *swaps);

    /* `substitute` for one vector and a triangle of any size, whose rows or columns are consecutive. */
    void (*solve_vector)(char *x, const lg_matrix *a, int upper, int unit);

    /* Makes the first `count` of those exchanges in a matrix whose columns are consecutive. */
    void (*swap_rows)(const lg_matrix *m, const int64_t *swaps, int64_t count);

    /* Copies a tile's row i to row i of the target, or unless `order` is NULL to row order[i]. The target's
     * columns are consecutive. */
    void (*store)(const lg_matrix *target, const lg_matrix *tile, const int64_t *order);

    /* Moves column i, of consecutive ones, to order[i]. `spare` has room for a row. */
    void (*move_columns)(const lg_matrix *m, const int64_t *order, char *spare);

    /* Whether all magnitudes lie in a closed range. The columns are consecutive. */
    int (*is_within)(const lg_matrix *m, double low, double high);

    /* target = source.T. The columns of both are consecutive. */
    void (*transpose)(const lg_matrix *target, const lg_matrix *source);
} lg_tile_kernels;

typedef struct {
    const lg_tile_kernels *of[LG_DTYPE_COUNT];
} lg_linalg_table;

LG_DECLARE_TABLES(lg_linalg_table, lg_linalg)

static inline int64_t lg_place(const int64_t *order, int64_t i, int64_t n) {
    return (uint64_t)order[i] < (uint64_t)n ? order[i] : i;
}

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
