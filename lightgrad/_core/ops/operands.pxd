from lightgrad._core.kernels.array cimport Array
from lightgrad._core.tape.actions cimport GradientSlots, TapeAction
from lightgrad._core.tensor.base cimport TensorBase


cdef TensorBase as_rows(TensorBase x, Array* rows)
cdef TensorBase new_rows(TensorBase like, Array* rows)
cdef TensorBase with_dense_last_axis(TensorBase x)
cdef TensorBase expect_floating(str op, str role, object value)
cdef int check_matches(str op, str role, TensorBase x, str model_role, TensorBase model) except -1
cdef TensorBase flat_indices(str op, str role, TensorBase indices)
cdef int propagate_composed(TapeAction action, GradientSlots grads, composed, tuple settings) except -1
