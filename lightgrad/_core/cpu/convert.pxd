from libc.stdint cimport int64_t

from lightgrad._core.kernels.codes cimport DType


cdef extern from "cpu/simd/plane.h" nogil:
    ctypedef struct Plane "lg_plane":
        char* data
        int64_t row_stride
        int64_t stride

    ctypedef void (*Loop "lg_loop")(const Plane* planes, int64_t rows, int64_t columns) noexcept nogil


# The loop that copies planes[1] to planes[0]. It takes any strides.
cdef Loop conversion(DType target, DType source) noexcept nogil
