"""SwiGLU, silu(gate) * up."""

cimport cython

from lightgrad._core.ops import composed

from lightgrad._core.kernels.array cimport Array
from lightgrad._core.ops.operands cimport (
    as_rows, check_matches, expect_floating, new_rows, propagate_composed,
)
from lightgrad._core.ops.views cimport expanded
from lightgrad._core.tape.actions cimport GradientSlots, Op
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording
from lightgrad._core.tape.saving cimport load, save
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport TensorBase, expect_tensor, kernels_of
from lightgrad._core.tensor.shapes cimport broadcast_shapes, same_shape


@cython.final
cdef class SwiGLU(Op):
    cdef int propagate(self, GradientSlots grads) except -1:
        if grad_enabled():
            return propagate_composed(self, grads, composed.swiglu, ())
        cdef Array gate_rows, up_rows, grad_rows, grad_gate_rows, grad_up_rows
        cdef TensorBase gate = as_rows(load(self, 0), &gate_rows), up = as_rows(load(self, 1), &up_rows)
        cdef TensorBase grad = as_rows(grads.incoming(self, 0), &grad_rows)
        cdef TensorBase grad_gate = new_rows(gate, &grad_gate_rows), grad_up = new_rows(up, &grad_up_rows)
        kernels_of(grad).swiglu_backward(&grad_gate_rows, &grad_up_rows, &grad_rows, &gate_rows, &up_rows)
        if grads.wants(self, 0):
            grads.add(self, 0, grad_gate)
        if grads.wants(self, 1):
            grads.add(self, 1, grad_up)
        return 0


def swiglu(gate, up):
    """silu(gate) * up in one pass, saving only its operands, which broadcast."""
    cdef TensorBase a = expect_floating("swiglu", "gate", gate), b = expect_tensor("swiglu", up)
    check_matches("swiglu", "up", b, "gate", a)
    cdef Array shaped, out_rows, gate_rows, up_rows
    if not same_shape(&a.array, &b.array):
        broadcast_shapes("swiglu", &shaped, &a.array, &b.array)
        a, b = expanded(a, &shaped), expanded(b, &shaped)
    cdef double started = op_started()
    cdef TensorBase out = new_rows(a, &out_rows)
    _dense = as_rows(a, &gate_rows), as_rows(b, &up_rows)
    kernels_of(out).swiglu(&out_rows, &gate_rows, &up_rows)
    if recording(a, b, None):
        action = SwiGLU.__new__(SwiGLU)
        record(action, out, a, b, None)
        save(action, 0, a)
        save(action, 1, b)
    op_finished(started, "SwiGLU", out, a, b, None)
    return out
