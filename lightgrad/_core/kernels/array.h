/* What a kernel sees of a tensor, and the traits of its element type. */
#ifndef LG_ARRAY_H
#define LG_ARRAY_H

#include <stdint.h>

#include "codes.h"

enum { LG_MAX_DIMS = 12, LG_CACHE_LINE = 64 };

typedef struct {
    char *data; /* element (0, ..., 0), aligned to the element size only */
    lg_dtype dtype;
    int ndim;
    int64_t shape[LG_MAX_DIMS];
    int64_t strides[LG_MAX_DIMS]; /* in elements; may be zero or negative */
} lg_array;

typedef enum { LG_LOGICAL, LG_INTEGRAL, LG_FLOATING, LG_COMPLEX } lg_kind;

typedef struct {
    uint8_t size, kind, computed_in;
} lg_dtype_traits;

static inline const lg_dtype_traits *lg_traits(lg_dtype dtype) {
#define LG_TRAITS(code, type, size, kind, computed_in) {size, LG_##kind, LG_##computed_in},
    static const lg_dtype_traits traits[] = {LG_DTYPES(LG_TRAITS) LG_COMPLEX_DTYPES(LG_TRAITS)};
#undef LG_TRAITS
    return &traits[dtype];
}

/* The type of a + b, as in PyTorch. Rows and columns are in the order of the codes. */
static inline lg_dtype lg_promoted(lg_dtype a, lg_dtype b) {
    enum {
        B8 = LG_BOOL, U8 = LG_UINT8, I8 = LG_INT8, I16 = LG_INT16, I32 = LG_INT32, I64 = LG_INT64,
        BF16 = LG_BFLOAT16, F16 = LG_FLOAT16, F32 = LG_FLOAT32, F64 = LG_FLOAT64,
        C64 = LG_COMPLEX64, C128 = LG_COMPLEX128
    };
    static const uint8_t common[LG_DTYPE_COUNT][LG_DTYPE_COUNT] = {
        {B8,   U8,   I8,   I16,  I32,  I64,  BF16, F16,  F32,  F64,  C64,  C128},
        {U8,   U8,   I16,  I16,  I32,  I64,  BF16, F16,  F32,  F64,  C64,  C128},
        {I8,   I16,  I8,   I16,  I32,  I64,  BF16, F16,  F32,  F64,  C64,  C128},
        {I16,  I16,  I16,  I16,  I32,  I64,  BF16, F16,  F32,  F64,  C64,  C128},
        {I32,  I32,  I32,  I32,  I32,  I64,  BF16, F16,  F32,  F64,  C64,  C128},
        {I64,  I64,  I64,  I64,  I64,  I64,  BF16, F16,  F32,  F64,  C64,  C128},
        {BF16, BF16, BF16, BF16, BF16, BF16, BF16, F32,  F32,  F64,  C64,  C128},
        {F16,  F16,  F16,  F16,  F16,  F16,  F32,  F16,  F32,  F64,  C64,  C128},
        {F32,  F32,  F32,  F32,  F32,  F32,  F32,  F32,  F32,  F64,  C64,  C128},
        {F64,  F64,  F64,  F64,  F64,  F64,  F64,  F64,  F64,  F64,  C128, C128},
        {C64,  C64,  C64,  C64,  C64,  C64,  C64,  C64,  C64,  C128, C64,  C128},
        {C128, C128, C128, C128, C128, C128, C128, C128, C128, C128, C128, C128},
    };
    return (lg_dtype)common[a][b];
}

#endif
