/* Copies from any element type and strides to any other. */
#include "convert.h"

#include "rows.h"

typedef uint8_t boolean, uint8;
typedef int8_t int8;
typedef int16_t int16;
typedef int32_t int32;
typedef int64_t int64;
typedef float float32;
typedef double float64;

/* Reading gives a C number with the element's value. */
#define READ_boolean(x) ((x) != 0)
#define READ_uint8(x) (x)
#define READ_int8(x) (x)
#define READ_int16(x) (x)
#define READ_int32(x) (x)
#define READ_int64(x) (x)
#define READ_bfloat16(x) bfloat16_to_float(x)
#define READ_float16(x) float16_to_float(x)
#define READ_float32(x) (x)
#define READ_float64(x) (x)

/* C leaves it undefined to convert a float that the integer type cannot hold. */
#define IS_FLOATING(x) _Generic((x), float: 1, double: 1, default: 0)
#define IF_BELOW(limit, x) (!IS_FLOATING(x) || ((x) >= -(limit) && (x) < (limit)) ? (x) : 0)

#define WRITE_boolean(x) ((x) != 0)
#define WRITE_uint8(x) ((uint8)WRITE_int32(x))
#define WRITE_int8(x) ((int8)WRITE_int32(x))
#define WRITE_int16(x) ((int16)WRITE_int32(x))
#define WRITE_int32(x) ((int32)IF_BELOW(0x1p31f, x))
#define WRITE_int64(x) ((int64)IF_BELOW(0x1p63f, x))
#define WRITE_bfloat16(x) bfloat16_from_float((float)(x))
#define WRITE_float16(x) float16_from_float((float)(x))
#define WRITE_float32(x) ((float)(x))
#define WRITE_float64(x) ((double)(x))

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

typedef void (*Run)(void *target, const void *source, int64_t count);
typedef void (*Spaced)(char *target, int64_t target_stride, const char *source, int64_t stride,
                       int64_t count);

/* What all conversions share. `run` converts consecutive elements, and `spaced` any others. */
static __attribute__((noinline)) void convert(const lg_plane *planes, int64_t rows, int64_t columns, Run run,
                                              Spaced spaced, int out_size, int size, lg_loop copy) {
    const lg_plane out = planes[0], x = planes[1];
    if (x.stride == 0 && x.row_stride == 0) {
        double value;
        spaced((char *)&value, 0, x.data, 0, 1);
        copy((lg_plane[]){out, {(char *)&value, 0, 0}}, rows, columns);
        return;
    }
    for (int64_t row = 0; row < rows; row++) {
        if (out.stride == out_size && x.stride == size)
            run(lg_row(&out, row), lg_row(&x, row), columns);
        else
            spaced(lg_row(&out, row), out.stride, lg_row(&x, row), x.stride, columns);
    }
}

/* Compilers do not vectorise F16C by themselves. */
#define LANES LANES_F32
static void widen_float16(float *target, const float16 *source, int64_t count) {
    FOR_VECTORS(i, n, 0, count, vstore_partial(target + i, vload_partial(source + i, n), n););
}

static void narrow_to_float16(float16 *target, const float *source, int64_t count) {
    FOR_VECTORS(i, n, 0, count, vstore_partial(target + i, vload_partial(source + i, n), n););
}

#define IS(Type, Other) __builtin_types_compatible_p(Type, Other)

#define DEFINE_CONVERSION(To, From)                                                                 \
    static void run_##From##_to_##To(void *target, const void *source, int64_t count) {             \
        if (IS(To, float) && IS(From, float16)) return widen_float16(target, source, count);        \
        if (IS(To, float16) && IS(From, float)) return narrow_to_float16(target, source, count);    \
        LG_COMPACT                                                                                  \
        for (int64_t i = 0; i < count; i++)                                                         \
            ((To *)target)[i] = WRITE_##To(READ_##From(((const From *)source)[i]));                 \
    }                                                                                               \
    static void spaced_##From##_to_##To(char *target, int64_t target_stride, const char *source,    \
                                        int64_t stride, int64_t count) {                            \
        for (; count > 0; count--, target += target_stride, source += stride) {                     \
            const To value = WRITE_##To(READ_##From(*(const From *)source));                        \
            memcpy(target, &value, sizeof value);                                                   \
        }                                                                                           \
    }                                                                                               \
    static void convert_##From##_to_##To(const lg_plane *planes, int64_t rows, int64_t columns) {   \
        if (rows == 1 && columns == 1)                                                              \
            *(To *)planes[0].data = WRITE_##To(READ_##From(*(const From *)planes[1].data));         \
        else                                                                                        \
            convert(planes, rows, columns, run_##From##_to_##To, spaced_##From##_to_##To, sizeof(To), \
                    sizeof(From), COPY_OF(To));                                                     \
    }

/* A list cannot expand inside itself, so the sources are spelled out. */
#define FROM_EACH(X, To)                                                                          \
    X(To, boolean) X(To, uint8) X(To, int8) X(To, int16) X(To, int32) X(To, int64) X(To, bfloat16) \
    X(To, float16) X(To, float32) X(To, float64)

#define DEFINE_CONVERSIONS(code, To, ...) FROM_EACH(DEFINE_CONVERSION, To)
LG_DTYPES(DEFINE_CONVERSIONS)

#define CODE_OF(code, type, ...) code_of_##type = LG_##code,
enum { LG_DTYPES(CODE_OF) };

#define ENTRY(To, From) \
    [code_of_##From] = code_of_##To == code_of_##From ? COPY_OF(To) : convert_##From##_to_##To,
#define ENTRIES(code, To, ...) {FROM_EACH(ENTRY, To)},

const lg_convert_table LG_TABLE(lg_convert) = {.convert = {LG_DTYPES(ENTRIES)}};
