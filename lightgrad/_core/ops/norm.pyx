"""RMSNorm and LayerNorm."""

cimport cython

from lightgrad._core.ops import composed
from lightgrad.errors import ShapeError

from lightgrad._core.kernels.array cimport Array, compute_dtype
from lightgrad._core.ops.operands cimport (
    as_rows, check_matches, expect_floating, new_rows, propagate_composed,
)
from lightgrad._core.tape.actions cimport GradientSlots, Op, has_edge
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording
from lightgrad._core.tape.saving cimport load, save
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport (
    TensorBase, array_or_null, expect_tensor, kernels_of, new_filled, new_like, new_tensor, raw_row_major,
)
from lightgrad._core.tensor.shapes cimport shape_of


@cython.final
cdef class RMSNorm(Op):
    cdef double eps
    cdef bint centred

    cdef str op_name(self):
        return "LayerNorm" if self.centred else "RMSNorm"

    cdef int propagate(self, GradientSlots grads) except -1:
        if grads.wants(self, 2):
            grads.add(self, 2, grads.incoming(self, 0))
        if not (grads.wants(self, 0) or grads.wants(self, 1)):
            return 0
        if grad_enabled():
            form = composed.rms_norm if self.input_count == 1 else composed.weighted_rms_norm
            return propagate_composed(self, grads, form, (self.eps, self.centred))
        cdef Array x_rows, grad_rows, grad_x_rows
        cdef TensorBase x = as_rows(load(self, 0), &x_rows), weight = load(self, 1), inv_rms = load(self, 3)
        cdef TensorBase means = load(self, 4)
        cdef TensorBase grad = as_rows(grads.incoming(self, 0), &grad_rows)
        cdef TensorBase grad_x = new_rows(x, &grad_x_rows) if grads.wants(self, 0) else None
        cdef TensorBase grad_weight = new_like(weight) if grads.wants(self, 1) else None
        if weight is not None:
            weight = raw_row_major(weight, weight.array.dtype)
        kernels_of(grad).rms_norm_backward(
            NULL if grad_x is None else &grad_x_rows, array_or_null(grad_weight), &grad_rows, &x_rows,
            array_or_null(weight), &inv_rms.array, array_or_null(means),
        )
        if grad_x is not None:
            grads.add(self, 0, grad_x)
        if grad_weight is not None:
            grads.add(self, 1, grad_weight)
        return 0


cdef TensorBase per_column(str role, object value, TensorBase x):
    if value is None:
        return None
    cdef TensorBase vector = expect_tensor("rms_norm", value)
    check_matches("rms_norm", role, vector, "the input", x)
    cdef int last = x.array.ndim - 1
    if vector.array.ndim != 1 or last < 0 or vector.array.shape[0] != x.array.shape[last]:
        raise ShapeError(
            f"rms_norm: {role} {shape_of(&vector.array)} does not fit input {shape_of(&x.array)}"
        )
    return vector


def rms_norm(input, weight, double eps, bias=None, bint centred=False):
    """input / sqrt(mean(input ** 2, -1) + eps) * weight + bias. Those two are (n,) or None.

    With `centred`, the input's mean is subtracted first.
    """
    cdef double started = op_started()
    cdef TensorBase x = expect_floating("rms_norm", "the input", input)
    cdef TensorBase scale = per_column("the weight", weight, x), shift = per_column("the bias", bias, x)
    if scale is None and shift is not None:
        scale = new_filled(&shift.array, shift.array.dtype, shift.buffer.device, 1)
    cdef Array x_rows, out_rows, per_row
    cdef TensorBase dense = as_rows(x, &x_rows)
    cdef TensorBase dense_scale = None if scale is None else raw_row_major(scale, scale.array.dtype)
    cdef TensorBase dense_shift = None if shift is None else raw_row_major(shift, shift.array.dtype)
    per_row.ndim, per_row.shape[0] = 1, x_rows.shape[0]
    cdef TensorBase out = new_rows(x, &out_rows)
    cdef TensorBase inv_rms = new_tensor(&per_row, compute_dtype(x.array.dtype), x.buffer.device)
    per_row.ndim, per_row.shape[1] = 2, 2
    cdef TensorBase means = new_tensor(&per_row, inv_rms.array.dtype, x.buffer.device) if centred else None
    kernels_of(dense).rms_norm(
        &out_rows, &inv_rms.array, array_or_null(means), &x_rows, array_or_null(dense_scale),
        array_or_null(dense_shift), eps,
    )
    cdef RMSNorm action
    if recording(x, scale, shift):
        action = RMSNorm.__new__(RMSNorm)
        action.eps, action.centred = eps, centred
        record(action, out, x, scale, shift)
        if has_edge(action, 0) or has_edge(action, 1):
            save(action, 0, x)
            save(action, 1, scale)
            save(action, 3, inv_rms)
            save(action, 4, means)
    op_finished(started, "LayerNorm" if centred else "RMSNorm", out, x, scale, shift)
    return out
