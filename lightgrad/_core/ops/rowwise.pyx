"""Fused ops along the last axis: softmax, RMSNorm, LayerNorm and SwiGLU."""

cimport cython
from libc.stdint cimport int64_t

from lightgrad._core.ops import composed
from lightgrad.errors import ShapeError

from lightgrad._core.actions cimport GradientSlots, Op, has_edge
from lightgrad._core.array cimport Array, DType, compute_dtype
from lightgrad._core.devices cimport CPU
from lightgrad._core.dtypes cimport parse_dtype
from lightgrad._core.observers cimport op_finished, op_started
from lightgrad._core.ops.arithmetic cimport minus, times
from lightgrad._core.ops.fused cimport (
    as_rows, check_matches, expect_floating, new_rows, propagate_composed,
)
from lightgrad._core.ops.reductions cimport summed
from lightgrad._core.ops.views cimport cast, copied, expanded, flattened_to_rows, reshaped, swapped
from lightgrad._core.recording cimport record, recording
from lightgrad._core.saving cimport load, save
from lightgrad._core.shapes cimport (
    broadcast_shapes, dim_or_axis, parse_axis, parse_int, same_shape, set_row_major, shape_of,
)
from lightgrad._core.tensor cimport (
    TensorBase, array_or_null, expect_tensor, kernels_of, new_filled, new_like, new_tensor, raw_row_major,
)
from lightgrad._core.threads cimport grad_enabled


cdef enum:
    FEWEST_COLUMNS = 4  # with fewer elements after the axis, transposing beats leaving lanes idle
    NARROW = 7  # and so it does for many rows of up to this length
    MANY_ROWS = 256


cdef inline int64_t size_of_axes(TensorBase x, int first, int end) noexcept:
    cdef int64_t size = 1
    cdef int axis
    for axis in range(first, end):
        size *= x.array.shape[axis]
    return size


cdef TensorBase around_axis(TensorBase x, int axis, Array* shown):
    """As `as_rows` for the last axis. Shows `x` as row-major (outer, n, inner) for any other."""
    if axis >= x.array.ndim - 1:
        return as_rows(x, shown)
    x = raw_row_major(x, x.array.dtype)
    shown.data, shown.dtype, shown.ndim = x.array.data, x.array.dtype, 3
    shown.shape[0], shown.shape[1] = size_of_axes(x, 0, axis), x.array.shape[axis]
    shown.shape[2] = size_of_axes(x, axis + 1, x.array.ndim)
    set_row_major(shown)
    return x


@cython.final
cdef class Softmax(Op):
    cdef bint log
    cdef int axis

    cdef str op_name(self):
        return "LogSoftmax" if self.log else "Softmax"

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef TensorBase out = load(self, 0)
        cdef int axes = 1 << self.axis if out.array.ndim else 0
        if grad_enabled() and self.log:
            return composed.log_softmax_gradient(grad, out, summed(grad, axes, True, grad.array.dtype))
        if grad_enabled():
            return times(out, minus(grad, summed(times(grad, out), axes, True, grad.array.dtype)))
        cdef Array result_rows, grad_rows, out_rows
        cdef TensorBase result = around_axis(new_like(out), self.axis, &result_rows)
        grad, out = around_axis(grad, self.axis, &grad_rows), around_axis(out, self.axis, &out_rows)
        kernels_of(out).softmax_backward(&result_rows, &grad_rows, &out_rows, self.log)
        return result


cdef TensorBase run_softmax(TensorBase x, int axis, bint log):
    cdef double started = op_started()
    cdef Array out_rows, x_rows
    cdef TensorBase out = around_axis(new_like(x), axis, &out_rows), dense = around_axis(x, axis, &x_rows)
    kernels_of(dense).softmax(&out_rows, &x_rows, log)
    cdef Softmax action
    if recording(x, None, None):
        action = Softmax.__new__(Softmax)
        action.log, action.axis = log, axis
        record(action, out, x, None, None)
        save(action, 0, out)
    op_finished(started, "LogSoftmax" if log else "Softmax", out, x, None, None)
    return out


cdef inline bint has_many_narrow_rows(TensorBase x) noexcept:
    cdef int last = x.array.ndim - 1
    return last > 0 and 0 < x.array.shape[last] <= NARROW and size_of_axes(x, 0, last) >= MANY_ROWS


cdef TensorBase softmax_along(str op, object input, object dim, object dtype, bint log):
    cdef TensorBase x = expect_tensor(op, input)
    dim = parse_int(op, "dim", dim)  # before looking at x, which an `__index__` could change
    x = expect_floating(op, "the input", cast(x, <DType>parse_dtype(op, dtype, x.array.dtype)))
    cdef int axis = parse_axis(op, dim, x.array.ndim), last = x.array.ndim - 1
    if axis == last and x.buffer.device is CPU and has_many_narrow_rows(x):
        columns = run_softmax(swapped(flattened_to_rows(x), 0, 1), 0, log)
        return copied(reshaped(swapped(columns, 0, 1), &x.array), x.array.dtype)
    if axis >= last or (x.buffer.device is CPU and size_of_axes(x, axis + 1, last + 1) >= FEWEST_COLUMNS):
        return run_softmax(x, axis, log)
    return copied(swapped(run_softmax(swapped(x, axis, last), last, log), axis, last), x.array.dtype)


def softmax(input, dim=None, dtype=None, *, axis=None):
    """exp(input), scaled to sum to 1 along `dim`."""
    return softmax_along("softmax", input, dim_or_axis("softmax", dim, axis), dtype, False)


def log_softmax(input, dim=None, dtype=None, *, axis=None):
    """log(softmax(input, dim)), without the overflow."""
    return softmax_along("log_softmax", input, dim_or_axis("log_softmax", dim, axis), dtype, True)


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
