from cpython.object cimport PyObject

from lightgrad._core.tape.actions cimport GradientHolder, Output, TapeAction
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport TensorBase


# The few ops that the tape itself needs. It knows no op, so the ops fill these in when they are imported.
cdef struct TapeOps:
    object (*add)(object a, object b)
    object (*clone)(object x)
    object (*fit)(object grad, const Output* output)  # sums over broadcast axes, casts, and moves
    int (*write)(str op, TensorBase target, TensorBase source) except -1
    int (*rebuild_view)(object view) except -1

cdef TapeOps tape_ops

cdef int record(TapeAction action, TensorBase result, TensorBase a, TensorBase b, TensorBase c) except -1
cdef int begin_record(TapeAction action, Py_ssize_t inputs, Py_ssize_t outputs) except -1
cdef int add_input(TapeAction action, TensorBase x) except -1
cdef int add_edge(TapeAction action, TapeAction producer, int output_index) except -1
cdef int add_output(TapeAction action, TensorBase result, bint differentiable) except -1
cdef int attach(TensorBase x, TapeAction action, int output_index) except -1
cdef GradientHolder holder_of(TensorBase x)
cpdef int note_conversion(str op, object value) except -1
cpdef int set_requires_grad(TensorBase x, bint required) except -1
cdef void forget_entry(TensorBase x) noexcept
cdef int retain_grad(TensorBase x) except -1
cdef int replace_data(TensorBase x, TensorBase data) except -1


cdef inline bint needs_grad(TensorBase x) except -1:
    """Whether gradients flow into `x`, which may be None. Brings a view's entry up to date."""
    if x is None:
        return False
    if x.base is not None and x.recorded_writes != x.base.recorded_writes:
        tape_ops.rebuild_view(x)
    return x.entry is not None


cdef inline bint recording(TensorBase a, TensorBase b, TensorBase c) except -1:
    """Whether an op on these operands, of which the last two may be None, goes on the tape."""
    return (needs_grad(a) | needs_grad(b) | needs_grad(c)) and grad_enabled()


cdef inline bint is_leaf_entry(object entry) noexcept:
    return type(entry) is GradientHolder
