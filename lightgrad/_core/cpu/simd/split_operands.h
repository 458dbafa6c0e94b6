/* Splitting operands into tiles of bfloat16 terms.
 *
 * A tile has 16 rows of 16 pairs. A pair holds the terms at depths k and k + 16 of a square: any pairing will
 * do, if both operands share it. In a's tiles k runs along the rows, and in b's down the columns. */

/* Each lane's least magnitude other than zero, and its greatest, as bits with the sign shifted out. `least`
 * is one too low, so that zeros wrap around. A split strip or panel starts with its extremes. */
typedef struct {
    __m512i least, greatest;
    __m512i bits; /* that are set in any float */
} extremes;

typedef struct {
    const float *data;
    int64_t stride;
} wide_square;

/* Up to a square of elements as a whole row-major one of floats: where it lies, or else in `buffer`. */
static wide_square widened(const lg_matrix *part, float *buffer) {
    const bool whole = part->rows == SQUARE && part->columns == SQUARE;
    if (whole && part->dtype == LG_FLOAT32 && part->column_stride == 1)
        return (wide_square){(const float *)part->data, part->row_stride};
    if (!whole) memset(buffer, 0, SQUARE * SQUARE * sizeof(float));
    LG_TABLE(lg_blocks).of[part->dtype]->pack((char *)buffer, SQUARE, part);
    return (wide_square){buffer, SQUARE};
}

INLINE void note_floats(extremes *seen, vf32 v) {
    const vu32 size = (vu32)v + (vu32)v;
    seen->least = _mm512_min_epu32(seen->least, (__m512i)(size - 1));
    seen->greatest = _mm512_max_epu32(seen->greatest, (__m512i)size);
    seen->bits |= (__m512i)v;
}

/* How many of a panel's terms can be other than zero. Weights that were stored as bfloat16 have one. */
INLINE int terms_in_use(const char *split, int terms) {
    return _mm512_test_epi32_mask(((const extremes *)split)->bits, _mm512_set1_epi32(0xffff)) ? terms : 1;
}

/* Takes the nearest bfloat16 off `rest`, which is exact. */
INLINE vu32 take_term(vf32 *rest) {
    const vu32 term = ((vu32)*rest + 0x8000) & 0xffff0000;
    *rest -= (vf32)term;
    return term;
}

INLINE void split_floats(char *target, wide_square square, bool is_left, int terms, extremes *seen) {
    const int64_t down = HALF * square.stride;
    const int64_t to_half = is_left ? down : HALF, to_partner = is_left ? HALF : down;
    for (int row = 0; row < HALF; row++) {
        UNROLLED for (int half = 0; half < 2; half++) {
            const float *from = square.data + row * square.stride + half * to_half;
            vf32 first = vload(from), second = vload(from + to_partner);
            note_floats(seen, first);
            note_floats(seen, second);
            vu32 *to = (vu32 *)(target + half * TILE_BYTES) + row;
            for (int term = 1; term < terms; term++, to += TERM_BYTES / VECTOR_BYTES)
                *to = take_term(&first) >> 16 | take_term(&second);
            *to = (vu32)first >> 16 | ((vu32)second & 0xffff0000);
        }
    }
}

INLINE __m512i two_runs(const bfloat16 *low, const bfloat16 *high) {
    const __m512i both = _mm512_castsi256_si512(_mm256_loadu_si256((const void *)low));
    return _mm512_inserti64x4(both, _mm256_loadu_si256((const void *)high), 1);
}

/* A whole square of bfloat16 needs only rearranging. Its runs of memory, `stride` apart, go along the depth
 * or across it. */
INLINE void pair_up(char *target, const bfloat16 *source, int64_t stride, bool along_depth, bool transpose,
                    extremes *seen) {
    const __m512i partners = (__m512i)((vu32)vlane_numbers((vf32){0}) * 0x10001 + (HALF << 16));
    __m512i least = _mm512_set1_epi32(-1), greatest = _mm512_setzero_si512();
    for (int half = 0; half < 2; half++) {
        vf32 tile[HALF];
        const bfloat16 *from = source + half * HALF * (along_depth ? stride : 1);
        UNROLLED for (int row = 0; row < HALF; row++, from += stride) {
            __m512i line = along_depth ? _mm512_loadu_si512(from) : two_runs(from, from + HALF * stride);
            const __m512i sizes = _mm512_add_epi16(line, line);
            least = _mm512_min_epu16(least, _mm512_add_epi16(sizes, _mm512_set1_epi16(-1)));
            greatest = _mm512_max_epu16(greatest, sizes);
            tile[row] = (vf32)_mm512_permutexvar_epi16(partners, line);
        }
        if (transpose) vtranspose(tile);
        UNROLLED for (int row = 0; row < HALF; row++) ((vf32 *)(target + half * TILE_BYTES))[row] = tile[row];
    }
    least = _mm512_min_epu16(least, _mm512_rol_epi32(least, 16));
    greatest = _mm512_max_epu16(greatest, _mm512_rol_epi32(greatest, 16));
    seen->least = _mm512_min_epu32(seen->least, least);
    seen->greatest = _mm512_max_epu32(seen->greatest, greatest);
}

/* Splits the square at depth `k` of a strip or a panel, after those before it. */
static void split_square(char *split, const lg_matrix *part, int64_t k, bool is_left, float *buffer) {
    const int terms = lg_terms_of(part->dtype);
    char *target = split + lg_split_bytes(part->dtype, k);
    extremes seen = {_mm512_set1_epi32(-1), _mm512_setzero_si512(), _mm512_setzero_si512()};
    if (k > 0) seen = *(extremes *)split;
    const bool whole = part->rows == SQUARE && part->columns == SQUARE, by_rows = part->column_stride == 1;
    if (terms == 1 && whole && (by_rows || part->row_stride == 1)) {
        const bfloat16 *source = (const bfloat16 *)part->data;
        if (by_rows && is_left)
            pair_up(target, source, part->row_stride, true, false, &seen);
        else if (by_rows)
            pair_up(target, source, part->row_stride, false, false, &seen);
        else if (is_left)
            pair_up(target, source, part->column_stride, false, true, &seen);
        else
            pair_up(target, source, part->column_stride, true, true, &seen);
    } else if (terms == 3) {
        split_floats(target, widened(part, buffer), is_left, 3, &seen);
    } else {
        split_floats(target, widened(part, buffer), is_left, terms, &seen);
    }
    *(extremes *)split = seen;
}

/* Takes the squares in the order in which they lie in memory. */
static void split_right(char *panels, const lg_matrix *b) {
    _Alignas(VECTOR_BYTES) float buffer[SQUARE * SQUARE];
    const int64_t down = squares_in(b->rows), across = squares_in(b->columns);
    const bool by_rows = b->column_stride == 1;
    for (int64_t outer = 0; outer < (by_rows ? down : across); outer++) {
        for (int64_t inner = 0; inner < (by_rows ? across : down); inner++) {
            const int64_t k = (by_rows ? outer : inner) * SQUARE, panel = by_rows ? inner : outer;
            const lg_matrix part = part_of(b, k, SQUARE, panel * SQUARE, SQUARE);
            split_square(panels + panel * lg_split_bytes(b->dtype, b->rows), &part, k, false, buffer);
        }
    }
}
