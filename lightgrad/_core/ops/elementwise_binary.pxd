from lightgrad._core.interop cimport wrap_float
from lightgrad._core.kernels.codes cimport ADD, DIV, MUL, SUB, BinaryOp, DType
from lightgrad._core.tensor.base cimport TensorBase


cdef str binary_name(BinaryOp op)
cdef DType promoted(TensorBase a, TensorBase b) noexcept
cdef int operand_type(BinaryOp op, TensorBase a, TensorBase b) except -1
cdef TensorBase raw_binary(BinaryOp op, TensorBase a, TensorBase b)
cdef TensorBase binary(BinaryOp op, TensorBase a, TensorBase b)
cdef TensorBase selected(TensorBase condition, TensorBase a, TensorBase b)


# Short forms for writing derivatives.

cdef inline TensorBase plus(TensorBase a, TensorBase b):
    return binary(ADD, a, b)


cdef inline TensorBase minus(TensorBase a, TensorBase b):
    return binary(SUB, a, b)


cdef inline TensorBase times(TensorBase a, TensorBase b):
    return binary(MUL, a, b)


cdef inline TensorBase over(TensorBase a, TensorBase b):
    return binary(DIV, a, b)


cdef inline TensorBase number(double value, TensorBase partner):
    return wrap_float(value, partner.array.dtype)


cdef inline TensorBase scaled(TensorBase x, double factor):
    return binary(MUL, x, number(factor, x))


cdef inline TensorBase compared(BinaryOp op, TensorBase x, double value):
    return binary(op, x, number(value, x))


cdef inline TensorBase zeroed_where(TensorBase condition, TensorBase x):
    return selected(condition, number(0, x), x)
