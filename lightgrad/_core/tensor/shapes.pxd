from libc.stdint cimport int64_t
from libc.string cimport memcpy

from lightgrad._core.kernels.array cimport Array


cdef extern from *:
    bint multiply_overflows "__builtin_mul_overflow"(int64_t a, int64_t b, int64_t* product)


cdef enum:
    COMMON_DIMS = 4
    COUNT_BITS = 58  # leaves room to turn any count or offset into bytes

cdef object size_of(const Array* array)
cdef tuple int_tuple(int count, const int64_t* values)
cdef int64_t parse_int(str op, str name, object value) except? -1
cdef int parse_ints(str op, str name, object values, int64_t* parsed) except -1
cdef int parse_shape(str op, object sizes, Array* shaped) except -1
cdef int parse_axis(str op, object axis, int ndim) except -1
cdef int parse_axes(str op, object axes, int ndim) except -1
cdef object positional_or_named(str op, str name, tuple positional, object named)
cdef object dim_or_axis(str op, object dim, object axis)
cdef int check_ndim(str op, Py_ssize_t ndim) except -1
cdef int refuse_size(const Array* shaped) except -1
cdef int broadcast_shapes(str op, Array* result, const Array* a, const Array* b) except -1
cdef bint broadcasts_to(int ndim, const int64_t* shape, const Array* target) noexcept
cdef bint find_view_strides(Array* reshaped, const Array* source) noexcept
cdef bint overlaps_itself(const Array* array) noexcept
cdef void find_extent(const Array* array, int64_t* first, int64_t* end) noexcept
cdef bint may_overlap(const Array* a, const Array* b) noexcept
cdef bint same_strides(const Array* a, const Array* b) noexcept
cdef void sort_axes(const Array* array, int* axes) noexcept


cdef inline tuple shape_of(const Array* array):
    return int_tuple(array.ndim, array.shape)


cdef inline int64_t checked_count(const Array* shaped) except -1:
    """The number of elements. Refuses a shape whose strides would overflow, even if it is empty."""
    cdef int64_t span = 1
    cdef bint empty = False
    cdef int axis
    for axis in range(shaped.ndim):
        if shaped.shape[axis] == 0:
            empty = True
        elif multiply_overflows(span, shaped.shape[axis], &span) or span > <int64_t>1 << COUNT_BITS:
            return refuse_size(shaped)
    return 0 if empty else span


cdef inline bint has_shape(const Array* array, int ndim, const int64_t* shape) noexcept:
    cdef int axis
    if array.ndim != ndim:
        return False
    for axis in range(ndim):
        if array.shape[axis] != shape[axis]:
            return False
    return True


cdef inline bint same_shape(const Array* a, const Array* b) noexcept:
    return has_shape(a, b.ndim, b.shape)


cdef inline void copy_layout(Array* target, const Array* source) noexcept:
    """Copies an Array, sparing the axes that few tensors have."""
    target.data, target.dtype, target.ndim = source.data, source.dtype, source.ndim
    if source.ndim > COMMON_DIMS:
        target[0] = source[0]
    else:
        memcpy(target.shape, source.shape, COMMON_DIMS * sizeof(int64_t))
        memcpy(target.strides, source.strides, COMMON_DIMS * sizeof(int64_t))


cdef inline void set_row_major(Array* array) noexcept:
    cdef int64_t stride = 1
    cdef int axis
    for axis in range(array.ndim - 1, -1, -1):
        array.strides[axis] = stride
        stride *= max(array.shape[axis], 1)


cdef inline void append_axis(Array* array, int64_t size, int64_t stride) noexcept:
    array.shape[array.ndim] = size
    array.strides[array.ndim] = stride
    array.ndim += 1
