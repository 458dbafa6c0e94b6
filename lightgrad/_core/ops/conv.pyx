"""Convolutions.

sum(conv(x, weight) * y) is linear in each of y, x and the weight. Its derivative by any one of them is a
kernel of the other two, so the three kernels are also all of each other's derivatives.
"""

cimport cython
from libc.stdint cimport int64_t

from lightgrad.errors import ArgumentError, ShapeError

from lightgrad._core.kernels.array cimport Array, element_count
from lightgrad._core.kernels.table cimport ConvSettings
from lightgrad._core.ops.operands cimport check_matches, expect_floating
from lightgrad._core.ops.reduce cimport summed
from lightgrad._core.tape.actions cimport GradientSlots, Op, has_edge, read_operand_shape
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording
from lightgrad._core.tape.saving cimport load, save
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport (
    TensorBase, array_or_null, expect_tensor, kernels_of, new_tensor, raw_row_major,
)
from lightgrad._core.tensor.shapes cimport COUNT_BITS, parse_int, shape_of


# What a kernel gives. Its operands are the other two, in this order.
cdef enum Role:
    OUTPUT
    INPUT
    WEIGHT

cdef tuple NAMES = ("Convolution", "TransposedConvolution", "ConvolutionWeightGradient")


cdef inline Role operand_role(Role result, int operand) noexcept:
    return <Role>(operand + (operand >= <int>result))


@cython.final
cdef class Convolution(Op):
    cdef Role role
    cdef ConvSettings settings

    cdef str op_name(self):
        return NAMES[<int>self.role]

    cdef int propagate(self, GradientSlots grads) except -1:
        cdef TensorBase grad = grads.incoming(self, 0), other, grad_bias = None
        cdef Array shaped
        cdef int operand
        if not grad_enabled():
            grad = raw_row_major(grad, grad.array.dtype)
        for operand in (1, 0):
            if not grads.wants(self, operand):
                continue
            other = load(self, 1 - operand)
            if self.role == OUTPUT and operand == 1 and grads.wants(self, 2) and not grad_enabled():
                if element_count(&other.array) and element_count(&grad.array):
                    read_operand_shape(self, 2, &shaped)
                    grad_bias = new_tensor(&shaped, grad.array.dtype, grad.buffer.device)
            read_operand_shape(self, operand, &shaped)
            a, b = (grad, other) if self.role < operand_role(self.role, 1 - operand) else (other, grad)
            grads.add(self, operand, apply(
                operand_role(self.role, operand), &shaped, a, b, grad_bias if operand == 1 else None,
                &self.settings,
            ))
        if grads.wants(self, 2):
            if grad_bias is None:
                grad_bias = summed(grad, (1 << grad.array.ndim) - 1 - 0b10, False, grad.array.dtype)
            grads.add(self, 2, grad_bias)
        return 0


cdef TensorBase apply(Role role, const Array* shaped, TensorBase a, TensorBase b, TensorBase bias,
                      const ConvSettings* settings):
    """For WEIGHT, `bias` is None or receives the bias's gradient, of which nothing is recorded."""
    cdef double started = op_started()
    cdef TensorBase out = new_tensor(shaped, a.array.dtype, a.buffer.device)
    cdef TensorBase dense_a = raw_row_major(a, a.array.dtype), dense_b = raw_row_major(b, b.array.dtype)
    cdef TensorBase dense_bias = None if bias is None else raw_row_major(bias, bias.array.dtype)
    if role == OUTPUT:
        kernel = kernels_of(out).conv
    elif role == INPUT:
        kernel = kernels_of(out).conv_input_gradient
    else:
        kernel, bias = kernels_of(out).conv_weight_gradient, None
    kernel(&out.array, &dense_a.array, &dense_b.array, array_or_null(dense_bias), settings)
    cdef Convolution action
    if recording(a, b, bias):
        action = Convolution.__new__(Convolution)
        action.role, action.settings = role, settings[0]
        record(action, out, a, b, bias)
        if has_edge(action, 1):
            save(action, 0, a)
        if has_edge(action, 0):
            save(action, 1, b)
    op_finished(started, NAMES[<int>role], out, a, b, bias)
    return out


cdef int64_t count_channels(str op, const Array* x, const Array* weight, int64_t groups,
                            bint transposed) except -1:
    """Of the result."""
    if groups < 1 or weight.shape[0] % groups:
        side = "input" if transposed else "output"
        raise ShapeError(f"{op}: {weight.shape[0]} {side} channels do not divide into {groups} groups")
    first, second = <object>weight.shape[0], <object>weight.shape[1] * groups
    needed, made = (first, second) if transposed else (second, first)
    if x.shape[1] != needed:
        raise ShapeError(
            f"{op}: weight {shape_of(weight)} with groups={groups} needs {needed} input channels, "
            f"got {x.shape[1]}"
        )
    return bounded(op, "the number of channels", made, 0)


cdef int64_t bounded(str op, str name, object value, int64_t least) except? -1:
    """Refuses what could overflow an offset."""
    if not least <= value < <int64_t>1 << COUNT_BITS:
        raise ArgumentError(f"{op}: {name} must be at least {least} and under 2**{COUNT_BITS}, got {value}")
    return parse_int(op, name, value)


cdef list result_size(str op, tuple size, tuple kernel, const ConvSettings* settings, list margins,
                      bint transposed):
    """`margins` are the total paddings. Sizes are Python's integers here, which cannot overflow."""
    spans = [(taps - 1) * settings.dilation[axis] + 1 for axis, taps in enumerate(kernel)]
    strides = [settings.stride[axis] for axis in range(len(size))]
    if transposed:
        padded = [(length - 1) * stride + span for length, stride, span in zip(size, strides, spans)]
        result = [length - margin for length, margin in zip(padded, margins)]
        if min(result) < 1 or 0 in size:
            raise ShapeError(f"{op}: an input of size {size} would give the size {tuple(result)}")
    else:
        padded = [length + margin for length, margin in zip(size, margins)]
        result = [(length - span) // stride + 1 for length, stride, span in zip(padded, strides, spans)]
        if min(result) < 1:
            raise ShapeError(
                f"{op}: a window that spans {tuple(spans)} does not fit the padded input of size "
                f"{tuple(padded)}"
            )
    bounded(op, "the padded size", max(padded + spans + result), 1)
    return result


def convolve(str op not None, input, weight, bias, tuple stride not None, tuple padding not None,
             tuple dilation not None, groups, bint transposed):
    """A convolution of (batch, channels, *size). Each axis has a pair of paddings: before, and after.

    If `transposed`, that much is cut from the result, which a negative padding after an axis extends.
    """
    cdef TensorBase x = expect_floating(op, "the input", input), filters = expect_tensor(op, weight)
    cdef TensorBase addend = None if bias is None else expect_tensor(op, bias)
    cdef int axis, axes = x.array.ndim - 2
    cdef tuple size = shape_of(&x.array)[2:], kernel = shape_of(&filters.array)[2:]
    if not 1 <= axes <= 3 or not len(stride) == len(padding) == len(dilation) == axes:
        raise ShapeError(f"{op}: the settings do not fit an input of shape {shape_of(&x.array)}")
    if len(kernel) != axes or 0 in kernel:
        layout = "in, out / groups" if transposed else "out, in / groups"
        raise ShapeError(f"{op}: the weight must be ({layout}, *kernel), got {shape_of(&filters.array)}")

    cdef ConvSettings settings
    cdef Array shaped = x.array
    settings.groups = parse_int(op, "groups", groups)
    cdef int64_t channels = count_channels(op, &x.array, &filters.array, settings.groups, transposed)
    check_matches(op, "the weight", filters, "the input", x)
    if addend is not None:
        if addend.array.ndim != 1 or addend.array.shape[0] != channels:
            raise ShapeError(f"{op}: the bias must have shape ({channels},), got {shape_of(&addend.array)}")
        check_matches(op, "the bias", addend, "the input", x)

    margins = []
    for axis, (before, after) in enumerate(padding):
        settings.stride[axis] = bounded(op, "stride", stride[axis], 1)
        settings.dilation[axis] = bounded(op, "dilation", dilation[axis], 1)
        settings.padding[axis] = bounded(op, "padding", before, 0)
        margins.append(<object>parse_int(op, "padding", after) + settings.padding[axis])
    shaped.shape[1] = channels
    for axis, length in enumerate(result_size(op, size, kernel, &settings, margins, transposed)):
        shaped.shape[axis + 2] = length
    return apply(INPUT if transposed else OUTPUT, &shaped, x, filters, addend, &settings)
