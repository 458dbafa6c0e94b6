/* Random bits from Philox4x32-10 (Salmon et al., 2011), which computes any block of 128 from its number.
 * cuda/kernels/random.cu gives the same bits. */
#ifndef LG_RANDOM_BITS_H
#define LG_RANDOM_BITS_H

#include "random.h"
#include "vector.h"

/* A block for each lane. Its words are in the low halves of the lanes; the high halves hold anything. */
typedef struct {
    vu64 words[4];
} Blocks;

INLINE vu64 low_halves_times(vu64 v, uint32_t factor) {
#ifdef X86
    typedef long long lanes __attribute__((vector_size(VECTOR_BYTES)));
    return (vu64)X86(mul_epu32)((lanes)v, (lanes)(factor + (vu64){0}));
#else
    return (v & UINT32_MAX) * factor;
#endif
}

INLINE Blocks philox(lg_stream stream, vu64 numbers) {
    vu64 a = numbers, b = numbers >> 32, c = stream.counter + (vu64){0}, d = c >> 32;
    vu32 low_key = (uint32_t)stream.key + (vu32){0}, high_key = (uint32_t)(stream.key >> 32) + (vu32){0};
    UNROLLED for (int round = 0; round < 10; round++) {
        vu64 first = low_halves_times(a, 0xD2511F53), second = low_halves_times(c, 0xCD9E8D57);
        a = (second >> 32) ^ b ^ (vu64)low_key, b = second;
        c = (first >> 32) ^ d ^ (vu64)high_key, d = first;
        low_key += 0x9E3779B9, high_key += 0xBB67AE85;
    }
    return (Blocks){{a, b, c, d}};
}

/* Replaces the numbers of words by their 32 trials: a bit is set with the chance `p`. There must be room for
 * whole vectors.
 *
 * Trial k of word w succeeds if a random fraction is below p. The fraction's digits are bit k of each word of
 * the blocks 32 w, 32 w + 1, ... So a whole vector of trials is compared a digit at a time, and since each
 * digit settles half of them, a trial costs about 12 random bits although all of p's 64 count. */
INLINE void run_trials(uint64_t *words, int64_t count, lg_stream stream, double p) {
    enum { BLOCKS_AT_ONCE = 3 };
    const uint64_t bound = p < 1 ? (uint64_t)(p * 0x1p64) : UINT64_MAX;
    for (int64_t done = 0; done < count; done += LANES_F64) {
        vu64 numbers = vload_upto(words + done, VECTOR_BYTES) * 32, below = {0}, level = UINT32_MAX + below;
        for (uint64_t digits = bound; digits != 0 && vany((vu32)level != 0);) {
            UNROLLED for (int block = 0; block < BLOCKS_AT_ONCE; block++, numbers += 1) {
                const Blocks random = philox(stream, numbers);
                UNROLLED for (int word = 0; word < 4; word++, digits <<= 1) {
                    const uint64_t digit = -(digits >> 63);
                    below |= level & ~random.words[word] & digit;
                    level &= ~(random.words[word] ^ digit);
                }
            }
        }
        vstore_upto(words + done, below, VECTOR_BYTES);
    }
}

INLINE double dropout_scale(double p) { return p < 1 ? 1 / (1 - p) : 0; }

/* The mask, for vectors `like` this, of the trials from `first` on. They must lie in one word. */
#define vsuccesses(like, words, first) BY_VECTOR(vsuccesses, like)(trials_from(words, first))

INLINE uint32_t trials_from(const uint64_t *words, uint64_t first) {
    return (uint32_t)words[first / LG_WORD_TRIALS] >> first % LG_WORD_TRIALS;
}

INLINE vi32 vsuccesses_f32(uint32_t bits) { return ((1 << vlane_numbers_f32()) & (int32_t)bits) != 0; }
INLINE vi64 vsuccesses_f64(uint32_t bits) { return ((1 << vlane_numbers_f64()) & (int64_t)bits) != 0; }

#endif
