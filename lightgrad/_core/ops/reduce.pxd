from lightgrad._core.kernels.codes cimport DType, ReduceOp
from lightgrad._core.tensor.base cimport TensorBase


cdef TensorBase raw_reduce(ReduceOp op, TensorBase x, int mask, bint keepdim, DType dtype, double divisor)
cdef TensorBase summed(TensorBase x, int mask, bint keepdim, DType dtype)
