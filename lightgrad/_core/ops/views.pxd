from lightgrad._core.kernels.array cimport Array
from lightgrad._core.kernels.codes cimport DType
from lightgrad._core.kernels.devices cimport device
from lightgrad._core.tensor.base cimport TensorBase


cdef TensorBase new_view(TensorBase x, const Array* layout)
cdef TensorBase copied(TensorBase x, DType dtype)
cdef TensorBase moved(TensorBase x, device place)
cdef TensorBase reshaped(TensorBase x, const Array* shaped)
cdef TensorBase flattened_to_rows(TensorBase x)
cdef TensorBase with_axis(TensorBase x, int axis)
cdef TensorBase without_axes(TensorBase x, int mask)
cdef TensorBase swapped(TensorBase x, int first, int second)
cdef TensorBase expanded(TensorBase x, const Array* shaped)


cdef inline TensorBase cast(TensorBase x, DType dtype):
    return x if x.array.dtype == dtype else copied(x, dtype)


cdef inline TensorBase matrix_transposed(TensorBase x):
    return swapped(x, x.array.ndim - 2, x.array.ndim - 1)
