from lightgrad._core.array cimport BinaryOp
from lightgrad._core.tensor cimport TensorBase


cdef int write(str op, TensorBase target, TensorBase source) except -1
cdef int update(BinaryOp op, TensorBase target, TensorBase other) except -1
