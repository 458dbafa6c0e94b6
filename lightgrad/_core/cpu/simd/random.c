#include "random_bits.h"
#include "rows.h"

enum { TILE_WORDS = LG_RANDOM_TILE / LG_WORD_TRIALS };

/* The first and the last 64 bits of LANES_F64 blocks, in the lanes that `store_blocks` takes them from. */
INLINE void draw_blocks(lg_stream stream, int64_t first, vu64 *low, vu64 *high) {
    const vu64 lane = (vu64)vlane_numbers_f64();
    const Blocks blocks = philox(stream, (uint64_t)first + (lane >> 1) + (lane & 1) * (LANES_F64 / 2));
    *low = (blocks.words[0] & UINT32_MAX) | blocks.words[1] << 32;
    *high = (blocks.words[2] & UINT32_MAX) | blocks.words[3] << 32;
}

INLINE void store_blocks(void *target, vf64 low, vf64 high) {
    vexchange(&low, &high, 1);
    memcpy(target, &low, sizeof low);
    memcpy((char *)target + sizeof low, &high, sizeof high);
}

/* A block is a fraction of the range. With 128 bits, no integer is favoured by more than 2^-64. */
static void integers(void *tile, const lg_distribution *distribution, int64_t first, int64_t count) {
    typedef unsigned __int128 uint128;
    const uint64_t lowest = distribution->lowest, span = distribution->highest - lowest + 1; /* 0 is 2^64 */
    for (int64_t done = 0; done < count; done += LANES_F64) {
        vu64 low, high;
        uint64_t halves[LANES_F64][2];
        draw_blocks(distribution->stream, first + done, &low, &high);
        store_blocks(halves, (vf64)low, (vf64)high);
        for (int k = 0; k < LANES_F64; k++) {
            const uint128 scaled = (uint128)halves[k][1] * span + ((uint128)halves[k][0] * span >> 64);
            ((uint64_t *)tile)[done + k] = lowest + (span ? (uint64_t)(scaled >> 64) : halves[k][1]);
        }
    }
}

static void run_tile_trials(uint64_t *words, lg_stream stream, double p, int64_t first, int64_t count) {
    for (int word = 0; word < TILE_WORDS; word++) words[word] = first / LG_WORD_TRIALS + word;
    run_trials(words, (count + LG_WORD_TRIALS - 1) / LG_WORD_TRIALS, stream, p);
}

static void bernoulli(void *tile, const lg_distribution *distribution, int64_t first, int64_t count) {
    const vf32 ones = vsplat(1.0f);
    uint64_t words[TILE_WORDS];
    run_tile_trials(words, distribution->stream, distribution->p, first, count);
    for (int64_t i = 0; i < count; i += LANES_F32)
        vstore((float *)tile + i, vkeep(vsuccesses(ones, words, i), ones));
}

#define LG_TEMPLATE "random_body.h"
#include "template.h"

#define LG_TEMPLATE "random_dropout_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

const lg_random_table LG_TABLE(lg_random) = {
    .uniform = {[LG_FLOAT32] = uniform_f32, [LG_FLOAT64] = uniform_f64},
    .normal = {[LG_FLOAT32] = normal_f32, [LG_FLOAT64] = normal_f64},
    .integers = integers,
    .bernoulli = bernoulli,
    .dropout = EACH_FLOATING(dropout),
};
