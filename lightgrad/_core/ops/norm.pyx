"""Normalisations: RMSNorm and LayerNorm over rows, BatchNorm and GroupNorm over channels."""

cimport cython
from libc.stdint cimport int64_t

from lightgrad._core.ops import composed
from lightgrad.errors import ArgumentError, ShapeError

from lightgrad._core.kernels.array cimport Array, compute_dtype, element_count, is_floating, item_size
from lightgrad._core.kernels.codes cimport DType
from lightgrad._core.kernels.dtypes cimport dtype_of
from lightgrad._core.kernels.table cimport INV_STD, MEAN, SQUARES, STATISTIC_COUNT, ChannelNormProblem
from lightgrad._core.ops.operands cimport (
    as_rows, check_matches, expect_floating, new_rows, propagate_composed,
)
from lightgrad._core.tape.actions cimport GradientSlots, Op, has_edge
from lightgrad._core.tape.gradients cimport may_overwrite_incoming
from lightgrad._core.tape.observers cimport op_finished, op_started, report
from lightgrad._core.tape.recording cimport record, recording
from lightgrad._core.tape.saving cimport load, save
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport (
    TensorBase, array_or_null, check_same_device, check_writable, expect_tensor, kernels_of, new_filled,
    new_like, new_tensor, raw_copy, raw_row_major, tensor_over,
)
from lightgrad._core.tensor.shapes cimport (
    append_axis, may_overlap, parse_axes, parse_int, set_row_major, shape_of,
)


@cython.final
cdef class RMSNorm(Op):
    cdef double eps
    cdef bint centred

    cdef str op_name(self):
        return "LayerNorm" if self.centred else "RMSNorm"

    cdef int propagate(self, GradientSlots grads) except -1:
        if grad_enabled():
            form = composed.rms_norm if self.input_count == 1 else composed.weighted_rms_norm
            if grads.wants(self, 2):
                grads.add(self, 2, grads.incoming(self, 0))
            if grads.wants(self, 0) or grads.wants(self, 1):
                propagate_composed(self, grads, form, (self.eps, self.centred))
            return 0
        if not (grads.wants(self, 0) or grads.wants(self, 1)):
            return grads.add(self, 2, grads.incoming(self, 0)) if grads.wants(self, 2) else 0
        cdef Array x_rows, grad_rows, grad_x_rows
        cdef TensorBase x = as_rows(load(self, 0), &x_rows), weight = load(self, 1), inv_rms = load(self, 3)
        cdef TensorBase means = load(self, 4)
        cdef bint reusable = may_overwrite_incoming(grads, self)
        cdef TensorBase grad = as_rows(grads.incoming(self, 0), &grad_rows), grad_x = None
        if grads.wants(self, 0):
            grad_x = as_rows(grad if reusable else new_like(x), &grad_x_rows)
        cdef TensorBase grad_weight = new_like(weight) if grads.wants(self, 1) else None
        cdef TensorBase grad_bias = new_like(weight) if grads.wants(self, 2) else None
        if weight is not None:
            weight = raw_row_major(weight, weight.array.dtype)
        kernels_of(grad).rms_norm_backward(
            NULL if grad_x is None else &grad_x_rows, array_or_null(grad_weight), array_or_null(grad_bias),
            &grad_rows, &x_rows, array_or_null(weight), &inv_rms.array, array_or_null(means),
        )
        return add_each(self, grads, grad_x, grad_weight, grad_bias)


cdef int add_each(Op action, GradientSlots grads, TensorBase x, TensorBase weight, TensorBase bias) except -1:
    if grads.wants(action, 0):
        grads.add(action, 0, x)
    if grads.wants(action, 1):
        grads.add(action, 1, weight)
    if grads.wants(action, 2):
        grads.add(action, 2, bias)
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


cdef inline bint fits_rows(object value, TensorBase x):
    if not isinstance(value, TensorBase):
        return value is None
    cdef const Array* vector = &(<TensorBase>value).array
    cdef int64_t columns = x.array.shape[x.array.ndim - 1]
    return vector.dtype == x.array.dtype and vector.ndim == 1 and vector.shape[0] == columns


def is_row_norm(input, normalized_shape, weight, bias):
    """Whether these ask for a norm along the last axis in one floating type, which needs no other checks."""
    if not (isinstance(input, TensorBase) and isinstance(normalized_shape, (tuple, list))):
        return False
    cdef TensorBase x = <TensorBase>input
    if len(normalized_shape) != 1 or x.array.ndim == 0 or not is_floating(x.array.dtype):
        return False
    columns = normalized_shape[0]
    return columns == x.array.shape[x.array.ndim - 1] and fits_rows(weight, x) and fits_rows(bias, x)


def rms_norm(input, weight, double eps):
    """input / sqrt(mean(input ** 2, -1) + eps) * weight, which is (n,) or None."""
    return normalized_rows(input, weight, None, eps, False)


def layer_norm(input, weight, bias, double eps):
    """`rms_norm` of the input less its mean, plus the bias. The input may be overwritten before backward."""
    return normalized_rows(input, weight, bias, eps, True)


cdef TensorBase normalized_rows(object input, object weight, object bias, double eps, bint centred):
    cdef double started = op_started()
    cdef TensorBase x = expect_floating("rms_norm", "the input", input)
    cdef TensorBase scale = per_column("the weight", weight, x), shift = per_column("the bias", bias, x)
    if scale is None and shift is not None:
        scale = new_filled(&shift.array, shift.array.dtype, shift.buffer.device, 1)
    cdef Array x_rows, out_rows, copy_rows, per_row
    cdef TensorBase dense = as_rows(x, &x_rows)
    cdef TensorBase dense_scale = None if scale is None else raw_row_major(scale, scale.array.dtype)
    cdef TensorBase dense_shift = None if shift is None else raw_row_major(shift, shift.array.dtype)
    per_row.ndim, per_row.shape[0] = 1, x_rows.shape[0]
    cdef TensorBase out = new_rows(x, &out_rows)
    cdef TensorBase inv_rms = new_tensor(&per_row, compute_dtype(x.array.dtype), x.buffer.device)
    per_row.ndim, per_row.shape[1] = 2, 2
    cdef TensorBase means = new_tensor(&per_row, inv_rms.array.dtype, x.buffer.device) if centred else None
    cdef TensorBase x_copy = new_rows(x, &copy_rows) if centred and recording(x, scale, None) else None
    kernels_of(dense).rms_norm(
        &out_rows, NULL if x_copy is None else &copy_rows, &inv_rms.array, array_or_null(means), &x_rows,
        array_or_null(dense_scale), array_or_null(dense_shift), eps,
    )
    cdef RMSNorm action
    if recording(x, scale, shift):
        action = RMSNorm.__new__(RMSNorm)
        action.eps, action.centred = eps, centred
        record(action, out, x, scale, shift)
        if has_edge(action, 0) or has_edge(action, 1):
            if x_copy is not None:  # it stands for x on the tape too
                x_copy.uid, x_copy.entry, x_copy.output_index = x.uid, x.entry, x.output_index
            save(action, 0, x if x_copy is None else x_copy)
            save(action, 1, scale)
            save(action, 3, inv_rms)
            save(action, 4, means)
    op_finished(started, "LayerNorm" if centred else "RMSNorm", out, x, scale, shift)
    return out


# Over channels.

cdef const Array* by_channel(Array* shown, TensorBase x, int first=1, int stop=2) noexcept:
    """Shows a row-major tensor as (batch, channels, positions). Its axes [first, stop) are the channels."""
    if x is None:
        return NULL
    cdef int axis
    shown.data, shown.dtype, shown.ndim = x.array.data, x.array.dtype, 3
    shown.shape[0] = shown.shape[1] = shown.shape[2] = 1
    for axis in range(x.array.ndim):
        shown.shape[(axis >= first) + (axis >= stop)] *= x.array.shape[axis]
    set_row_major(shown)
    return shown


cdef inline TensorBase dense_or_none(TensorBase x, DType dtype):
    return None if x is None else raw_row_major(x, dtype)


cdef TensorBase new_statistics(TensorBase x, int64_t sets):
    cdef Array shaped
    shaped.ndim, shaped.shape[0], shaped.shape[1] = 2, STATISTIC_COUNT, sets
    return new_tensor(&shaped, compute_dtype(x.array.dtype), x.buffer.device)


cdef inline ChannelNormProblem plain_problem(const Array* x, TensorBase statistics) noexcept:
    cdef ChannelNormProblem problem
    problem.x, problem.statistics, problem.groups, problem.frozen = x, &statistics.array, 0, False
    problem.weight = problem.bias = problem.running_mean = problem.running_var = NULL
    problem.momentum = problem.eps = 0
    return problem


@cython.final
cdef class ChannelNorm(Op):
    cdef int64_t groups
    cdef double eps
    cdef bint frozen

    cdef str op_name(self):
        return "GroupNorm" if self.groups else "BatchNorm"

    cdef int propagate(self, GradientSlots grads) except -1:
        cdef TensorBase x = load(self, 0), statistics = load(self, 3)
        if grad_enabled():
            if grads.wants(self, 2):
                grads.add(self, 2, composed.channel_sums(grads.incoming(self, 0)))
            if grads.wants(self, 0) or grads.wants(self, 1):
                form = composed.channel_norm if self.input_count == 1 else composed.weighted_channel_norm
                known = (statistics[<int>MEAN], statistics[<int>INV_STD]) if self.frozen else None
                propagate_composed(self, grads, form, (self.groups, self.eps, known))
            return 0
        cdef Array x_shown, grad_shown, grad_x_shown
        x = raw_row_major(x, x.array.dtype)
        cdef TensorBase weight = dense_or_none(load(self, 1), statistics.array.dtype)
        cdef bint reusable = may_overwrite_incoming(grads, self)
        cdef TensorBase grad = raw_row_major(grads.incoming(self, 0), x.array.dtype)
        cdef TensorBase grad_x = None if not grads.wants(self, 0) else grad if reusable else new_like(x)
        cdef TensorBase grad_weight = None, grad_bias = None
        if grads.wants(self, 1) or grads.wants(self, 2):
            grad_weight, grad_bias = new_like(weight), new_like(weight)
        cdef ChannelNormProblem problem = plain_problem(by_channel(&x_shown, x), statistics)
        problem.groups, problem.frozen, problem.weight = self.groups, self.frozen, array_or_null(weight)
        kernels_of(x).channel_norm_backward(
            by_channel(&grad_x_shown, grad_x), array_or_null(grad_weight), array_or_null(grad_bias),
            by_channel(&grad_shown, grad), &problem,
        )
        return add_each(self, grads, grad_x, grad_weight, grad_bias)


cdef TensorBase with_channels(str op, object input):
    cdef TensorBase x = expect_floating(op, "the input", input)
    if x.array.ndim < 2:
        raise ShapeError(f"{op}: the input must be (batch, channels, ...), got shape {shape_of(&x.array)}")
    return x


cdef TensorBase per_channel(str op, str role, object value, TensorBase x):
    if value is None:
        return None
    cdef TensorBase vector = expect_floating(op, role, value)
    if vector.array.ndim != 1 or vector.array.shape[0] != x.array.shape[1]:
        raise ShapeError(f"{op}: {role} must have shape ({x.array.shape[1]},), got {shape_of(&vector.array)}")
    check_same_device(op, x, vector)
    return vector


cdef inline bint overlap(TensorBase a, TensorBase b) noexcept:
    return a is not None and b is not None and may_overlap(&a.array, &b.array)


cdef TensorBase to_update(TensorBase running, DType wide, bint shared):
    """What the kernel writes to: the running statistic itself if it can, and else a copy."""
    if running is None:
        return None
    check_writable("batch_norm", running)
    return raw_copy(running, wide) if shared else raw_row_major(running, wide)


cdef int finish_update(TensorBase running, TensorBase updated) except -1:
    if running is None:
        return 0
    cdef double started = op_started()
    running.buffer.version += 1
    if updated is not running:
        kernels_of(running).copy(&running.array, &updated.array)
    return op_finished(started, "Write", running, None, None, None)


cdef TensorBase normalized_channels(TensorBase x, int64_t groups, TensorBase weight, TensorBase bias,
                                    TensorBase mean, TensorBase variance, bint frozen, double momentum,
                                    double eps):
    cdef DType wide = compute_dtype(x.array.dtype)
    if element_count(&x.array) == 0:
        return composed.scale_and_shift(x.clone(), weight, bias).to(dtype_of(x.array.dtype))
    if frozen and recording(mean, variance, None):
        unit = composed.channel_norm(x, 0, eps, (mean, (variance.to(dtype_of(wide)) + eps).rsqrt()))
        return composed.scale_and_shift(unit, weight, bias).to(dtype_of(x.array.dtype))
    cdef double started = op_started()
    if weight is None and bias is not None:
        weight = new_filled(&bias.array, wide, bias.buffer.device, 1)
    cdef TensorBase dense = raw_row_major(x, x.array.dtype), out = new_like(x)
    cdef TensorBase scale = dense_or_none(weight, wide), shift = dense_or_none(bias, wide)
    cdef TensorBase statistics = new_statistics(x, x.array.shape[0] * groups if groups else x.array.shape[1])
    cdef TensorBase new_mean, new_variance
    cdef bint shared = overlap(mean, variance)
    if frozen:
        new_mean, new_variance = raw_row_major(mean, wide), raw_row_major(variance, wide)
    else:
        for operand in (dense, scale, shift):
            shared = shared or overlap(mean, <TensorBase>operand) or overlap(variance, <TensorBase>operand)
        new_mean, new_variance = to_update(mean, wide, shared), to_update(variance, wide, shared)

    cdef Array x_shown, out_shown
    cdef ChannelNormProblem problem = plain_problem(by_channel(&x_shown, dense), statistics)
    problem.weight, problem.bias = array_or_null(scale), array_or_null(shift)
    problem.running_mean, problem.running_var = array_or_null(new_mean), array_or_null(new_variance)
    problem.groups, problem.frozen, problem.momentum, problem.eps = groups, frozen, momentum, eps
    kernels_of(dense).channel_norm(by_channel(&out_shown, out), &problem)

    cdef ChannelNorm action
    if recording(x, weight, bias):
        action = ChannelNorm.__new__(ChannelNorm)
        action.groups, action.eps, action.frozen = groups, eps, frozen
        record(action, out, x, weight, bias)
        save(action, 0, x)
        save(action, 1, weight)
        save(action, 3, statistics)
    if started:
        name = "GroupNorm" if groups else "BatchNorm"
        report(started, name, None, (out,), (x, weight, bias, mean, variance))
    if not frozen:
        finish_update(mean, new_mean)
        finish_update(variance, new_variance)
    return out


def batch_norm(input, running_mean, running_var, weight, bias, bint training, double momentum, double eps):
    cdef str op = "batch_norm"
    cdef TensorBase x = with_channels(op, input)
    cdef TensorBase mean = per_channel(op, "running_mean", running_mean, x)
    cdef TensorBase variance = per_channel(op, "running_var", running_var, x)
    cdef TensorBase scale = per_channel(op, "weight", weight, x), shift = per_channel(op, "bias", bias, x)
    if eps < 0 or (training and eps == 0):
        raise ArgumentError(f"{op}: eps must be positive, got {eps}")
    if training and element_count(&x.array) == x.array.shape[1] != 0:
        raise ShapeError(f"{op}: training needs more than one value per channel, got {shape_of(&x.array)}")
    if not training and (mean is None or variance is None):
        raise ArgumentError(f"{op}: needs running_mean and running_var unless training")
    return normalized_channels(x, 0, scale, shift, mean, variance, not training, momentum, eps)


def group_norm(input, num_groups, weight, bias, double eps):
    cdef str op = "group_norm"
    cdef int64_t groups = parse_int(op, "num_groups", num_groups)
    cdef TensorBase x = with_channels(op, input)
    cdef TensorBase scale = per_channel(op, "weight", weight, x), shift = per_channel(op, "bias", bias, x)
    if groups < 1 or x.array.shape[1] % groups:
        raise ShapeError(f"{op}: {x.array.shape[1]} channels do not divide into {groups} groups")
    return normalized_channels(x, groups, scale, shift, None, None, False, 0, eps)


cdef TensorBase with_axes_last(TensorBase x, int mask):
    cdef Array layout = x.array
    cdef int axis, masked
    layout.ndim = 0
    for masked in range(2):
        for axis in range(x.array.ndim):
            if mask >> axis & 1 == masked:
                append_axis(&layout, x.array.shape[axis], x.array.strides[axis])
    return tensor_over(x.buffer, &layout)


def squared_deviations(input, dim):
    """The sum over `dim` of (input - mean) ** 2, in the wide type and with all axes. Nothing is recorded."""
    cdef double started = op_started()
    cdef TensorBase x = expect_floating("var", "the input", input), dense = x
    cdef int mask = parse_axes("var", dim, x.array.ndim), axis, first = 0, stop = 0, kept = 0
    cdef Array shown, result = x.array
    for axis in range(x.array.ndim):
        if mask >> axis & 1:
            result.shape[axis] = 1
        else:
            first, stop, kept = first if kept else axis, axis + 1, kept + 1
    if element_count(&x.array) == 0:
        return new_filled(&result, compute_dtype(x.array.dtype), x.buffer.device, 0)
    if stop - first != kept:
        dense, first, stop = with_axes_last(x, mask), 0, kept
    dense = raw_row_major(dense, x.array.dtype)
    by_channel(&shown, dense, first, stop)
    cdef TensorBase statistics = new_statistics(x, shown.shape[1])
    cdef ChannelNormProblem problem = plain_problem(&shown, statistics)
    kernels_of(x).channel_norm(NULL, &problem)
    set_row_major(&result)
    result.dtype = statistics.array.dtype
    result.data = statistics.array.data + <int>SQUARES * shown.shape[1] * item_size(result.dtype)
    cdef TensorBase out = tensor_over(statistics.buffer, &result)
    op_finished(started, "SquaredDeviations", out, x, None, None)
    return out
