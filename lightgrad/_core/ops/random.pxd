from lightgrad._core.kernels.table cimport Dropout
from lightgrad._core.tensor.base cimport TensorBase


cdef Dropout parse_dropout(str op, double p, object stream) except *
cdef TensorBase dropped(TensorBase x, const Dropout* settings)
