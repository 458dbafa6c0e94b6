from lightgrad._core.kernels.codes cimport BinaryOp
from lightgrad._core.tape.actions cimport Op
from lightgrad._core.tensor.base cimport TensorBase


cdef bint is_recorded_write(str op, TensorBase target, TensorBase source) except -1
cdef int record_update(str op, Op action, TensorBase target, TensorBase other) except -1
cdef int write(str op, TensorBase target, TensorBase source) except -1
cpdef copy_(input, src, bint non_blocking=*)
cdef int update(BinaryOp op, TensorBase target, TensorBase other) except -1
cdef bint add_scaled_in_place(BinaryOp op, TensorBase target, TensorBase other, TensorBase factor) except -1
