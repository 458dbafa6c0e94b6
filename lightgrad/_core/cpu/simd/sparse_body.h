/* Products that skip the zeros of the left operand, for one wide type. A ReLU or dropout makes many, forward
 * and backward. The other terms are added in `tile`'s order, so the sums are the same. */

#define SPARSE_COLUMNS (SPARSE_VECTORS * LANES)
#define EACH_VECTOR UNROLLED for (int v = 0; v < SPARSE_VECTORS; v++)

INLINE lg_matrix NAME(part_of)(const lg_matrix *m, int64_t row, int64_t rows, int64_t column,
                               int64_t columns) {
    char *data = (char *)((real *)m->data + row * m->row_stride + column * m->column_stride);
    return (lg_matrix){data, m->dtype, smaller(rows, m->rows - row), smaller(columns, m->columns - column),
                       m->row_stride, m->column_stride};
}

/* Judges by vectors from all over `a`. A wrong guess only costs time. */
INLINE bool NAME(repays_skipping)(const lg_matrix *a, int64_t columns, double fetching) {
    enum { SAMPLES = 32 };
    const lg_matrix m = a->column_stride == 1 ? *a : transposed(*a);
    vmask zeros = {0};
    for (uint64_t sample = 0; sample < SAMPLES; sample++) {
        const int64_t row = (sample * 13 + 16) % SAMPLES * m.rows / SAMPLES;
        const int64_t column = (sample * 23 + 12) % SAMPLES * (m.columns - LANES) / SAMPLES;
        zeros -= vload((const real *)m.data + row * m.row_stride + column) == 0;
        if (sample == 2 && !vany(zeros != 0)) return false;
    }
    const real kept = 1 - vreduce_sum(__builtin_convertvector(zeros, vreal)) / (SAMPLES * LANES);
    /* The time over that of `strip`, as fitted. In long work, that would also get help from idle threads. */
    const bool is_long = (double)a->rows * a->columns * columns >= 1 << 25;
    return (is_long ? 2.1 : 1.7) * kept + 2.0 / a->columns + 1.0 / a->rows + fetching < 1;
}

/* For each row of a stretch, a word with a bit for each element that is not zero. */
INLINE void NAME(find_terms_along)(uint64_t *terms, const lg_matrix *a) {
    for (int64_t row = 0; row < a->rows; row++) {
        const real *x = (const real *)a->data + row * a->row_stride;
        int64_t k = (a->columns - 1) & -LANES;
        uint64_t bits = vlane_bits(vload_partial(x + k, a->columns - k) != 0);
        for (k -= LANES; k >= 0; k -= LANES) bits = bits << LANES | vlane_bits(vload(x + k) != 0);
        terms[row] = bits;
    }
}

/* The same for a column-major stretch. Each lane gathers a row's bits. */
INLINE void NAME(find_terms_across)(uint64_t *terms, const lg_matrix *a) {
    for (int64_t row = 0; row < a->rows; row += LANES) {
        const real *x = (const real *)a->data + row;
        uint64_t found[LANES] = {0};
        for (int64_t first = 0; first < a->columns; first += REAL_BITS) {
            vbits bits = {0};
            for (int64_t k = smaller(first + REAL_BITS, a->columns) - 1; k >= first; k--)
                bits = (bits << 1) - (vbits)(vload_partial(x + k * a->column_stride, a->rows - row) != 0);
            for (int lane = 0; lane < LANES; lane++) found[lane] |= (uint64_t)bits[lane] << first;
        }
        memcpy(terms + row, found, sizeof found);
    }
}

/* Zero times an infinity or a NaN is NaN, and may not be skipped. A sum that overflows only costs time. */
INLINE bool NAME(is_finite)(const real *panel, int64_t depth) {
    vreal sums[SPARSE_VECTORS], total = vconst(0);
    EACH_VECTOR sums[v] = vconst(0);
    for (; depth > 0; depth--, panel += SPARSE_COLUMNS) EACH_VECTOR sums[v] += vload(panel + v * LANES);
    EACH_VECTOR total += sums[v];
    return !vany(total - total != 0);
}

/* Updates c with `before` + a @ panel, for one stretch of the depth. `before` may be NULL, or c's data. */
NOINLINE void NAME(add_terms)(const lg_matrix *c, const lg_update *update, const real *before,
                              const lg_matrix *a, const uint64_t *terms, const real *panel) {
    const int64_t rows = a->rows, a_row_stride = a->row_stride, a_depth_stride = a->column_stride;
    const uint64_t all = UINT64_MAX >> (64 - a->columns);
    const uint64_t unskipped = NAME(is_finite)(panel, a->columns) ? 0 : all;
    const real beta = update->beta, *bias = (const real *)update->bias, *line = (const real *)a->data;
    const bool keeps_c = beta != 0;
    real *target = (real *)c->data;
    for (int64_t row = 0; row < rows; row++, line += a_row_stride, target += c->row_stride) {
        vreal sums[SPARSE_VECTORS];
        for (uint64_t chosen = terms[row] | unskipped;; chosen = all) {
            EACH_VECTOR sums[v] = vconst(0);
            if (before != NULL) EACH_VECTOR sums[v] = vload(before + row * SPARSE_COLUMNS + v * LANES);
            for (uint64_t left = chosen; left != 0; left &= left - 1) {
                const uint64_t k = (unsigned)__builtin_ctzll(left);
                const real *b = panel + k * SPARSE_COLUMNS, factor = line[k * a_depth_stride];
                __asm__("" : "+r"(b)); /* with an indexed address, Intel splits each multiply-add in two */
                EACH_VECTOR sums[v] += factor * vload(b + v * LANES);
            }
            vmask underflowed = {0}; /* to -0, which a skipped term might have turned into +0 */
            EACH_VECTOR underflowed |= (vmask)sums[v] == (vmask)vconst(-0.0);
            if (LIKELY(!vany(underflowed)) || chosen == all) break;
        }
        if (keeps_c) EACH_VECTOR sums[v] += beta * vload(target + v * LANES);
        if (bias != NULL) EACH_VECTOR sums[v] += vload(bias + v * LANES);
        EACH_VECTOR vstore(target + v * LANES, sums[v]);
    }
}

typedef struct {
    real panel[SPARSE_DEPTH * SPARSE_COLUMNS], sums[SPARSE_ROWS * SPARSE_COLUMNS];
    struct {
        lg_matrix a;
        uint64_t terms[SPARSE_ROWS];
        _Alignas(LG_CACHE_LINE) real copy[SPARSE_DEPTH * SPARSE_PADDED_ROWS];
    } stretches[LG_SPARSE_MOST_DEPTH / SPARSE_DEPTH];
} NAME(SparseRoom);
_Static_assert(sizeof(NAME(SparseRoom)) <= LG_SPARSE_ROOM_BYTES, "the room is too small");

INLINE void NAME(prepare_stretches)(NAME(SparseRoom) * room, const lg_matrix *a, int64_t row) {
    __typeof__(room->stretches[0]) *stretch = room->stretches;
    for (int64_t k = 0; k < a->columns; k += SPARSE_DEPTH, stretch++) {
        stretch->a = NAME(part_of)(a, row, SPARSE_ROWS, k, SPARSE_DEPTH);
        if (a->column_stride == 1) {
            NAME(find_terms_along)(stretch->terms, &stretch->a);
            continue;
        }
        if (labs(a->column_stride) > SPARSE_FAR_BYTES / (int64_t)sizeof(real)) {
            const lg_matrix columns = transposed(stretch->a);
            NAME(pack)((char *)stretch->copy, SPARSE_PADDED_ROWS, &columns);
            stretch->a.data = (char *)stretch->copy, stretch->a.column_stride = SPARSE_PADDED_ROWS;
        }
        NAME(find_terms_across)(stretch->terms, &stretch->a);
    }
}

static int64_t NAME(sparse)(const lg_matrix *c, const lg_matrix *a, const lg_matrix *b,
                            const lg_update *update, double fetching, char *scratch) {
    const int64_t columns = c->columns & -SPARSE_COLUMNS, depth = a->columns;
    if (columns == 0 || smaller(a->rows, depth) < SPARSE_SHORTEST) return 0;
    if (a->rows * depth < SPARSE_FEWEST || !NAME(repays_skipping)(a, columns, fetching)) return 0;
    NAME(SparseRoom) *room = (NAME(SparseRoom) *)scratch;
    const lg_matrix sums = {(char *)room->sums, .row_stride = SPARSE_COLUMNS};
    const lg_update plain = {1, 0};
    const bool is_packed =
        b->column_stride == 1 && b->row_stride == SPARSE_COLUMNS && (uintptr_t)b->data % VECTOR_BYTES == 0;
    for (int64_t row = 0; row < a->rows; row += SPARSE_ROWS) {
        NAME(prepare_stretches)(room, a, row);
        for (int64_t column = 0; column < columns; column += SPARSE_COLUMNS) {
            const lg_matrix target = NAME(part_of)(c, row, SPARSE_ROWS, column, SPARSE_COLUMNS);
            lg_update last = *update;
            if (last.bias != NULL) last.bias += column * sizeof(real);
            for (int64_t k = 0, i = 0; k < depth; k += SPARSE_DEPTH, i++) {
                const lg_matrix right = NAME(part_of)(b, k, SPARSE_DEPTH, column, SPARSE_COLUMNS);
                const bool is_last = k + SPARSE_DEPTH >= depth;
                if (!is_packed) NAME(pack)((char *)room->panel, SPARSE_COLUMNS, &right);
                NAME(add_terms)(is_last ? &target : &sums, is_last ? &last : &plain,
                                k > 0 ? room->sums : NULL, &room->stretches[i].a, room->stretches[i].terms,
                                is_packed ? (const real *)right.data : room->panel);
            }
        }
    }
    return columns;
}

#undef SPARSE_COLUMNS
#undef EACH_VECTOR
