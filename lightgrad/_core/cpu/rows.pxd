# What the row-wise kernels share. Their inner loops are RangeFunctions, which ranges.pxd hands rows to.

from libc.stdint cimport int64_t

from lightgrad._core.cpu.convert cimport Plane
from lightgrad._core.kernels.array cimport Array, item_size
from lightgrad._core.kernels.codes cimport DType


cdef extern from *:
    """
    /* For a struct literal with a Plane in it, Cython writes a conversion to Python that nothing calls. */
    #pragma GCC diagnostic ignored "-Wunused-function"
    """


cdef inline Plane rows_of(const Array* array) noexcept nogil:
    """The first axis of an array, as rows. A 0-d array is the same in every row, and NULL has NULL data."""
    if array == NULL:
        return Plane(NULL, 0, 0)
    cdef int64_t size = item_size(array.dtype)
    return Plane(array.data, array.strides[0] * size if array.ndim > 0 else 0, size)


cdef inline int64_t row_cost(int64_t columns, int cost_each) noexcept nogil:
    """A row costs about two vectors more than its length."""
    return (columns + 32) * cost_each


cdef inline void describe_matrix(Array* array, char* data, DType dtype, int64_t rows,
                                 int64_t columns) noexcept nogil:
    array.data, array.dtype, array.ndim = data, dtype, 2
    array.shape[0], array.shape[1] = rows, columns
    array.strides[0], array.strides[1] = columns, 1
