#include "quantized.h"

#include "vector.h"

enum {
    LANES = LANES_F32,
    PAIRS = LG_BLOCK / 2,
    LINES_AHEAD = 24, /* of each panel's codes, which a product of few rows asks for before it needs them */
};

typedef lg_quantized_job Job;
typedef lg_quantized_part Part;

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/* A row's first word in a block, and its scale. Those of the panel's next rows follow. A block has as many
 * words as a code has bits. */
INLINE uint32_t *codes_at(const Job *job, uint64_t row, int64_t block) {
    return job->codes + (row / LG_PANEL * job->blocks + block) * job->bits * LG_PANEL + row % LG_PANEL;
}

INLINE float16 *scales_at(const Job *job, uint64_t row, int64_t block) {
    return (float16 *)job->scales + (row / LG_PANEL * job->blocks + block) * LG_PANEL + row % LG_PANEL;
}

/* Where the code of a block's column k is: in which word, counted from the row's first, and at which bit. */
INLINE int word_of(int k, int bits) { return k * bits / 32 * LG_PANEL; }
INLINE int shift_of(int k, int bits) { return k / 2 * bits % 16 + k % 2 * 16; }

INLINE vu32 load_words(const uint32_t *words) { return (vu32)vload((const float *)words); }

/* A vector of x from (row, k) on, with zeros outside it. */
INLINE vf32 load_x(const Job *job, lg_dtype dtype, int64_t row, int64_t k) {
    if (row >= job->rows || k >= job->depth) return vsplat(0.f);
    const void *start = lg_row(&job->x, row);
    if (dtype == LG_FLOAT32) return vload_partial((const float *)start + k, job->depth - k);
    if (dtype == LG_BFLOAT16) return vload_partial((const bfloat16 *)start + k, job->depth - k);
    return vload_partial((const float16 *)start + k, job->depth - k);
}

static __attribute__((noinline)) void transpose(vf32 *square) { vtranspose(square); }

/* Sizes that compare as integers, among which NaN is the largest. */
INLINE vi32 size_bits(vf32 v) { return (vi32)vabs(v); }

/* Quantising. Each step rounds as llama.cpp's does. */

static void quantize_block(const Job *job, int64_t row, int64_t block) {
    const int bits = job->bits;
    vf32 columns[LG_BLOCK], extreme = vsplat(0.f);
    for (int k = 0; k < LG_BLOCK; k += LANES) {
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++)
            columns[k + lane] = load_x(job, job->dtype, row + lane, block * LG_BLOCK + k);
        transpose(columns + k);
    }
#pragma GCC unroll 1
    for (int k = 0; k < LG_BLOCK; k++)
        extreme = vselect(size_bits(columns[k]) > size_bits(extreme), columns[k], extreme);
    const vf32 scale = bits == 8 ? vabs(extreme) / 127 : extreme / -8, inverse = vkeep(scale != 0, 1 / scale);
    vstore(scales_at(job, row, block), scale);

    uint32_t *words = codes_at(job, row, block);
    const float zero = 1 << (bits - 1);
#pragma GCC unroll 1
    for (int k = 0; k < LG_BLOCK; k++) {
        /* The bounds also take NaN out, and keep the product from being fused with the sum below. */
        const vf32 steps = vmin(vmax(columns[k] * inverse, vsplat(-zero)), vsplat(zero - 1));
        const vf32 rounded = bits == 8 ? steps + vcopysign(vsplat(0x1.fffffep-2f), steps) : steps + 8.5f;
        const vu32 code = (vu32)(__builtin_convertvector(rounded, vi32) + (bits == 8 ? 128 : 0));
        uint32_t *word = words + word_of(k, bits);
        const int shift = shift_of(k, bits);
        vstore((float *)word, (vf32)(shift ? load_words(word) | code << shift : code));
    }
}

static void quantize(void *arguments, int64_t start, int64_t stop) {
    const Job *job = arguments;
    for (int64_t row = start * LG_PANEL; row < stop * LG_PANEL; row += LANES)
        for (int64_t block = 0; block < job->blocks; block++) quantize_block(job, row, block);
}

/* Widening, which is exact. */

static void take_rows(void *arguments, int64_t start, int64_t stop) {
    const Job *job = arguments;
    const int bits = job->bits;
    for (int64_t pick = start; pick < stop; pick++)
        for (int64_t column = 0; column < job->columns; column += LG_BLOCK) {
            const uint32_t *words = codes_at(job, job->offsets[pick], column / LG_BLOCK);
            const float scale = load_scalar(scales_at(job, job->offsets[pick], column / LG_BLOCK));
            for (int k = 0; k < smaller(LG_BLOCK, job->columns - column); k++) {
                const int code = words[word_of(k, bits)] >> shift_of(k, bits) & ((1 << bits) - 1);
                job->out[pick * job->columns + column + k] = (float)(code - (1 << (bits - 1))) * scale;
            }
        }
}

INLINE vf32 widened_column(const uint32_t *words, vf32 scale, int k, int bits) {
    const vu32 code = load_words(words + word_of(k, bits)) >> shift_of(k, bits) & ((1 << bits) - 1);
    return __builtin_convertvector((vi32)code, vf32) * scale - (float)(1 << (bits - 1)) * scale;
}

/* One block of a vector of rows, as 32 vectors that are `stride` apart. */
static __attribute__((noinline)) void widen_block(float *out, int64_t stride, const Job *job, int64_t row,
                                                  int64_t block) {
    const uint32_t *words = codes_at(job, row, block);
    const vf32 scale = vload(scales_at(job, row, block));
    if (job->bits == 8)
        for (int word = 0; word < 8; word++, words += LG_PANEL)
            UNROLLED for (int k = 0; k < 4; k++, out += stride)
                vstore(out, widened_column(words, scale, k, 8));
    else
        for (int word = 0; word < 4; word++, words += LG_PANEL)
            UNROLLED for (int k = 0; k < 8; k++, out += stride)
                vstore(out, widened_column(words, scale, k, 4));
}

static void widen(float *panels, int64_t width, const Job *job, const Part *part) {
    const int64_t depth = (part->depth + LG_BLOCK - 1) & -LG_BLOCK;
#define PLACE(k, column) (panels + ((column) & -width) * depth + (k) * width + ((column) & (width - 1)))
    if (!job->backward) {
        for (int64_t column = 0; column < part->columns; column += LANES)
            for (int64_t k = 0; k < depth; k += LG_BLOCK)
                widen_block(PLACE(k, column), width, job, part->column + column, (part->k + k) / LG_BLOCK);
        return;
    }
    vf32 columns[LG_BLOCK];
    for (int64_t k = 0; k < depth; k += LANES)
        for (int64_t column = 0; column < part->columns; column += LANES) {
            if (column % LG_BLOCK == 0)
                widen_block((float *)columns, LANES, job, part->k + k, (part->column + column) / LG_BLOCK);
            vf32 *square = columns + column % LG_BLOCK;
            transpose(square);
            for (int lane = 0; lane < LANES; lane++) vstore(PLACE(k + lane, column), square[lane]);
        }
#undef PLACE
}

/* Products of few rows. x is rounded to 16 bits, where llama.cpp takes 8: memory is still the slower part. */

static void round_rows(const Job *job) {
    enum { VECTORS = LG_BLOCK / LANES, LARGEST = 32767 };
    typedef int16_t vshort __attribute__((vector_size(VECTOR_BYTES / 2)));
    lg_rounded_block *rounded = job->prepared;
    for (int64_t block = 0; block < job->blocks; block++)
        for (int64_t row = 0; row < job->rows; row++, rounded++) {
            vf32 x[VECTORS], sizes = vsplat(0x1p-110f), sum = vsplat(0.f); /* its inverse must not overflow */
            vi32 unusable = {0};
            UNROLLED for (int i = 0; i < VECTORS; i++) {
                x[i] = load_x(job, LG_FLOAT32, row, block * LG_BLOCK + i * LANES);
                sizes = vmax(vabs(x[i]), sizes);
                unusable |= size_bits(x[i]) >= size_bits(vsplat(INFINITY));
            }
            const float size = vreduce_max(sizes), inverse = LARGEST / size;
            const int is_finite = !vany(unusable);
            UNROLLED for (int i = 0; i < VECTORS; i++) {
                const vf32 steps = is_finite ? x[i] * inverse + vcopysign(vsplat(0.5f), x[i]) : vsplat(0.f);
                const vi32 whole = __builtin_convertvector(steps, vi32);
                const vshort narrow = __builtin_convertvector(whole, vshort);
                memcpy(rounded->pairs + i * LANES / 2, &narrow, sizeof narrow);
                sum += __builtin_convertvector(whole, vf32);
            }
            rounded->scale = is_finite ? size / LARGEST : NAN;
            rounded->correction = (int32_t)vreduce_sum(sum) * -(1 << (job->bits - 1));
        }
}

/* Each lane of `codes` holds two 16-bit integers. Adds their products with the two in `pair`. */
INLINE vi32 add_products(vi32 sums, vu32 codes, const int32_t *pair, int with_vnni) {
#ifdef LG_EXTENSIONS
    if (with_vnni) {
        __asm__("vpdpwssd %2%{1to16%}, %1, %0" : "+v"(sums) : "v"(codes), "m"(*pair));
        return sums;
    }
#endif
    (void)with_vnni;
#ifdef X86
    typedef long long vlong __attribute__((vector_size(VECTOR_BYTES)));
    return sums + (vi32)X86(madd_epi16)((vlong)codes, (vlong)(*pair + (vi32){0}));
#else
    return sums + (vi32)(codes & 0xffff) * (int16_t)*pair + (vi32)(codes >> 16) * (*pair >> 16);
#endif
}

/* Adds the products with one block of a vector of the matrix's rows. */
INLINE void multiply_block(vf32 *totals, const lg_rounded_block *x, int64_t rows, const uint32_t *words,
                           vf32 scale, int bits, int with_vnni) {
    typedef uint16_t vhalf_words __attribute__((vector_size(VECTOR_BYTES)));
    vu32 codes[PAIRS];
    UNROLLED for (int pair = 0; pair < PAIRS; pair++) {
        const vhalf_words halves = (vhalf_words)load_words(words + word_of(2 * pair, bits));
        codes[pair] = (vu32)(halves >> shift_of(2 * pair, bits) & (uint16_t)((1 << bits) - 1));
    }
    for (int64_t row = 0; row < rows; row++) {
        vi32 sums[2] = {x[row].correction + (vi32){0}, {0}};
        UNROLLED for (int pair = 0; pair < PAIRS; pair++)
            sums[pair % 2] = add_products(sums[pair % 2], codes[pair], &x[row].pairs[pair], with_vnni);
        totals[row] += __builtin_convertvector(sums[0] + sums[1], vf32) * scale * x[row].scale;
    }
}

/* The block that is `distance` further on, counted from a panel's first. Past the panel's end comes
 * the panel that takes its place among the next `panels`. */
INLINE int64_t block_ahead(const Job *job, int64_t block, int distance, int64_t panels) {
    return block + distance + (block + distance < job->blocks ? 0 : (panels - 1) * job->blocks);
}

INLINE void multiply_panels(const Job *job, int64_t first, int64_t panels, int64_t rows, int bits,
                            int with_vnni) {
    enum { VECTORS = LG_PANEL / LANES };
    const int64_t block_words = bits * LG_PANEL;
    vf32 totals[LG_SIDE_BY_SIDE * VECTORS * LG_FEW_ROWS];
    for (int64_t i = 0; i < panels * VECTORS * rows; i++) totals[i] = vsplat(0.f);
    for (int64_t block = 0; block < job->blocks; block++) {
        const lg_rounded_block *x = (const lg_rounded_block *)job->prepared + block * rows;
        const uint32_t *words = codes_at(job, first * LG_PANEL, block);
        const float16 *scales = scales_at(job, first * LG_PANEL, block);
        const int64_t to_words = (block_ahead(job, block, LINES_AHEAD / bits, panels) - block) * block_words;
        const int64_t to_scales = (block_ahead(job, block, LINES_AHEAD / 4, panels) - block) * LG_PANEL;
        for (vf32 *total = totals; total < totals + panels * VECTORS * rows;) {
            UNROLLED for (int word = 0; word < bits; word++)
                __builtin_prefetch(words + to_words + word * LG_PANEL);
            __builtin_prefetch(scales + to_scales);
#pragma GCC unroll 1
            for (int lane = 0; lane < LG_PANEL; lane += LANES, total += rows)
                multiply_block(total, x, rows, words + lane, vload(scales + lane), bits, with_vnni);
            words += job->blocks * block_words;
            scales += job->blocks * LG_PANEL;
        }
    }
    const int64_t end = smaller((first + panels) * LG_PANEL, job->columns);
    for (int64_t column = first * LG_PANEL, i = 0; column < end; column += LANES)
        for (int64_t row = 0; row < rows; row++)
            vstore_partial(job->out + row * job->columns + column, totals[i++], end - column);
}

INLINE void multiply_group(Job job, int64_t group, int with_vnni) {
    const int64_t all = (job.columns + LG_PANEL - 1) / LG_PANEL;
    const int64_t start = all * group / job.groups, end = all * (group + 1) / job.groups;
    const int64_t panels = lg_prefers_one_stream() ? 1 : end - start;
    for (int64_t first = start; first < end; first += panels) {
        if (job.rows == 1 && job.bits == 4) { /* has the least time for each line of memory */
            multiply_panels(&job, first, panels, 1, 4, with_vnni);
        } else if (job.bits == 4) {
            multiply_panels(&job, first, panels, job.rows, 4, with_vnni);
        } else {
            multiply_panels(&job, first, panels, job.rows, 8, with_vnni);
        }
    }
}

static void multiply_few(void *job, int64_t group) { multiply_group(*(const Job *)job, group, 0); }

#ifdef LG_EXTENSIONS
static void multiply_few_vnni(void *job, int64_t group) { multiply_group(*(const Job *)job, group, 1); }

#include "pair_dots.h"
#include "quantized_tiles.h"
#endif

const lg_quantized_table LG_TABLE(lg_quantized) = {
    .quantize = quantize,
    .take_rows = take_rows,
    .round_rows = round_rows,
    .multiply_few = multiply_few,
    .widen = widen,
#ifdef LG_EXTENSIONS
    .multiply_few_vnni = multiply_few_vnni,
    .tile_rows = tile_rows,
    .multiply_tiles = multiply_tiles,
#endif
};
