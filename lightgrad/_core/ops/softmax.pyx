"""Softmax and its logarithm."""

cimport cython
from libc.stdint cimport int64_t

from lightgrad._core.ops import composed

from lightgrad._core.kernels.array cimport Array
from lightgrad._core.kernels.codes cimport DType
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.dtypes cimport parse_dtype
from lightgrad._core.ops.elementwise_binary cimport minus, times
from lightgrad._core.ops.operands cimport as_rows, expect_floating
from lightgrad._core.ops.reduce cimport summed
from lightgrad._core.ops.views cimport cast, copied, flattened_to_rows, reshaped, swapped
from lightgrad._core.tape.actions cimport GradientSlots, Op
from lightgrad._core.tape.gradients cimport Gradients, batch_axes, may_overwrite_incoming
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording
from lightgrad._core.tape.saving cimport load, save
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport (
    TensorBase, alias_of, expect_tensor, kernels_of, new_like, raw_row_major,
)
from lightgrad._core.tensor.shapes cimport dim_or_axis, parse_axis, parse_int, set_row_major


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

    cdef int propagate(self, GradientSlots grads) except -1:
        if grad_enabled() or (<Gradients>grads).batch or not grads.wants(self, 0):
            return Op.propagate(self, grads)
        cdef bint reusable = may_overwrite_incoming(grads, self)
        cdef Array result_rows, grad_rows, out_rows
        cdef TensorBase grad = around_axis(grads.incoming(self, 0), self.axis, &grad_rows)
        cdef TensorBase out = around_axis(load(self, 0), self.axis, &out_rows)
        cdef TensorBase result = around_axis(grad if reusable else new_like(out), self.axis, &result_rows)
        kernels_of(out).softmax_backward(&result_rows, &grad_rows, &out_rows, self.log)
        return grads.add(self, 0, result)

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef TensorBase out = load(self, 0)
        cdef int axes = 1 << (self.axis + batch_axes(self, grad)) if out.array.ndim else 0
        if self.log:
            out = out if grad_enabled() else alias_of(out)  # a saved tensor has no methods
            return composed.log_softmax_gradient(grad, out, summed(grad, axes, True, grad.array.dtype))
        return times(out, minus(grad, summed(times(grad, out), axes, True, grad.array.dtype)))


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
