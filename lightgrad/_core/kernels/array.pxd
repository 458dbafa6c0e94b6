# The strided array that kernels work on, and the traits of its element type. array.h documents the fields.

from libc.stdint cimport int64_t, uint8_t

from lightgrad._core.kernels.codes cimport COMPLEX64, DType


cdef extern from "kernels/array.h" nogil:
    enum:
        MAX_DIMS "LG_MAX_DIMS"
        CACHE_LINE "LG_CACHE_LINE"

    ctypedef struct Array "lg_array":
        char* data
        DType dtype
        int ndim
        int64_t shape[MAX_DIMS]
        int64_t strides[MAX_DIMS]

    ctypedef enum Kind "lg_kind":
        LOGICAL "LG_LOGICAL"
        INTEGRAL "LG_INTEGRAL"
        FLOATING "LG_FLOATING"
        COMPLEX "LG_COMPLEX"

    ctypedef struct Traits "lg_dtype_traits":
        uint8_t size, kind, computed_in

    const Traits* traits_of "lg_traits"(DType dtype)
    DType common_dtype "lg_promoted"(DType a, DType b)


cdef inline int64_t item_size(DType dtype) noexcept nogil:
    return traits_of(dtype).size


cdef inline Kind kind_of(DType dtype) noexcept nogil:
    return <Kind>traits_of(dtype).kind


cdef inline bint is_floating(DType dtype) noexcept nogil:
    return kind_of(dtype) == FLOATING


cdef inline bint is_complex(DType dtype) noexcept nogil:
    return dtype >= COMPLEX64


cdef inline bint is_inexact(DType dtype) noexcept nogil:
    """Floating point or complex: the types that have gradients."""
    return kind_of(dtype) >= FLOATING


cdef inline DType compute_dtype(DType dtype) noexcept nogil:
    """The type that arithmetic on `dtype`, or on its parts, is done in: float32, float64 or int64."""
    return <DType>traits_of(dtype).computed_in


cdef inline bint is_narrow_float(DType dtype) noexcept nogil:
    """bfloat16 or float16, which only store: they are computed in float32 and rounded once."""
    return is_floating(dtype) and compute_dtype(dtype) != dtype


cdef inline bint is_wide_float(DType dtype) noexcept nogil:
    return is_floating(dtype) and compute_dtype(dtype) == dtype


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
