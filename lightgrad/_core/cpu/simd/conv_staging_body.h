/* Transposing between the channels of a tensor of one element type and staged pixels. */

/* Only the wide types get unrolled code. */
#define IS_USUAL (sizeof(element) == sizeof(real) && lanes == LANES)

/* Stores miss the first-level cache, and wait in line for it, unless their lines are asked for ahead. */
INLINE void NAME(stage_square)(real *staged, int64_t pitch, const int64_t *rows, const element *from,
                               int64_t stride, int64_t count) {
    vreal square[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++, from += stride) {
        OPAQUE(from);
        square[lane] = vload_partial(from, count);
    }
    vtranspose(square);
    UNROLLED for (int i = 0; i < LANES; i++) {
        if (i == count) return;
        vstore(staged + rows[i] * pitch, square[i]);
        __builtin_prefetch(staged + rows[i] * pitch + LANES * pitch, 1);
    }
}

INLINE void NAME(unstage_square)(element *to, int64_t stride, const real *staged, int64_t pitch,
                                 const int64_t *rows, vreal bias, int64_t count) {
    vreal square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++)
        square[i] = vload(staged + rows[i < count ? i : 0] * pitch) + bias;
    vtranspose(square);
    UNROLLED for (int lane = 0; lane < LANES; lane++, to += stride) {
        OPAQUE(to);
        vstore_partial(to, square[lane], count);
        __builtin_prefetch(to + 2 * LANES, 1);
    }
}

static void NAME(stage)(const lg_conv_transfer *transfer) {
    const int64_t lanes = transfer->lanes, stride = transfer->lane_stride, pitch = transfer->pitch;
    const lg_conv_piece *piece = transfer->pieces, *end = piece + transfer->piece_count;
    real *staged = (real *)transfer->staged;
    for (; piece < end; piece++) {
        const element *from = (const element *)transfer->tensor + piece->offset;
        const int64_t count = piece->count, *rows = piece->rows;
        if (IS_USUAL && count >= LANES) {
            NAME(stage_square)(staged, pitch, rows, from, stride, LANES);
        } else if (count == 1 && stride == 1) {
            vstore(staged + rows[0] * pitch, vload_partial(from, lanes));
        } else if (IS_USUAL && HAS_MASKS) {
            NAME(stage_square)(staged, pitch, rows, from, stride, count);
        } else if (lanes == 1) {
            ROLLED for (int64_t i = 0; i < count; i++)
                vstore(staged + rows[i] * pitch, (vreal){load_scalar(from + i)});
        } else {
            vreal square[LANES];
            ROLLED for (int lane = 0; lane < LANES; lane++)
                square[lane] = lane < lanes ? vload_partial(from + lane * stride, count) : vconst(0);
            vtranspose(square);
            ROLLED for (int64_t i = 0; i < count; i++) vstore(staged + rows[i] * pitch, square[i]);
        }
    }
}

static void NAME(unstage)(const lg_conv_transfer *transfer) {
    const int64_t lanes = transfer->lanes, stride = transfer->lane_stride, pitch = transfer->pitch;
    const lg_conv_piece *piece = transfer->pieces, *end = piece + transfer->piece_count;
    const real *staged = (const real *)transfer->staged;
    real addends[LANES] = {0};
    if (transfer->bias != NULL)
        ROLLED for (int64_t lane = 0; lane < lanes; lane++)
            addends[lane] = load_scalar((const element *)transfer->bias + lane * transfer->bias_stride);
    const vreal bias = vload(addends);
    for (; piece < end; piece++) {
        element *to = (element *)transfer->tensor + piece->offset;
        const int64_t count = piece->count, *rows = piece->rows;
        if (IS_USUAL && count >= LANES) {
            NAME(unstage_square)(to, stride, staged, pitch, rows, bias, LANES);
        } else if (count == 1 && stride == 1) {
            vstore_partial(to, vload(staged + rows[0] * pitch) + bias, lanes);
        } else if (IS_USUAL && HAS_MASKS) {
            NAME(unstage_square)(to, stride, staged, pitch, rows, bias, count);
        } else if (lanes == 1) {
            ROLLED for (int64_t i = 0; i < count; i++)
                store_scalar(to + i, staged[rows[i] * pitch] + bias[0]);
        } else {
            vreal square[LANES];
            ROLLED for (int i = 0; i < LANES; i++)
                square[i] = i < count ? vload(staged + rows[i] * pitch) + bias : vconst(0);
            vtranspose(square);
            ROLLED for (int64_t lane = 0; lane < lanes; lane++)
                vstore_partial(to + lane * stride, square[lane], count);
        }
    }
}

#undef IS_USUAL
