/* The attention kernels that see only the wide type. */

INLINE real *NAME(row_of)(const lg_matrix *matrix, int64_t row) {
    return (real *)matrix->data + row * matrix->row_stride;
}

/* A row that sees nothing has a maximum of -inf, which must not be subtracted from its scores of -inf. */
INLINE real NAME(shift_for)(real maximum) { return maximum == -INFINITY ? 0 : maximum; }

INLINE void NAME(keep_where)(real *scores, int64_t columns, const char *keep, int64_t stride) {
    int64_t column = 0;
    if (stride == 1) {
        for (; column + LANES <= columns; column += LANES) {
            NAME(bytes_for) bytes;
            memcpy(&bytes, keep + column, sizeof bytes);
            vmask hidden = __builtin_convertvector(bytes == 0, vmask);
            vstore(scores + column, vselect(hidden, vconst(-INFINITY), vload(scores + column)));
        }
    }
    for (; column < columns; column++) scores[column] = keep[column * stride] ? scores[column] : -INFINITY;
}

/* Adding -inf hides even an infinite score. */
INLINE void NAME(add_mask)(real *scores, int64_t columns, const real *mask, int64_t stride) {
    if (stride == 1) {
        for (int64_t column = 0; column < columns; column += LANES) {
            vreal term = vload_partial(mask + column, columns - column);
            vstore(scores + column, term + vkeep(term != -(real)INFINITY, vload(scores + column)));
        }
    } else {
        for (int64_t column = 0; column < columns; column++) {
            real term = mask[column * stride];
            scores[column] = term == -INFINITY ? term : term + scores[column];
        }
    }
}

static void NAME(hide)(const lg_matrix *scores, const lg_matrix *mask, int64_t visible, int64_t step) {
    const int64_t columns = scores->columns, first = visible < 0 ? 0 : visible / LANES * LANES;
    for (int64_t row = 0; row < scores->rows; row++, visible += step) {
        real *line = NAME(row_of)(scores, row);
        if (mask != NULL && mask->dtype == LG_BOOL)
            NAME(keep_where)(line, columns, mask->data + row * mask->row_stride, mask->column_stride);
        else if (mask != NULL)
            NAME(add_mask)(line, columns, NAME(row_of)(mask, row), mask->column_stride);
        const int64_t end = visible < columns ? visible : columns;
        for (int64_t column = first; column < columns; column += LANES) {
            vmask seen = NAME(vlane_numbers)() < (int32_t)(end - column);
            vstore(line + column, vselect(seen, vload(line + column), vconst(-INFINITY)));
        }
    }
}

static void NAME(softmax_step)(const lg_matrix *scores, char *maximum_bytes, char *total_bytes,
                               const lg_matrix *sums) {
    real *maximum = (real *)maximum_bytes, *total = (real *)total_bytes;
    const int64_t rows = scores->rows, columns = scores->columns;

    /* A pass for each phase lets the processor overlap the rows' long chains of dependent operations. */
    real shift[LG_SCORE_ROWS], decay[LG_SCORE_ROWS];
    for (int64_t row = 0; row < rows; row++) {
        const real *line = NAME(row_of)(scores, row);
        vreal highest = vsplat(maximum[row]);
        for (int64_t column = 0; column < columns; column += LANES)
            highest = vmax(vload(line + column), highest);
        real previous = maximum[row];
        maximum[row] = vreduce_max(highest);
        shift[row] = NAME(shift_for)(maximum[row]);
        decay[row] = previous - shift[row];
    }
    if (sums != NULL) {
        for (int64_t row = 0; row < rows; row += LANES)
            vstore_partial(decay + row, vexp(vload_partial(decay + row, rows - row)), rows - row);
        for (int64_t row = 0; row < rows; row++) {
            real *line = NAME(row_of)(sums, row);
            for (int64_t column = 0; column < sums->columns; column += LANES)
                vstore(line + column, decay[row] * vload(line + column));
            total[row] *= decay[row];
        }
    }
    for (int64_t row = 0; row < rows; row++) {
        real *line = NAME(row_of)(scores, row);
        vreal added = vconst(0);
        for (int64_t column = 0; column < columns; column += LANES) {
            vreal term = vexp_weight(vload(line + column) - shift[row]);
            vstore(line + column, term);
            added += term;
        }
        total[row] += vreduce_sum(added);
    }
}

static void NAME(softmax_gradient)(const lg_matrix *scores, char *gradients, const char *shifts,
                                   const char *weights, const char *deltas) {
    const int64_t columns = scores->columns;
    for (int64_t row = 0; row < scores->rows; row++) {
        const real shift = ((const real *)shifts)[row], weight = ((const real *)weights)[row];
        const real delta = ((const real *)deltas)[row];
        real *line = NAME(row_of)(scores, row), *gradient = (real *)gradients + row * scores->row_stride;
        int64_t column = 0;
        for (; column < columns; column += LANES) {
            vreal probability = weight * vexp_weight(vload(line + column) - shift);
            vstore(line + column, probability);
            vreal excess = vload(gradient + column) - delta; /* may be anything where the score is hidden */
            vstore(gradient + column, vkeep(probability != 0, probability * excess));
        }
        for (int margin = 0; margin < LG_SCORE_MARGIN; margin += LANES) {
            vstore(line + column + margin, vconst(0));
            vstore(gradient + column + margin, vconst(0));
        }
    }
}

static void NAME(drop)(const lg_matrix *scores, const lg_dropped_scores *dropped) {
    const int64_t columns = scores->columns, first = dropped->first;
    const vreal scale = vconst(dropout_scale(dropped->p));
    for (int64_t row = 0; row < scores->rows; row++) {
        const uint64_t *words = dropped->words + row * dropped->row_words;
        real *line = NAME(row_of)(scores, row);
        for (int64_t i = 0; i < columns; i += LANES)
            vstore(line + i, vload(line + i) * vkeep(~vsuccesses(scale, words, first + i), scale));
    }
}

static void NAME(start)(int64_t rows, char *maximum, char *total) {
    for (int64_t row = 0; row < rows; row++) {
        ((real *)maximum)[row] = -INFINITY;
        ((real *)total)[row] = 0;
    }
}

static void NAME(merge)(const lg_running_softmax *state, const lg_running_softmax *other) {
    real *maximum = (real *)state->maximum, *total = (real *)state->total;
    for (int64_t row = 0; row < state->sums.rows; row++) {
        const real other_maximum = ((real *)other->maximum)[row], other_total = ((real *)other->total)[row];
        if (other_total == 0) continue;
        const real highest = maximum[row] > other_maximum ? maximum[row] : other_maximum;
        const vreal decay = vexp(vsplat(maximum[row] - highest));
        const vreal other_decay = vexp(vsplat(other_maximum - highest));
        real *line = NAME(row_of)(&state->sums, row);
        const real *other_line = NAME(row_of)(&other->sums, row);
        for (int64_t column = 0; column < state->sums.columns; column += LANES) {
            vreal kept = total[row] == 0 ? vconst(0) : decay * vload(line + column);
            vstore(line + column, kept + other_decay * vload(other_line + column));
        }
        maximum[row] = highest;
        total[row] = decay[0] * total[row] + other_decay[0] * other_total;
    }
}

static int NAME(weights_from_lse)(int64_t rows, char *shifts, char *weights, const char *lse) {
    int exact = 1;
    for (int64_t row = 0; row < rows; row++) {
        real shift = NAME(shift_for)(((const real *)lse)[row]);
        ((real *)shifts)[row] = shift;
        ((real *)weights)[row] = 1;
        exact &= (shift <= LARGEST_EXACT_LSE) & (shift >= -LARGEST_EXACT_LSE);
    }
    return exact;
}

static void NAME(weights_from_totals)(int64_t rows, char *shifts, char *weights, const char *maximum,
                                      const char *totals) {
    for (int64_t row = 0; row < rows; row++) {
        real total = ((const real *)totals)[row];
        ((real *)shifts)[row] = NAME(shift_for)(((const real *)maximum)[row]);
        ((real *)weights)[row] = total == 0 ? 0 : 1 / total;
    }
}
