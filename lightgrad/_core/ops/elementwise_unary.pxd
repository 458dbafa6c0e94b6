from lightgrad._core.kernels.codes cimport BinaryOp, UnaryOp
from lightgrad._core.tensor.base cimport TensorBase


cdef TensorBase unary(UnaryOp op, TensorBase x)
cdef TensorBase power(TensorBase base, TensorBase exponent)
cdef TensorBase any_binary(BinaryOp op, TensorBase a, TensorBase b)
cdef TensorBase exponential_linear(TensorBase x, double alpha)
cdef TensorBase clamped(TensorBase x, double lowest, double highest)
