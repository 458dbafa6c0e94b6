"""Maxima and means over windows that slide along the last one, two or three axes, or adapt to them."""

cimport cython
from libc.stdint cimport INT32_MAX, int64_t

from collections.abc import Sequence

from lightgrad._core.ops import composed, reduce
from lightgrad.errors import ArgumentError, ShapeError

from lightgrad._core.kernels.array cimport Array, compute_dtype, element_count
from lightgrad._core.kernels.codes cimport FLOAT32, INT32, INT64
from lightgrad._core.kernels.table cimport Pooling
from lightgrad._core.ops.operands cimport expect_floating
from lightgrad._core.tape.actions cimport Op, read_operand_shape
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording
from lightgrad._core.tape.saving cimport load, save
from lightgrad._core.tensor.base cimport (
    TensorBase, alias_of, kernels_of, new_filled, new_tensor, raw_row_major,
)
from lightgrad._core.tensor.shapes cimport int_tuple, parse_int, set_row_major, shape_of


# The kernels see three axes. An op with fewer uses the last `axes` of them.
cdef struct Plan:
    Pooling pooling
    int axes
    unsigned int generation  # of the input when its shape was read


cdef const Array* as_planes(Array* planes, TensorBase x, int axes) noexcept:
    """Shows a row-major tensor as (planes, depth, height, width)."""
    if x is None:
        return NULL
    cdef int axis, leading = x.array.ndim - axes
    planes.data, planes.dtype, planes.ndim = x.array.data, x.array.dtype, 4
    planes.shape[0] = planes.shape[1] = planes.shape[2] = planes.shape[3] = 1
    for axis in range(x.array.ndim):
        planes.shape[0 if axis < leading else 4 - x.array.ndim + axis] *= x.array.shape[axis]
    set_row_major(planes)
    return planes


cdef inline TensorBase dense_and_wide(TensorBase x):
    return raw_row_major(x, compute_dtype(x.array.dtype))


# Each of the four is linear, or linear once the indices are fixed, and two by two they are adjoint.

cdef class PoolingOp(Op):
    cdef Plan plan

    cdef int record_with(self, const Plan* plan, TensorBase out, TensorBase x, TensorBase indices) except -1:
        self.plan = plan[0]
        record(self, out, x, None, None)
        return save(self, 0, indices)


@cython.final
cdef class MaxPool(PoolingOp):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef Array image
        read_operand_shape(self, 0, &image)
        return spread(grad, load(self, 0), &image, &self.plan)


@cython.final
cdef class MaxPoolBackward(PoolingOp):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        return composed.at_pooled_indices(grad, alias_of(load(self, 0)), self.plan.axes)


@cython.final
cdef class AvgPool(PoolingOp):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef Array image
        read_operand_shape(self, 0, &image)
        return spread(grad, None, &image, &self.plan)


@cython.final
cdef class AvgPoolBackward(PoolingOp):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef Array pooled
        read_operand_shape(self, 0, &pooled)
        return means(grad, &pooled, &self.plan)


cdef object maxima(TensorBase x, const Array* pooled, const Plan* plan, bint return_indices):
    cdef double started = op_started()
    cdef bint recorded = recording(x, None, None)
    cdef TensorBase out = new_tensor(pooled, compute_dtype(x.array.dtype), x.buffer.device), indices = None
    cdef Array x_planes, out_planes, index_planes
    as_planes(&x_planes, x, plan.axes)
    cdef bint fits_int32 = out.array.dtype == FLOAT32 and x_planes.strides[0] <= INT32_MAX
    if return_indices or recorded:
        indices = new_tensor(pooled, INT32 if fits_int32 and not return_indices else INT64, x.buffer.device)
    cdef TensorBase dense
    if element_count(pooled) != 0:
        dense = dense_and_wide(x)
        kernels_of(dense).max_pool(
            as_planes(&out_planes, out, plan.axes), as_planes(&index_planes, indices, plan.axes),
            as_planes(&x_planes, dense, plan.axes), &plan.pooling,
        )
    out = raw_row_major(out, x.array.dtype)
    if recorded:
        (<MaxPool>MaxPool.__new__(MaxPool)).record_with(plan, out, x, indices)
    op_finished(started, "MaxPool", out, x, None, None)
    return (out, indices) if return_indices else out


cdef TensorBase means(TensorBase x, const Array* pooled, const Plan* plan):
    cdef double started = op_started()
    cdef TensorBase out = new_tensor(pooled, compute_dtype(x.array.dtype), x.buffer.device), dense
    cdef Array x_planes, out_planes
    if element_count(pooled) != 0:
        dense = dense_and_wide(x)
        kernels_of(dense).average_pool(
            as_planes(&out_planes, out, plan.axes), as_planes(&x_planes, dense, plan.axes), &plan.pooling
        )
    out = raw_row_major(out, x.array.dtype)
    if recording(x, None, None):
        (<AvgPool>AvgPool.__new__(AvgPool)).record_with(plan, out, x, None)
    op_finished(started, "AvgPool", out, x, None, None)
    return out


cdef TensorBase spread(TensorBase grad, TensorBase indices, const Array* image, const Plan* plan):
    """The image's gradient, in the wide type: of the maxima at `indices`, or without them of the means."""
    cdef double started = op_started()
    cdef TensorBase dense = dense_and_wide(grad), out
    cdef Array out_planes, grad_planes, index_planes
    if element_count(&grad.array) == 0:
        out = new_filled(image, dense.array.dtype, grad.buffer.device, 0)
    else:
        out = new_tensor(image, dense.array.dtype, grad.buffer.device)
        as_planes(&out_planes, out, plan.axes)
        as_planes(&grad_planes, dense, plan.axes)
        if indices is None:
            kernels_of(out).average_pool_backward(&out_planes, &grad_planes, &plan.pooling)
        else:
            as_planes(&index_planes, indices, plan.axes)
            kernels_of(out).max_pool_backward(&out_planes, &grad_planes, &index_planes, &plan.pooling)
    cdef PoolingOp action
    if recording(grad, None, None):
        if indices is None:
            action = AvgPoolBackward.__new__(AvgPoolBackward)
        else:
            action = MaxPoolBackward.__new__(MaxPoolBackward)
        action.record_with(plan, out, grad, indices)
    name = "AvgPoolBackward" if indices is None else "MaxPoolBackward"
    op_finished(started, name, out, grad, indices, None)
    return out


# Arguments.

cdef TensorBase begin_plan(str op, int axes, object input, Plan* plan, Array* pooled):
    if not 1 <= axes <= 3:
        raise ArgumentError(f"{op}: pools 1 to 3 axes, not {axes}")
    cdef TensorBase x = expect_floating(op, "the input", input)
    if x.array.ndim != axes + 1 and x.array.ndim != axes + 2:
        raise ShapeError(f"{op}: the input must have {axes + 1} or {axes + 2} axes, got {shape_of(&x.array)}")
    cdef int axis
    for axis in range(x.array.ndim - axes, x.array.ndim):
        if x.array.shape[axis] == 0:
            size = shape_of(&x.array)[x.array.ndim - axes:]
            raise ShapeError(f"{op}: there is nothing to pool in size {size}")
    for axis in range(3):
        plan.pooling.kernel[axis] = plan.pooling.stride[axis] = plan.pooling.dilation[axis] = 1
        plan.pooling.padding[axis] = 0
    plan.axes, plan.pooling.count_padding, plan.pooling.divisor = axes, True, 0
    pooled[0], plan.generation = x.array, x.generation
    return x


cdef TensorBase unchanged(str op, TensorBase x, const Plan* plan):
    """Reading a size can run Python code."""
    if x.generation != plan.generation:
        raise ArgumentError(f"{op}: the input's .data was replaced while the sizes were being read")
    return x


cdef int per_axis(str op, str role, object sizes, int axes, int64_t least, int64_t* three) except -1:
    """Reads one size for all axes, or one for each, into the last of `three`."""
    cdef tuple given = (sizes,) if type(sizes) is int or not isinstance(sizes, Sequence) else tuple(sizes)
    cdef bint fits = len(given) == 1 or len(given) == axes
    cdef int axis
    for axis in range(axes if fits else 0):
        three[3 - axes + axis] = parse_int(op, role, given[axis % len(given)])
        fits = fits and least <= three[3 - axes + axis] <= INT32_MAX
    if not fits:
        raise ArgumentError(
            f"{op}: {role} must be one or {axes} integers of at least {least} and below 2**31, got {sizes}"
        )
    return 0


cdef int plan_sliding(str op, Plan* plan, Array* pooled, object kernel_size, object stride, object padding,
                      object dilation, bint ceil_mode) except -1:
    cdef Pooling* p = &plan.pooling
    cdef int axes = plan.axes, axis
    if stride is None or (isinstance(stride, (tuple, list)) and len(stride) == 0):
        stride = kernel_size
    per_axis(op, "kernel_size", kernel_size, axes, 1, p.kernel)
    per_axis(op, "stride", stride, axes, 1, p.stride)
    per_axis(op, "padding", padding, axes, 0, p.padding)
    per_axis(op, "dilation", dilation, axes, 1, p.dilation)
    cdef int64_t padded[3]
    cdef int64_t spans[3]
    cdef int64_t length, room, windows
    cdef bint fits = True
    for axis in range(3 - axes, 3):
        if 2 * p.padding[axis] > p.kernel[axis]:
            raise ArgumentError(f"{op}: padding {padding} must be at most half of kernel_size {kernel_size}")
        length = pooled.shape[pooled.ndim - 3 + axis]
        padded[axis], spans[axis] = length + 2 * p.padding[axis], p.dilation[axis] * (p.kernel[axis] - 1) + 1
        room = padded[axis] - spans[axis] + (p.stride[axis] - 1 if ceil_mode else 0)
        windows = room // p.stride[axis] + 1
        if ceil_mode and (windows - 1) * p.stride[axis] >= length + p.padding[axis]:
            windows -= 1  # the last would miss the input
        pooled.shape[pooled.ndim - 3 + axis], fits = windows, fits and room >= 0
    if not fits:
        raise ShapeError(
            f"{op}: a window that spans {int_tuple(axes, spans + 3 - axes)} does not fit the padded input of "
            f"size {int_tuple(axes, padded + 3 - axes)}"
        )
    return 0


cdef int plan_adaptive(str op, Plan* plan, Array* pooled, object output_size) except -1:
    cdef int axes = plan.axes, axis
    cdef int64_t bins[3]
    if type(output_size) is not int and isinstance(output_size, Sequence) and len(output_size) == axes:
        lengths = shape_of(pooled)[pooled.ndim - axes:]
        output_size = [kept if size is None else size for size, kept in zip(output_size, lengths)]
    per_axis(op, "output_size", output_size, axes, 0, bins)
    for axis in range(3 - axes, 3):
        plan.pooling.kernel[axis], pooled.shape[pooled.ndim - 3 + axis] = 0, bins[axis]
    return 0


cdef TensorBase averaged(TensorBase x, const Array* pooled, const Plan* plan):
    """The mean of a whole image is a plain reduction, whose gradient takes no memory."""
    cdef const Pooling* p = &plan.pooling
    cdef int axis, place
    for axis in range(3 - plan.axes, 3):
        place = pooled.ndim - 3 + axis
        if pooled.shape[place] != 1 or p.padding[axis] or p.kernel[axis] not in (0, x.array.shape[place]):
            return means(x, pooled, plan)
    return means(x, pooled, plan) if p.divisor else reduce.mean(x, (-3, -2, -1)[3 - plan.axes:], True)


def max_pool(str op not None, int axes, input, kernel_size, stride, padding, dilation, bint ceil_mode,
             bint return_indices):
    cdef Plan plan
    cdef Array pooled
    cdef TensorBase x = begin_plan(op, axes, input, &plan, &pooled)
    plan_sliding(op, &plan, &pooled, kernel_size, stride, padding, dilation, ceil_mode)
    return maxima(unchanged(op, x, &plan), &pooled, &plan, return_indices)


def avg_pool(str op not None, int axes, input, kernel_size, stride, padding, bint ceil_mode,
             bint count_include_pad, divisor_override):
    cdef Plan plan
    cdef Array pooled
    cdef TensorBase x = begin_plan(op, axes, input, &plan, &pooled)
    plan_sliding(op, &plan, &pooled, kernel_size, stride, padding, 1, ceil_mode)
    plan.pooling.count_padding = count_include_pad
    if divisor_override is not None:
        plan.pooling.divisor = parse_int(op, "divisor_override", divisor_override)
        if plan.pooling.divisor == 0:
            raise ArgumentError(f"{op}: divisor_override must not be 0")
    return averaged(unchanged(op, x, &plan), &pooled, &plan)


def adaptive_max_pool(str op not None, int axes, input, output_size, bint return_indices):
    cdef Plan plan
    cdef Array pooled
    cdef TensorBase x = begin_plan(op, axes, input, &plan, &pooled)
    plan_adaptive(op, &plan, &pooled, output_size)
    return maxima(unchanged(op, x, &plan), &pooled, &plan, return_indices)


def adaptive_avg_pool(str op not None, int axes, input, output_size):
    cdef Plan plan
    cdef Array pooled
    cdef TensorBase x = begin_plan(op, axes, input, &plan, &pooled)
    plan_adaptive(op, &plan, &pooled, output_size)
    return averaged(unchanged(op, x, &plan), &pooled, &plan)
