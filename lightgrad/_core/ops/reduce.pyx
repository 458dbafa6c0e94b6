"""Sums, means, norms and extremes over axes, and with them the derivative of broadcasting.

A set of axes is a mask, with bit i for axis i.
"""

cimport cython

from lightgrad.errors import DTypeError, OutOfRangeError

from lightgrad._core.kernels.array cimport Array, element_count, is_complex, is_floating, is_inexact
from lightgrad._core.kernels.codes cimport EQ, FLOAT64, INT64, MAX, MIN, SQRT, SUM, SUM_SQUARES
from lightgrad._core.kernels.devices cimport device
from lightgrad._core.kernels.dtypes cimport dtype_of, parse_dtype
from lightgrad._core.ops.elementwise_binary cimport (
    binary, compared, number, over, selected, times, zeroed_where,
)
from lightgrad._core.ops.views cimport cast, expanded, moved, reshaped
from lightgrad._core.tape.actions cimport Op, Output, read_operand_shape, read_output_shape
from lightgrad._core.tape.gradients cimport batch_axes, put_axis_first
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording, tape_ops
from lightgrad._core.tape.saving cimport load, save
from lightgrad._core.tensor.base cimport expect_tensor, kernels_of, new_tensor
from lightgrad._core.tensor.shapes cimport append_axis, dim_or_axis, parse_axes, set_row_major, shape_of


cdef inline void reduce_shape(Array* reduced, const Array* whole, int mask, bint keepdim) noexcept:
    cdef int axis
    reduced.ndim = 0
    for axis in range(whole.ndim):
        if not mask >> axis & 1:
            append_axis(reduced, whole.shape[axis], 0)
        elif keepdim:
            append_axis(reduced, 1, 0)


cdef TensorBase raw_reduce(ReduceOp op, TensorBase x, int mask, bint keepdim, DType dtype, double divisor):
    cdef Array shaped, kept
    reduce_shape(&shaped, &x.array, mask, keepdim)
    cdef TensorBase out = new_tensor(&shaped, dtype, x.buffer.device)
    reduce_shape(&kept, &x.array, mask, True)
    kept.data, kept.dtype = out.array.data, dtype
    set_row_major(&kept)
    kernels_of(x).reduce(op, &kept, &x.array, divisor)
    return out


cdef class Reduction(Op):
    cdef int mask

    cdef TensorBase with_kept_axes(self, TensorBase reduced):
        cdef Array whole, kept
        read_operand_shape(self, 0, &whole)
        reduce_shape(&kept, &whole, self.mask, True)
        if batch_axes(self, reduced):
            put_axis_first(&kept, reduced.array.shape[0], 0)
        return reduced if reduced.array.ndim in (0, kept.ndim) else reshaped(reduced, &kept)


@cython.final
cdef class Sum(Reduction):
    cdef bint is_mean
    cdef double count

    cdef str op_name(self):
        return "Mean" if self.is_mean else "Sum"

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef Array whole
        read_operand_shape(self, 0, &whole)
        if batch_axes(self, grad):
            put_axis_first(&whole, grad.array.shape[0], 0)
        if self.is_mean:
            grad = over(grad, number(self.count, grad))
        return expanded(self.with_kept_axes(grad), &whole)


cdef TensorBase sum_or_mean(TensorBase x, int mask, bint keepdim, DType dtype, bint is_mean):
    cdef double started = op_started(), count = 1
    cdef int axis
    for axis in range(x.array.ndim if is_mean else 0):
        if mask >> axis & 1:
            count *= x.array.shape[axis]
    cdef TensorBase out = raw_reduce(SUM, x, mask, keepdim, dtype, count)
    cdef Sum action
    if recording(x, None, None):
        action = Sum.__new__(Sum)
        action.mask, action.is_mean, action.count = mask, is_mean, count
        record(action, out, x, None, None)
    op_finished(started, "Mean" if is_mean else "Sum", out, x, None, None)
    return out


cdef TensorBase summed(TensorBase x, int mask, bint keepdim, DType dtype):
    return sum_or_mean(x, mask, keepdim, dtype, False)


cdef object fit_gradient(object gradient, const Output* output):
    """Gives a gradient the shape, type and device of the tensor that was broadcast, promoted or moved."""
    cdef TensorBase grad = <TensorBase>gradient
    if is_complex(grad.array.dtype) != is_complex(output.dtype):
        grad = cast(grad, output.dtype) if is_complex(output.dtype) else grad.real
    cdef Array target
    read_output_shape(output, &target)
    cdef int axis, lead = grad.array.ndim - target.ndim, inner = 0
    for axis in range(target.ndim):
        if target.shape[axis] != grad.array.shape[lead + axis]:
            inner |= 1 << (lead + axis)
    if element_count(&grad.array) == element_count(&target) != 0:
        grad = cast(grad, output.dtype)
    else:
        grad = summed(grad, inner | ((1 << lead) - 1), inner != 0, output.dtype)
    return moved(grad if grad.array.ndim == target.ndim else reshaped(grad, &target), <device>output.device)


tape_ops.fit = fit_gradient


@cython.final
cdef class Extreme(Reduction):
    cdef bint is_max

    cdef str op_name(self):
        return "Amax" if self.is_max else "Amin"

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        # Ties share the gradient equally.
        winners = binary(EQ, load(self, 0), self.with_kept_axes(load(self, 1)))
        ties = raw_reduce(SUM, winners, self.mask, True, INT64, 1)
        return times(over(self.with_kept_axes(grad), ties), winners)


cdef TensorBase extreme(str name, ReduceOp op, object input, object dim, bint keepdim):
    cdef double started = op_started()
    cdef TensorBase x = expect_tensor(name, input)
    cdef int mask = parse_axes(name, dim, x.array.ndim), axis
    for axis in range(x.array.ndim):
        if mask >> axis & 1 and x.array.shape[axis] == 0:
            raise OutOfRangeError(
                f"{name}: dim {axis} of shape {shape_of(&x.array)} is empty, so has no extreme"
            )
    cdef TensorBase out = raw_reduce(op, x, mask, keepdim, x.array.dtype, 1)
    cdef Extreme action
    if recording(x, None, None):
        action = Extreme.__new__(Extreme)
        action.mask, action.is_max = mask, op == MAX
        record(action, out, x, None, None)
        save(action, 0, x)
        save(action, 1, out)
    op_finished(started, "Amax" if op == MAX else "Amin", out, x, None, None)
    return out


@cython.final
cdef class Norm(Reduction):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        length = self.with_kept_axes(load(self, 1))
        at_origin = compared(EQ, length, 0)  # where the subgradient is 0
        length = selected(at_origin, number(1, length), length)
        return times(zeroed_where(at_origin, self.with_kept_axes(grad)), over(load(self, 0), length))


def euclidean_norm(input, dim=None, bint keepdim=False):
    """sqrt(sum(input ** 2)) over `dim`, without forming the squares."""
    cdef double started = op_started()
    cdef TensorBase x = expect_tensor("norm", input)
    if not is_floating(x.array.dtype):
        raise DTypeError(f"norm: needs a floating-point tensor, got {dtype_of(x.array.dtype)}")
    cdef int mask = parse_axes("norm", dim, x.array.ndim)
    cdef TensorBase squares = raw_reduce(SUM_SQUARES, x, mask, keepdim, FLOAT64, 1)
    cdef TensorBase out = new_tensor(&squares.array, x.array.dtype, x.buffer.device)
    kernels_of(x).unary(SQRT, FLOAT64, &out.array, &squares.array)
    cdef Norm action
    if recording(x, None, None):
        action = Norm.__new__(Norm)
        action.mask = mask
        record(action, out, x, None, None)
        save(action, 0, x)
        save(action, 1, out)
    op_finished(started, "Norm", out, x, None, None)
    return out


def sum(input, dim=None, bint keepdim=False, *, dtype=None, axis=None, bint keepdims=False):
    """The sum over `dim` (an axis, several, or None for all). Integers and bools are summed as int64."""
    dim, keepdim = dim_or_axis("sum", dim, axis), keepdim or keepdims
    cdef TensorBase x = expect_tensor("sum", input)
    cdef DType code = <DType>parse_dtype("sum", dtype, x.array.dtype if is_inexact(x.array.dtype) else INT64)
    if dtype is not None:
        x = cast(x, code)
    return summed(x, parse_axes("sum", dim, x.array.ndim), keepdim, code)


def mean(input, dim=None, bint keepdim=False, *, dtype=None, axis=None, bint keepdims=False):
    """The mean over `dim` (an axis, several, or None for all)."""
    dim, keepdim = dim_or_axis("mean", dim, axis), keepdim or keepdims
    cdef TensorBase x = expect_tensor("mean", input)
    cdef DType code = <DType>parse_dtype("mean", dtype, x.array.dtype)
    if not is_inexact(code):
        raise DTypeError(f"mean: needs a floating-point tensor or dtype, got {dtype_of(code)}")
    return sum_or_mean(cast(x, code), parse_axes("mean", dim, x.array.ndim), keepdim, code, True)


def amax(input, dim=None, bint keepdim=False, *, axis=None, bint keepdims=False):
    """The largest value over `dim`. Ties share the gradient."""
    return extreme("amax", MAX, input, dim_or_axis("amax", dim, axis), keepdim or keepdims)


def amin(input, dim=None, bint keepdim=False, *, axis=None, bint keepdims=False):
    """The smallest value over `dim`. Ties share the gradient."""
    return extreme("amin", MIN, input, dim_or_axis("amin", dim, axis), keepdim or keepdims)
