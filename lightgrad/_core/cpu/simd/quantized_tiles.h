/* Products with a quantised matrix on a bfloat16 unit. Both factors are rounded to bfloat16, which needs no
 * scales: sums of integers would have to be scaled after each block.
 *
 * A tile of x is 16 rows by 32 of the depth. One of the matrix is 16 pairs along the depth by 16 columns. */

#define WITH_BFLOAT16 __attribute__((target("avx512bf16")))

typedef struct {
    vf32 rows[16];
} Tile;

INLINE int64_t steps_in(int64_t depth) { return (depth + LG_BLOCK - 1) / LG_BLOCK; }

INLINE WITH_BFLOAT16 vf32 narrowed(vf32 first, vf32 second) {
    return (vf32)_mm512_cvtne2ps_pbh(second, first);
}

static WITH_BFLOAT16 void tile_rows(void *arguments, int64_t start, int64_t stop) {
    const Job job = *(const Job *)arguments;
    const int64_t steps = steps_in(job.depth);
    for (int64_t row = start * 16; row < stop * 16; row++) {
        Tile *tile = (Tile *)job.prepared + row / 16 * steps;
        for (int64_t k = 0; k < job.depth; k += LG_BLOCK, tile++)
            tile->rows[row % 16] =
                narrowed(load_x(&job, LG_FLOAT32, row, k), load_x(&job, LG_FLOAT32, row, k + 16));
    }
}

/* The two tiles of the 32 x 32 elements at (row, block) of the matrix. */
INLINE WITH_BFLOAT16 void tile_square(Tile *tiles, const Job *job, int64_t row, int64_t block, int bits) {
    const uint32_t *words[2] = {codes_at(job, row, block), codes_at(job, row + LG_PANEL, block)};
    const vf32 scales[2] = {vload(scales_at(job, row, block)), vload(scales_at(job, row + LG_PANEL, block))};
    const __m512i interleaving = (__m512i)(vlane_numbers_f32() * 0x10001 + (16 << 16));
    const int per_word = 32 / bits;
    vf32 *out = (vf32 *)tiles;
#define COLUMN(panel, k) widened_column(words[panel] + word * LG_PANEL, scales[panel], k, bits)
    if (job->backward) {
#pragma GCC unroll 1
        for (int word = 0; word < bits; word++)
            UNROLLED for (int k = 0; k < per_word; k++) *out++ = narrowed(COLUMN(0, k), COLUMN(1, k));
        transpose(tiles[0].rows);
        transpose(tiles[1].rows);
        return;
    }
#pragma GCC unroll 1
    for (int word = 0; word < bits; word++)
        UNROLLED for (int k = 0; k < per_word; k += 2, out++)
            UNROLLED for (int panel = 0; panel < 2; panel++) {
                const vf32 both = narrowed(COLUMN(panel, k), COLUMN(panel, k + 1));
                out[16 * panel] = (vf32)_mm512_permutexvar_epi16(interleaving, (__m512i)both);
            }
#undef COLUMN
}

/* Asks for some of the words of a square, and with the first for its scales. */
INLINE void prefetch_square(const Job *job, int64_t row, int64_t block, int first, int count) {
    UNROLLED for (int panel = 0; panel < 2; panel++, row += LG_PANEL) {
        if (first == 0) __builtin_prefetch(scales_at(job, row, block), 0, 2);
        for (int word = first; word < first + count; word++)
            __builtin_prefetch(codes_at(job, row, block) + word * LG_PANEL, 0, 2);
    }
}

static void copy_sums(float *to, int64_t to_stride, const float *from, int64_t from_stride, int64_t rows,
                      int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        memcpy(to + row * to_stride, from + row * from_stride, columns * sizeof(float));
}

#define EACH_SUM(ACCESS)                                               \
    do {                                                               \
        ACCESS(0, sums, stride * sizeof(float));                       \
        ACCESS(1, sums + 16, stride * sizeof(float));                  \
        ACCESS(2, sums + 16 * stride, stride * sizeof(float));         \
        ACCESS(3, sums + 16 * stride + 16, stride * sizeof(float));    \
    } while (0)
#define ZERO(tile, ...) LG_TILE_ZERO(tile)

INLINE void add_tile_products(const Tile *upper_x, const Tile *lower_x, const Tile *square) {
    LG_TILE_STREAM(4, upper_x, 64);
    LG_TILE_LOAD(6, square, 64);
    LG_TILE_MULTIPLY("tdpbf16ps", 0, 4, 6);
    LG_TILE_LOAD(7, square + 1, 64);
    LG_TILE_MULTIPLY("tdpbf16ps", 1, 4, 7);
    LG_TILE_STREAM(5, lower_x, 64);
    LG_TILE_MULTIPLY("tdpbf16ps", 2, 5, 6);
    LG_TILE_MULTIPLY("tdpbf16ps", 3, 5, 7);
}

/* A strip of 32 columns is widened into the first-level cache, and the rows of x stream past it. Meanwhile
 * the codes of the next strip are fetched. */
static WITH_BFLOAT16 void multiply_tiles(void *scratch, const Job *shared, const Part *part) {
    const Job job = *shared;
    const int64_t all_steps = steps_in(job.depth), steps = steps_in(part->depth);
    const int64_t first_step = part->k / LG_BLOCK, end_row = part->row + part->rows;
    const int words_per_pass = (job.bits * 32 + part->rows - 1) / part->rows;
    Tile *strip = scratch;
    float *edge = (float *)(strip + 2 * LG_TILED_STRETCH); /* for sums that would overhang `out` */
    if (job.unit == LG_AMX) lg_tiles_begin();
    for (int64_t column = part->column; column < part->column + part->columns; column += 32) {
        for (int64_t step = 0; step < steps; step++) {
            const int64_t row = job.backward ? (first_step + step) * 32 : column;
            const int64_t block = job.backward ? column / 32 : first_step + step;
            if (job.bits == 8)
                tile_square(strip + 2 * step, &job, row, block, 8);
            else
                tile_square(strip + 2 * step, &job, row, block, 4);
        }
        const int is_last = column + 32 >= part->column + part->columns && first_step + steps < all_steps;
        const int64_t next_column = is_last ? part->column : column + 32;
        const int64_t next_step = first_step + is_last * steps;
        for (int64_t row = part->row, fetched = 0; row < end_row; row += 32, fetched += words_per_pass) {
            const int64_t rows = smaller(32, end_row - row), columns = smaller(32, job.columns - column);
            const int wanted = smaller(words_per_pass, job.bits - fetched);
            float *out = job.out + row * job.columns + column, *sums = rows * columns < 32 * 32 ? edge : out;
            const int64_t stride = sums == edge ? 32 : job.columns;
            if (first_step > 0 && sums == edge) copy_sums(edge, 32, out, job.columns, rows, columns);
            const Tile *x = (const Tile *)job.prepared + row / 16 * all_steps + first_step;
#define PREFETCH(step)                                                          \
    if (wanted > 0)                                                             \
    prefetch_square(&job, job.backward ? (next_step + step) * 32 : next_column, \
                    job.backward ? next_column / 32 : next_step + step, fetched, wanted)
            if (job.unit == LG_AMX) {
                if (first_step == 0)
                    EACH_SUM(ZERO);
                else
                    EACH_SUM(LG_TILE_LOAD);
                for (int64_t step = 0; step < steps; step++) {
                    add_tile_products(x + step, x + all_steps + step, strip + 2 * step);
                    PREFETCH(step);
                }
                EACH_SUM(LG_TILE_STORE);
            } else {
                for (int top = 0; top < rows; top += DOTTED_ROWS) {
                    for (int64_t step = top / DOTTED_ROWS; step < steps; step += 32 / DOTTED_ROWS)
                        PREFETCH(step);
                    add_pair_dots(sums + top * stride, stride, first_step == 0,
                                  x[top / 16 * all_steps].rows + top % 16, 16, strip->rows, steps);
                }
            }
#undef PREFETCH
            if (sums == edge) copy_sums(out, job.columns, edge, 32, rows, columns);
        }
    }
    if (job.unit == LG_AMX) lg_tiles_end();
}
