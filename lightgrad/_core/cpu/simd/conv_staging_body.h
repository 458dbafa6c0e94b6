/* Transposing between the channels of a tensor of one element type and staged pixels. */

/* Only the wide types get unrolled code for whole squares. */
#define IS_WHOLE(count) (sizeof(element) == sizeof(real) && (count) == LANES && lanes == LANES)

static void NAME(stage)(const lg_conv_transfer *transfer) {
    const int64_t lanes = transfer->lanes, stride = transfer->lane_stride, pitch = transfer->pitch;
    const lg_conv_piece *piece = transfer->pieces, *end = piece + transfer->piece_count;
    real *staged = (real *)transfer->staged;
    for (; piece < end; piece++) {
        const element *from = (const element *)transfer->tensor + piece->offset;
        const int64_t count = piece->count;
        if (IS_WHOLE(count)) {
            vreal square[LANES];
            UNROLLED for (int lane = 0; lane < LANES; lane++, from += stride) {
                __asm__("" : "+r"(from)); /* or GCC works out every address ahead, and spills them */
                square[lane] = vload(from);
            }
            vtranspose(square);
            UNROLLED for (int i = 0; i < LANES; i++) vstore(staged + piece->rows[i] * pitch, square[i]);
        } else if (count == 1 && stride == 1) {
            vstore(staged + piece->rows[0] * pitch, vload_partial(from, lanes));
        } else if (count * lanes <= FEW_ELEMENTS && LANES > 4) {
            ROLLED for (int64_t i = 0; i < count; i++) {
                real *to = staged + piece->rows[i] * pitch;
                vstore(to, vconst(0));
                ROLLED for (int64_t lane = 0; lane < lanes; lane++)
                    to[lane] = load_scalar(from + lane * stride + i);
            }
        } else {
            vreal square[LANES];
            ROLLED for (int lane = 0; lane < LANES; lane++)
                square[lane] = lane < lanes ? vload_partial(from + lane * stride, count) : vconst(0);
            vtranspose(square);
            ROLLED for (int64_t i = 0; i < count; i++) vstore(staged + piece->rows[i] * pitch, square[i]);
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
        const int64_t count = piece->count;
        if (IS_WHOLE(count)) {
            vreal square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) square[i] = vload(staged + piece->rows[i] * pitch) + bias;
            vtranspose(square);
            UNROLLED for (int lane = 0; lane < LANES; lane++, to += stride) {
                __asm__("" : "+r"(to));
                vstore(to, square[lane]);
            }
        } else if (count * lanes <= FEW_ELEMENTS && LANES > 4) {
            ROLLED for (int64_t lane = 0; lane < lanes; lane++)
                ROLLED for (int64_t i = 0; i < count; i++)
                    store_scalar(to + lane * stride + i, staged[piece->rows[i] * pitch + lane] + addends[lane]);
        } else {
            vreal square[LANES];
            ROLLED for (int i = 0; i < LANES; i++)
                square[i] = i < count ? vload(staged + piece->rows[i] * pitch) + bias : vconst(0);
            vtranspose(square);
            ROLLED for (int64_t lane = 0; lane < lanes; lane++)
                vstore_partial(to + lane * stride, square[lane], count);
        }
    }
}

#undef IS_WHOLE
