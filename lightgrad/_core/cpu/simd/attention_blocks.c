#include "attention_blocks.h"

#include "random_bits.h"
#include "rows.h"

/* Above this, the rounding of maximum + log(total) would show in the probabilities. A row whose keys are
 * all masked by adding a huge negative number is the usual case. */
enum { LARGEST_EXACT_LSE = 128 };

typedef uint8_t bytes_for_f32 __attribute__((vector_size(LANES_F32)));
typedef uint8_t bytes_for_f64 __attribute__((vector_size(LANES_F64)));

INLINE int64_t words_for(int64_t trials) { return (trials + LG_WORD_TRIALS - 1) / LG_WORD_TRIALS; }

static void choose_dropped(lg_dropped_scores *dropped, const lg_matrix *scores, lg_stream stream, double p,
                           int64_t row, int64_t key, int64_t keys) {
    const int64_t first = key % LG_WORD_TRIALS, row_words = words_for(first + scores->columns);
    int64_t count = 0;
    for (int64_t end = row + scores->rows; row < end; row++)
        for (int64_t word = 0; word < row_words; word++)
            dropped->words[count++] = row * words_for(keys) + key / LG_WORD_TRIALS + word;
    memset(dropped->words + count, 0, VECTOR_BYTES);
    dropped->p = p, dropped->row_words = row_words, dropped->first = first;
    run_trials(dropped->words, count, stream, p);
}

#define LG_TEMPLATE "attention_scores_body.h"
#include "template.h"

#define WIDE(name) BY_SCALAR(name, (real)0)

#define LG_TEMPLATE "attention_outputs_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

const lg_attention_table LG_TABLE(lg_attention) = {
    .of = EACH_FLOATING(&kernels),
    .choose_dropped = choose_dropped,
};
