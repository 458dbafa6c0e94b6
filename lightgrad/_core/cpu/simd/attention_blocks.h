/* The steps of attention between its matrix products. Each works on a few rows of scores: wide, with
 * consecutive columns, and with room in each row for a whole number of vectors. */
#ifndef LG_ATTENTION_BLOCKS_H
#define LG_ATTENTION_BLOCKS_H

#include "cpu/simd/blocks.h"
#include "cpu/simd/random.h"

enum {
    LG_SCORE_ROWS = 12, /* at most, in one call */
    LG_SCORE_COLUMNS = 256,
    LG_SCORE_MARGIN = 16 /* zeros that follow the last vector of a row of gradients */
};

/* What some rows have gathered from the keys so far. All is wide, and `sums` has room for whole vectors. */
typedef struct {
    char *maximum;  /* of each row's scores */
    char *total;    /* of exp(score - maximum) */
    lg_matrix sums; /* of exp(score - maximum) * value; not to be read where `total` is 0 */
} lg_running_softmax;

/* The trials of dropout for some rows of scores. */
typedef struct {
    double p;
    int64_t row_words, first; /* a row's first trial is at this bit of its first word */
    uint64_t words[LG_SCORE_ROWS * (LG_SCORE_COLUMNS / LG_WORD_TRIALS + 1) + 8]; /* and room for a vector */
} lg_dropped_scores;

/* Statistics are wide, with one element for each row. */
typedef struct {
    /* Sets to -inf the scores that `mask` (NULL, bool or additive) hides, and in row i those from column
     * `visible + i * step` to the end of the last vector. */
    void (*hide)(const lg_matrix *scores, const lg_matrix *mask, int64_t visible, int64_t step);

    /* One step of the online softmax. Raises `maximum` to cover these scores, replaces them by
     * exp(score - maximum), adds that to `total`, and rescales `sums` (NULL at first) to the new maximum. */
    void (*softmax_step)(const lg_matrix *scores, char *maximum, char *total, const lg_matrix *sums);

    /* Turns scores into probabilities, weight * exp(score - shift), and the gradients of the probabilities
     * into those of the scores. */
    void (*softmax_gradient)(const lg_matrix *scores, char *gradients, const char *shift, const char *weight,
                             const char *delta);

    /* Multiplies each score by 0 or by 1 / (1 - p). */
    void (*drop)(const lg_matrix *scores, const lg_dropped_scores *dropped);

    /* The rest take any number of rows, and `out` has the table's element type. */

    /* Sets the statistics to those of a row that has seen no score. */
    void (*start)(int64_t rows, char *maximum, char *total);

    /* Adds to `state` what the same rows have gathered from other keys. */
    void (*merge)(const lg_running_softmax *state, const lg_running_softmax *other);

    /* out = sums / total and lse = maximum + log(total). */
    void (*finish)(const lg_matrix *out, char *lse, const lg_running_softmax *state);

    /* Sets `shift` to lse and `weight` to 1. Returns 0 if some lse is too large to have kept log(total). */
    int (*weights_from_lse)(int64_t rows, char *shift, char *weight, const char *lse);
    void (*weights_from_totals)(int64_t rows, char *shift, char *weight, const char *maximum,
                                const char *total);

    /* delta = the inner product of each row of `out` with that of `grad_out`. */
    void (*row_products)(char *delta, const lg_matrix *out, const lg_matrix *grad_out);
} lg_attention_kernels;

typedef struct {
    const lg_attention_kernels *of[LG_DTYPE_COUNT]; /* floating types only */

    /* The trials for `scores`, which start at (row, key) of all the weights. `key` is in whole vectors. */
    void (*choose_dropped)(lg_dropped_scores *dropped, const lg_matrix *scores, lg_stream stream, double p,
                           int64_t row, int64_t key, int64_t keys);
} lg_attention_table;

LG_DECLARE_TABLES(lg_attention_table, lg_attention)

#endif
