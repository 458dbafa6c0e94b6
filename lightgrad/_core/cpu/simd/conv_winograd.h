/* Winograd's F(4x4, 3x3) in float32: 36 products for a tile of 16 outputs, in place of 144.
 *
 * Along each axis, polynomials are evaluated at 0, +-P, +-Q and infinity. P * Q is near 1, which keeps the
 * coefficients, and so the rounding errors, small; and their powers are exact. */

#define P 0.625f
#define Q 1.5f
#define AT_ZERO (1 / (P * P * Q * Q))
#define AT_P (1 / (2 * P * P * (P * P - Q * Q)))
#define AT_Q (1 / (2 * Q * Q * (Q * Q - P * P)))

INLINE void plus_and_minus(vf32 *pair, vf32 even, float factor, vf32 odd) {
    pair[0] = even + factor * odd;
    pair[1] = even - factor * odd;
}

INLINE void input_line(vf32 *y, const vf32 *x) {
    y[0] = x[4] + P * P * Q * Q * x[0] - (P * P + Q * Q) * x[2];
    plus_and_minus(y + 1, x[4] - Q * Q * x[2], P, x[3] - Q * Q * x[1]);
    plus_and_minus(y + 3, x[4] - P * P * x[2], Q, x[3] - P * P * x[1]);
    y[5] = x[5] + P * P * Q * Q * x[1] - (P * P + Q * Q) * x[3];
}

INLINE void weight_line(vf32 *y, const vf32 *x) {
    y[0] = AT_ZERO * x[0];
    plus_and_minus(y + 1, AT_P * (x[0] + P * P * x[2]), AT_P * P, x[1]);
    plus_and_minus(y + 3, AT_Q * (x[0] + Q * Q * x[2]), AT_Q * Q, x[1]);
    y[5] = x[2];
}

INLINE void output_line(vf32 *y, const vf32 *x) {
    const vf32 even_p = x[1] + x[2], odd_p = x[1] - x[2], even_q = x[3] + x[4], odd_q = x[3] - x[4];
    y[0] = x[0] + even_p + even_q;
    y[1] = P * odd_p + Q * odd_q;
    y[2] = P * P * even_p + Q * Q * even_q;
    y[3] = x[5] + P * P * P * odd_p + Q * Q * Q * odd_q;
}

/* The adjoint of output_line. */
INLINE void output_gradient_line(vf32 *y, const vf32 *x) {
    y[0] = x[0];
    plus_and_minus(y + 1, x[0] + P * P * x[2], P, x[1] + P * P * x[3]);
    plus_and_minus(y + 3, x[0] + Q * Q * x[2], Q, x[1] + Q * Q * x[3]);
    y[5] = x[3];
}

/* The adjoint of weight_line. */
INLINE void weight_gradient_line(vf32 *y, const vf32 *x) {
    const vf32 even_p = AT_P * (x[1] + x[2]), even_q = AT_Q * (x[3] + x[4]);
    y[0] = AT_ZERO * x[0] + even_p + even_q;
    y[1] = AT_P * P * (x[1] - x[2]) + AT_Q * Q * (x[3] - x[4]);
    y[2] = x[5] + P * P * even_p + Q * Q * even_q;
}

INLINE float *square_at(const lg_conv_squares *squares, int64_t index) {
    return (float *)squares->data + (squares->offsets ? squares->offsets[index] : index * squares->pitch);
}

/* Maps the rows of each square by `line`, and then its columns. */
INLINE int map_squares(const lg_conv_squares *to, const lg_conv_squares *from, int64_t count, int64_t vectors,
                       void (*line)(vf32 *, const vf32 *), int to_side, int from_side) {
    const lg_conv_squares target = *to, source = *from;
    vf32 zero_if_finite = {0};
    for (int64_t index = 0; index < count; index++) {
        for (int64_t lane = 0; lane < vectors * LANES_F32; lane += LANES_F32) {
            const int64_t ahead = lane + LANES_F32 < vectors * LANES_F32 ? LANES_F32 : target.pitch - lane;
            vf32 halfway[6][6], x[6], y[6];
            const float *row = square_at(&source, index) + lane;
            UNROLLED for (int i = 0; i < from_side; i++, row += source.row_stride) {
                OPAQUE(row);
                UNROLLED for (int j = 0; j < from_side; j++) x[j] = vload(row + j * source.column_stride);
                line(halfway[i], x);
            }
            float *column = square_at(&target, index) + lane;
            UNROLLED for (int j = 0; j < to_side; j++, column += target.column_stride) {
                OPAQUE(column);
                UNROLLED for (int i = 0; i < from_side; i++) x[i] = halfway[i][j];
                line(y, x);
                vf32 total = y[0];
                UNROLLED for (int i = 1; i < to_side; i++) total += y[i];
                if (to_side < from_side) zero_if_finite += 0 * total;
                UNROLLED for (int i = 0; i < to_side; i++) {
                    vstore(column + i * target.row_stride, y[i]);
                    __builtin_prefetch(column + i * target.row_stride + ahead, 1);
                }
            }
        }
    }
    return !vany(zero_if_finite != zero_if_finite);
}

#define DEFINE_MAP(name, to_side, from_side)                                                          \
    static int winograd_##name(const lg_conv_squares *to, const lg_conv_squares *from, int64_t count, \
                               int64_t vectors) {                                                     \
        return map_squares(to, from, count, vectors, name##_line, to_side, from_side);                \
    }

DEFINE_MAP(input, 6, 6)
DEFINE_MAP(weight, 6, 3)
DEFINE_MAP(output, 4, 6)
DEFINE_MAP(output_gradient, 6, 4)
DEFINE_MAP(weight_gradient, 3, 6)
