/* A square of c at a time. On AMX, tiles 0 to 3 hold its sums, 4 and 5 a term of a, and 6 and 7 one of b. */

/* What is done a little at a time between the tiles' instructions, where it costs next to nothing. */
typedef struct {
    lg_matrix c; /* the rows of the square before that are yet to be updated */
    const float *sums;
    lg_update update;
    lg_runs square, strip, upcoming; /* to be prefetched: this square of c, a's next strip, and then b */
} chores;

INLINE lg_runs runs_of(lg_matrix m) {
    const int64_t size = size_of(&m);
    if (m.column_stride == 1) return (lg_runs){m.data, m.rows, m.columns * size, m.row_stride * size, 0};
    const bool has_runs = m.row_stride == 1 && m.rows > 0;
    return (lg_runs){m.data, has_runs ? m.columns : 0, m.rows * size, m.column_stride * size, 0};
}

INLINE lg_update update_from(lg_update update, const lg_matrix *c, int64_t row, int64_t column) {
    if (update.bias != NULL)
        update.bias += (row * update.bias_row_stride + column * update.bias_column_stride) * size_of(c);
    return update;
}

/* The usual update of bfloat16, by the processor's own rounding. Declines if that would flush a denormal. */
INLINE bool round_rows(const lg_matrix *c, const float *sums, const lg_update *update) {
    enum { DENORMAL = 0x20 };
    const bfloat16 *bias = (const bfloat16 *)update->bias;
    if (c->dtype != LG_BFLOAT16 || c->columns != SQUARE || c->column_stride != 1) return false;
    if (update->alpha != 1 || update->beta != 0 || update->bias_row_stride != 0) return false;
    const vf32 zero = -(vf32){0}; /* negative, so that adding it keeps every sign */
    const vf32 low_bias = bias ? vload(bias) : zero, high_bias = bias ? vload(bias + HALF) : zero;
    bfloat16 *to = (bfloat16 *)c->data;
    for (const float *end = sums + c->rows * SQUARE; sums < end; sums += SQUARE, to += c->row_stride) {
        const vf32 low = vload(sums) + low_bias, high = vload(sums + HALF) + high_bias;
        const __mmask16 is_denormal = _mm512_fpclass_ps_mask(low, DENORMAL);
        if (!_mm512_kortestz(is_denormal, _mm512_fpclass_ps_mask(high, DENORMAL))) return false;
        __m512i rounded;
        __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(rounded) : "v"(low), "v"(high));
        _mm512_storeu_si512(to, rounded);
    }
    return true;
}

static void update_rows(chores *todo, int64_t rows) {
    if (todo->c.rows == 0) return;
    const lg_matrix c = part_of(&todo->c, 0, rows, 0, SQUARE);
    if (!round_rows(&c, todo->sums, &todo->update))
        LG_TABLE(lg_blocks).of[c.dtype]->update(&c, (const char *)todo->sums, SQUARE, &todo->update);
    todo->c = part_of(&todo->c, c.rows, SQUARE, 0, SQUARE);
    todo->sums += c.rows * SQUARE;
    todo->update = update_from(todo->update, &c, c.rows, 0);
}

INLINE void prefetch_lines(lg_runs *list, int64_t lines) {
    lg_runs at = *list;
    for (; lines > 0 && at.runs > 0; lines -= 2) {
        __builtin_prefetch(at.run + at.offset, 0, 2);
        __builtin_prefetch(at.run + at.offset + LG_CACHE_LINE, 0, 2);
        at.offset += 2 * LG_CACHE_LINE;
        if (at.offset >= at.run_size) at.run += at.stride, at.offset = 0, at.runs--;
    }
    *list = at;
}

#define ADD(sums, a, b) LG_TILE_MULTIPLY("tdpbf16ps", sums, a, b)
#define LOAD_A(tile, term) LG_TILE_LOAD(tile, a + term * TERM_BYTES + tile % 2 * TILE_BYTES, VECTOR_BYTES)
#define LOAD_B(tile, term) LG_TILE_STREAM(tile, b + term * TERM_BYTES + tile % 2 * TILE_BYTES, VECTOR_BYTES)

/* Each adds the product of two terms, and loads those that the tiles do not hold yet. */
INLINE void add_with_both(const char *a, int a_term, const char *b, int b_term) {
    LOAD_A(4, a_term); LOAD_B(6, b_term); ADD(0, 4, 6);
    LOAD_B(7, b_term); ADD(1, 4, 7);
    LOAD_A(5, a_term); ADD(2, 5, 6); ADD(3, 5, 7);
}

INLINE void add_with_left(const char *a, int term) {
    LOAD_A(4, term); ADD(0, 4, 6); ADD(1, 4, 7);
    LOAD_A(5, term); ADD(2, 5, 6); ADD(3, 5, 7);
}

INLINE void add_with_right(const char *b, int term) {
    LOAD_B(6, term); ADD(0, 4, 6); ADD(2, 5, 6);
    LOAD_B(7, term); ADD(1, 4, 7); ADD(3, 5, 7);
}

/* Term i is at most 2^-8i of its element. Products of terms i and j with i + j > 2 are left out: they are
 * zero if float32 holds the whole product, and otherwise about what rounding it would lose. The leading
 * product comes last, since a float32 may not hold the first term plus the third. */
INLINE void add_squares(const char *a, int a_terms, const char *b, int b_terms) {
    add_with_both(a, a_terms - 1, b, a_terms == 1 ? b_terms - 1 : 0);
    if (a_terms == 1) {
        for (int term = b_terms - 2; term >= 0; term--) add_with_right(b, term);
        return;
    }
    if (a_terms == 3) add_with_left(a, 1);
    if (b_terms > 1) add_with_right(b, 1);
    add_with_left(a, 0);
    if (b_terms == 3) add_with_right(b, 2);
    if (b_terms > 1) add_with_right(b, 0);
}

INLINE void sum_on_tiles(float *sums, const char *a, int a_terms, const char *b, int b_terms, int64_t squares,
                         chores *todo) {
    const int64_t stretch = a_terms + b_terms == 2 ? BFLOAT16_STRETCH : 1;
    const int turns = (squares + stretch - 1) / stretch, rows = (SQUARE + turns - 1) / turns;
    const int b_used = terms_in_use(b, b_terms);
    a += sizeof(extremes), b += sizeof(extremes);
    LG_TILE_ZERO(0); LG_TILE_ZERO(1); LG_TILE_ZERO(2); LG_TILE_ZERO(3);
    while (squares > 0) {
        for (int64_t step = 0; step < stretch && squares > 0; step++, squares--) {
            add_squares(a, a_terms, b, b_used);
            a += a_terms * TERM_BYTES, b += b_terms * TERM_BYTES;
        }
        update_rows(todo, rows);
        prefetch_lines(&todo->square, 2 * rows);
        prefetch_lines(todo->strip.runs > 0 ? &todo->strip : &todo->upcoming, UPCOMING_LINES);
    }
    LG_TILE_STORE(0, sums, SQUARE * sizeof(float));
    LG_TILE_STORE(1, sums + HALF, SQUARE * sizeof(float));
    LG_TILE_STORE(2, sums + HALF * SQUARE, SQUARE * sizeof(float));
    LG_TILE_STORE(3, sums + HALF * SQUARE + HALF, SQUARE * sizeof(float));
}

/* Nothing runs beside the dot products for free, so the square before is finished first. */
INLINE void sum_by_dots(float *sums, const char *a, const char *b, int64_t rows, int64_t squares,
                        chores *todo) {
    const vf32 *left = (const vf32 *)(a + sizeof(extremes)), *right = (const vf32 *)(b + sizeof(extremes));
    update_rows(todo, SQUARE);
    for (int64_t row = 0; row < rows; row += DOTTED_ROWS) {
        prefetch_lines(&todo->square, 2 * DOTTED_ROWS);
        prefetch_lines(todo->strip.runs > 0 ? &todo->strip : &todo->upcoming, 2 * squares);
        add_pair_dots(sums + row * SQUARE, SQUARE, true, left + row, SQUARE, right, squares);
    }
}

static void multiply(const lg_matrix *c, const lg_matrix *a, const lg_matrix *b, const char *panels,
                     const lg_update *update, char *room, lg_runs *upcoming, lg_bfloat16_unit unit) {
    const int64_t depth = a->columns, squares = squares_in(depth);
    const int a_terms = lg_terms_of(a->dtype), b_terms = lg_terms_of(b->dtype);
    float *sums = (float *)room, *buffers = sums + SQUARE * SQUARE;
    char *split = (char *)(buffers + 2 * SQUARE * SQUARE);
    chores todo = {0};
    if (upcoming != NULL) todo.upcoming = *upcoming;
    if (unit == LG_AMX) lg_tiles_begin();
    for (int64_t row = 0; row < c->rows; row += SQUARE) {
        const lg_matrix strip = part_of(a, row, SQUARE, 0, depth);
        for (int64_t k = 0; k < depth; k += SQUARE) {
            const lg_matrix part = part_of(&strip, 0, SQUARE, k, SQUARE);
            split_square(split, &part, k, true, buffers);
        }
        const exponents left = exponents_of(split);
        todo.strip = runs_of(part_of(a, row + strip.rows, SQUARE, 0, depth));
        for (int64_t column = 0; column < c->columns; column += SQUARE) {
            const char *panel = panels + column / SQUARE * lg_split_bytes(b->dtype, depth);
            const lg_matrix square = part_of(c, row, SQUARE, column, SQUARE);
            const exponents right = exponents_of(panel);
            const bool is_huge = may_overflow(left, right);
            todo.square = runs_of(square);
            if (is_huge)
                update_rows(&todo, SQUARE);
            else if (unit != LG_AMX)
                sum_by_dots(sums, split, panel, square.rows, squares, &todo);
            else if (a_terms + b_terms == 2)
                sum_on_tiles(sums, split, 1, panel, 1, squares, &todo);
            else
                sum_on_tiles(sums, split, a_terms, panel, b_terms, squares, &todo);
            if (is_huge || may_have_underflowed(left, right, sums, &square)) {
                const lg_matrix columns = part_of(b, 0, depth, column, SQUARE);
                sum_on_vectors(sums, &strip, &columns, buffers);
            }
            todo.c = square, todo.sums = sums, todo.update = update_from(*update, c, row, column);
        }
    }
    update_rows(&todo, SQUARE);
    if (unit == LG_AMX) lg_tiles_end();
    if (upcoming != NULL) *upcoming = todo.upcoming;
}
