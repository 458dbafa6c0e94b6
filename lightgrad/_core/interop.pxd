from lightgrad._core.kernels.codes cimport DType
from lightgrad._core.tensor.base cimport TensorBase


cdef TensorBase wrap_float(double value, DType partner)
cdef TensorBase wrap_operand(object value, DType partner)
cdef TensorBase expect_operand(str op, object value, DType partner)
cdef TensorBase expect_filler(str op, object value, DType dtype)
cpdef int note_read(TensorBase x) except -1
cdef object read_item(str op, TensorBase x)
cpdef object numpy_view(object tensor)
cpdef TensorBase from_numpy(object ndarray)
