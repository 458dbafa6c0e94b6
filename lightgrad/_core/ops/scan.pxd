from lightgrad._core.kernels.array cimport Array
from lightgrad._core.tensor.base cimport TensorBase
from lightgrad._core.tensor.shapes cimport set_row_major


cdef inline void as_matrices(Array* matrices, TensorBase x, int first, int end) noexcept:
    """Shows a row-major tensor as (matrices, length, columns), with the axes [first, end) in the middle."""
    cdef int axis
    matrices.data, matrices.dtype, matrices.ndim = x.array.data, x.array.dtype, 3
    matrices.shape[0] = matrices.shape[1] = matrices.shape[2] = 1
    for axis in range(x.array.ndim):
        matrices.shape[(axis >= first) + (axis >= end)] *= x.array.shape[axis]
    set_row_major(matrices)
