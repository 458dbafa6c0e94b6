/* Copies from any element type and strides to any other. */
#include "convert.h"

#include "vector.h"

typedef uint8_t boolean;

/* Reading gives a C number with the element's value. */
#define READ_boolean(x) ((x) != 0)
#define READ_uint8_t(x) (x)
#define READ_int32_t(x) (x)
#define READ_int64_t(x) (x)
#define READ_bfloat16(x) bfloat16_to_float(x)
#define READ_float(x) (x)
#define READ_double(x) (x)

/* C leaves it undefined to convert a float that the integer type cannot hold. */
#define IS_FLOATING(x) _Generic((x), float: 1, double: 1, default: 0)
#define IF_BELOW(limit, x) (!IS_FLOATING(x) || ((x) >= -(limit) && (x) < (limit)) ? (x) : 0)

#define WRITE_boolean(x) ((x) != 0)
#define WRITE_uint8_t(x) ((uint8_t)WRITE_int32_t(x))
#define WRITE_int32_t(x) ((int32_t)IF_BELOW(0x1p31f, x))
#define WRITE_int64_t(x) ((int64_t)IF_BELOW(0x1p63f, x))
#define WRITE_bfloat16(x) bfloat16_from_float((float)(x))
#define WRITE_float(x) ((float)(x))
#define WRITE_double(x) ((double)(x))

/* Copies within a type move bits, so they differ only in the size of an element. */

INLINE void copy_run(char *out, const char *x, int64_t bytes) {
    enum { LIBC_WINS_FROM = 1024 };
    if (bytes >= LIBC_WINS_FROM) {
        memmove(out, x, bytes);
        return;
    }
    for (int64_t done = 0; done < bytes; done += VECTOR_BYTES)
        vstore_upto(out + done, vload_upto(x + done, bytes - done), bytes - done);
}

INLINE void fill_run(char *out, const char *x, int64_t bytes, int size) {
    vu64 repeated = vrepeat(x, size);
    for (int64_t done = 0; done < bytes; done += VECTOR_BYTES)
        vstore_upto(out + done, repeated, bytes - done);
}

INLINE char *address(lg_plane plane, int64_t row, int64_t column) {
    return plane.data + row * plane.row_stride + column * plane.stride;
}

INLINE void copy_spaced(char *out, int64_t out_stride, const char *x, int64_t stride, int64_t count,
                        int size) {
    LG_INDEPENDENT
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) memmove(out + i * out_stride, x + i * stride, size);
}

INLINE void copy_strided(lg_plane out, lg_plane x, int64_t rows, int64_t columns, int size) {
    enum { NARROW = 8 }; /* below this, the inner loop goes down the columns */
    if (columns < NARROW && rows >= NARROW) {
        for (int64_t i = 0; i < columns; i++)
            copy_spaced(address(out, 0, i), out.row_stride, address(x, 0, i), x.row_stride, rows, size);
        return;
    }
    for (int64_t row = 0; row < rows; row++) {
        /* As constants, the strides of x[::2] and x[::-1] become shuffles. */
        if (out.stride == size && x.stride == 2 * size)
            copy_spaced(lg_row(&out, row), size, lg_row(&x, row), 2 * size, columns, size);
        else if (out.stride == size && x.stride == -size)
            copy_spaced(lg_row(&out, row), size, lg_row(&x, row), -size, columns, size);
        else
            copy_spaced(lg_row(&out, row), out.stride, lg_row(&x, row), x.stride, columns, size);
    }
}

INLINE void transpose_block(lg_plane out, lg_plane x, int64_t row, int64_t column, int64_t rows,
                            int64_t columns, int size) {
    char *target = address(out, row, column), *source = address(x, row, column);
    if (size == 4)
        transpose_bits_f32(target, out.row_stride, source, x.stride, columns, rows);
    else
        transpose_bits_f64(target, out.row_stride, source, x.stride, columns, rows);
}

/* Transposes in registers, in squares of a vector's length. */
INLINE void copy_transposed(lg_plane out, lg_plane x, int64_t rows, int64_t columns, int side, int size) {
    for (int64_t row = 0; row < rows; row += side) {
        for (int64_t column = 0; column < columns; column += side) {
            if (row + side <= rows && column + side <= columns)
                transpose_block(out, x, row, column, side, side, size);
            else
                transpose_block(out, x, row, column, rows - row, columns - column, size);
        }
    }
}

INLINE void copy_scattered(lg_plane out, lg_plane x, int64_t rows, int64_t columns, int size) {
    const int side = VECTOR_BYTES / size;
    const int least = VECTOR_BYTES == 64 ? side / 2 : side; /* only AVX-512 makes partial squares pay */
    if (out.stride != size && out.row_stride == size) { /* the loops below write along rows */
        out = (lg_plane){out.data, out.stride, out.row_stride};
        x = (lg_plane){x.data, x.stride, x.row_stride};
        const int64_t height = rows;
        rows = columns;
        columns = height;
    }
    if (size >= 4 && out.stride == size && x.row_stride == size && rows >= least && columns >= least)
        copy_transposed(out, x, rows, columns, side, size);
    else
        copy_strided(out, x, rows, columns, size);
}

INLINE void copy_runs(const lg_plane *out, const lg_plane *x, int64_t rows, int64_t columns, int size) {
    for (int64_t row = 0; row < rows; row++) {
        if (x->stride != 0)
            copy_run(lg_row(out, row), lg_row(x, row), columns * size);
        else
            fill_run(lg_row(out, row), lg_row(x, row), columns * size, size);
    }
}

/* Two functions, so that a short copy does not set up the registers of a transposition. */
#define DEFINE_COPY(size)                                                                          \
    static __attribute__((noinline)) void scatter_##size(const lg_plane *planes, int64_t rows,     \
                                                         int64_t columns) {                        \
        copy_scattered(planes[0], planes[1], rows, columns, size);                                 \
    }                                                                                              \
    static __attribute__((noinline)) void copy_##size(const lg_plane *planes, int64_t rows,        \
                                                      int64_t columns) {                           \
        if (planes[0].stride == size && (planes[1].stride == size || planes[1].stride == 0))       \
            copy_runs(&planes[0], &planes[1], rows, columns, size);                                \
        else                                                                                       \
            scatter_##size(planes, rows, columns);                                                 \
    }

DEFINE_COPY(1)
DEFINE_COPY(2)
DEFINE_COPY(4)
DEFINE_COPY(8)

#define COPY_OF(T) (sizeof(T) == 1 ? copy_1 : sizeof(T) == 2 ? copy_2 : sizeof(T) == 4 ? copy_4 : copy_8)

#define DEFINE_CONVERSION(To, to_code, From, from_code)                                             \
    static inline To To##_of_##From(From x) { return WRITE_##To(READ_##From(x)); }                  \
                                                                                                    \
    static void convert_##From##_to_##To(const lg_plane *planes, int64_t rows, int64_t columns) {           \
        const lg_plane out = planes[0], x = planes[1];                                              \
        if (x.stride == 0 && x.row_stride == 0) {                                                   \
            To value = To##_of_##From(*(const From *)x.data);                                       \
            if (rows == 1 && columns == 1)                                                          \
                *(To *)out.data = value;                                                            \
            else                                                                                    \
                COPY_OF(To)((lg_plane[]){out, {(char *)&value, 0, 0}}, rows, columns);              \
            return;                                                                                 \
        }                                                                                           \
        for (int64_t row = 0; row < rows; row++) {                                                  \
            char *target = lg_row(&out, row);                                                       \
            const char *source = lg_row(&x, row);                                                   \
            if (out.stride == sizeof(To) && x.stride == sizeof(From)) {                             \
                LG_INDEPENDENT                                                                      \
                for (int64_t i = 0; i < columns; i++)                                               \
                    ((To *)target)[i] = To##_of_##From(((const From *)source)[i]);                  \
            } else {                                                                                \
                for (int64_t i = 0; i < columns; i++, target += out.stride, source += x.stride)     \
                    *(To *)target = To##_of_##From(*(const From *)source);                          \
            }                                                                                       \
        }                                                                                           \
    }

#define ENTRY(To, to_code, From, from_code) \
    [to_code][from_code] = to_code == from_code ? COPY_OF(To) : convert_##From##_to_##To,

#define FROM_EACH(X, To, to_code)                                                                     \
    X(To, to_code, boolean, LG_BOOL) X(To, to_code, uint8_t, LG_UINT8) X(To, to_code, int32_t, LG_INT32) \
    X(To, to_code, int64_t, LG_INT64) X(To, to_code, bfloat16, LG_BFLOAT16)                           \
    X(To, to_code, float, LG_FLOAT32) X(To, to_code, double, LG_FLOAT64)

#define EACH_PAIR(X)                                                                                  \
    FROM_EACH(X, boolean, LG_BOOL) FROM_EACH(X, uint8_t, LG_UINT8) FROM_EACH(X, int32_t, LG_INT32)    \
    FROM_EACH(X, int64_t, LG_INT64) FROM_EACH(X, bfloat16, LG_BFLOAT16)                               \
    FROM_EACH(X, float, LG_FLOAT32) FROM_EACH(X, double, LG_FLOAT64)

EACH_PAIR(DEFINE_CONVERSION)

const lg_convert_table LG_TABLE(lg_convert) = {.convert = {EACH_PAIR(ENTRY)}};
