# The strided array that kernels work on. array.h documents the fields and the codes.

from libc.stdint cimport int64_t


cdef extern from "kernels/array.h" nogil:
    enum:
        MAX_DIMS "LG_MAX_DIMS"
        CACHE_LINE "LG_CACHE_LINE"

    ctypedef enum DType "lg_dtype":
        BOOL "LG_BOOL"
        UINT8 "LG_UINT8"
        INT32 "LG_INT32"
        INT64 "LG_INT64"
        BFLOAT16 "LG_BFLOAT16"
        FLOAT32 "LG_FLOAT32"
        FLOAT64 "LG_FLOAT64"
        DTYPE_COUNT "LG_DTYPE_COUNT"

    ctypedef struct Array "lg_array":
        char* data
        DType dtype
        int ndim
        int64_t shape[MAX_DIMS]
        int64_t strides[MAX_DIMS]

    ctypedef enum UnaryOp "lg_unary_op":
        NEG "LG_NEG"
        ABS "LG_ABS"
        SIGN "LG_SIGN"
        RELU "LG_RELU"
        FLOOR "LG_FLOOR"
        CEIL "LG_CEIL"
        TRUNC "LG_TRUNC"
        ROUND "LG_ROUND"
        EXP "LG_EXP"
        LOG "LG_LOG"
        SQRT "LG_SQRT"
        RSQRT "LG_RSQRT"
        RECIPROCAL "LG_RECIPROCAL"
        SIN "LG_SIN"
        COS "LG_COS"
        TANH "LG_TANH"
        ERF "LG_ERF"
        SIGMOID "LG_SIGMOID"
        SILU "LG_SILU"
        GELU "LG_GELU"
        GELU_TANH "LG_GELU_TANH"
        EXPM1 "LG_EXPM1"
        LOG1P "LG_LOG1P"
        SOFTPLUS "LG_SOFTPLUS"
        TAN "LG_TAN"
        ASIN "LG_ASIN"
        ACOS "LG_ACOS"
        ATAN "LG_ATAN"
        SINH "LG_SINH"
        COSH "LG_COSH"
        LOG2 "LG_LOG2"
        LOG10 "LG_LOG10"
        UNARY_COUNT "LG_UNARY_COUNT"

    ctypedef enum BinaryOp "lg_binary_op":
        ADD "LG_ADD"
        SUB "LG_SUB"
        MUL "LG_MUL"
        DIV "LG_DIV"
        POW "LG_POW"
        MAXIMUM "LG_MAXIMUM"
        MINIMUM "LG_MINIMUM"
        RELU_BACKWARD "LG_RELU_BACKWARD"
        TANH_BACKWARD "LG_TANH_BACKWARD"
        SIGMOID_BACKWARD "LG_SIGMOID_BACKWARD"
        SILU_BACKWARD "LG_SILU_BACKWARD"
        GELU_BACKWARD "LG_GELU_BACKWARD"
        GELU_TANH_BACKWARD "LG_GELU_TANH_BACKWARD"
        LEAKY_RELU "LG_LEAKY_RELU"
        ELU "LG_ELU"
        ELU_SLOPE "LG_ELU_SLOPE"
        ATAN2 "LG_ATAN2"
        LOGADDEXP "LG_LOGADDEXP"
        REMAINDER "LG_REMAINDER"
        FLOOR_DIVIDE "LG_FLOOR_DIVIDE"
        EQ "LG_EQ"
        NE "LG_NE"
        LT "LG_LT"
        LE "LG_LE"
        GT "LG_GT"
        GE "LG_GE"
        BINARY_COUNT "LG_BINARY_COUNT"

    ctypedef enum TernaryOp "lg_ternary_op":
        CLAMP "LG_CLAMP"
        ADD_PRODUCT "LG_ADD_PRODUCT"
        TERNARY_COUNT "LG_TERNARY_COUNT"

    ctypedef enum ReduceOp "lg_reduce_op":
        SUM "LG_SUM"
        SUM_SQUARES "LG_SUM_SQUARES"
        MAX "LG_MAX"
        MIN "LG_MIN"


cdef inline int64_t item_size(DType dtype) noexcept nogil:
    if dtype == FLOAT32 or dtype == INT32:
        return 4
    if dtype == FLOAT64 or dtype == INT64:
        return 8
    return 2 if dtype == BFLOAT16 else 1


cdef inline bint is_floating(DType dtype) noexcept nogil:
    return dtype >= BFLOAT16


cdef inline DType compute_dtype(DType dtype) noexcept nogil:
    """The type that arithmetic on `dtype` is done in: float32, float64 or int64."""
    if dtype == BFLOAT16:
        return FLOAT32
    return dtype if is_floating(dtype) else INT64


cdef inline int64_t element_count(const Array* array) noexcept nogil:
    cdef int64_t count = 1
    cdef int axis
    for axis in range(array.ndim):
        count *= array.shape[axis]
    return count


cdef inline bint is_row_major(const Array* array) noexcept nogil:
    """True if the elements are consecutive in C order. The stride of an axis of size 1 means nothing."""
    cdef int64_t expected = 1
    cdef int axis
    for axis in range(array.ndim - 1, -1, -1):
        if array.shape[axis] != 1 and array.strides[axis] != expected:
            return element_count(array) == 0
        expected *= array.shape[axis]
    return True
