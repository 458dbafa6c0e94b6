"""ReLU in place, hardtanh, leaky ReLU, hardsigmoid and hardswish.

All but the last keep one bit of each element for backward, so the input and the result may be overwritten.
"""

cimport cython
from libc.math cimport NAN

from lightgrad.errors import ArgumentError, AutogradError

from lightgrad._core.kernels.array cimport Array, compute_dtype, element_count, is_floating, is_row_major
from lightgrad._core.kernels.codes cimport RELU, UINT8
from lightgrad._core.kernels.table cimport (
    CLAMPED, HARDSIGMOID, HARDSWISH, HARDSWISH_SLOPE, LEAKY, Curve, Rectifier,
)
from lightgrad._core.ops.elementwise_unary cimport unary
from lightgrad._core.ops.operands cimport expect_floating, propagate_composed
from lightgrad._core.ops.views cimport cast
from lightgrad._core.ops.writes cimport is_recorded_write, record_update, write
from lightgrad._core.tape.actions cimport GradientSlots, Op
from lightgrad._core.tape.gradients cimport may_overwrite_incoming
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport add_edge, add_input, add_output, begin_record, record, recording
from lightgrad._core.tape.saving cimport load, save
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport (
    TensorBase, array_or_null, expect_tensor, kernels_of, new_like, new_tensor, raw_row_major,
)


@cython.final
cdef class Rectify(Op):
    """The derivative is linear in the gradient, with the same slopes, so this entry records it too."""

    cdef Rectifier rectifier
    cdef str name

    cdef str op_name(self):
        return self.name

    cdef int propagate(self, GradientSlots grads) except -1:
        if not grads.wants(self, 0):
            return 0
        cdef double started = op_started()
        cdef bint reusable = not grad_enabled() and may_overwrite_incoming(grads, self)
        cdef TensorBase grad = grads.incoming(self, 0), passed = load(self, 0)
        if passed is None:  # in place, the entry is on the tape before the kernel runs
            raise AutogradError(f"backward: {self.name} was interrupted, so it has no derivative")
        cdef TensorBase dense = raw_row_major(grad, grad.array.dtype)
        cdef TensorBase out = dense if reusable or dense is not grad else new_like(grad)
        kernels_of(out).rectify_backward(&out.array, &dense.array, &passed.array, &self.rectifier)
        if recording(grad, None, None) or grad_enabled():
            action = new_action(self.name, &self.rectifier)
            begin_record(action, 2, 1)
            add_input(action, grad)
            add_edge(action, self, 0)  # the slopes depend on the result, with a derivative of zero
            add_output(action, out, True)
            save(action, 0, passed)
        op_finished(started, self.name, out, grad, None, None)
        return grads.add(self, 0, out)


@cython.final
cdef class Hardswish(Op):
    cdef int propagate(self, GradientSlots grads) except -1:
        if grad_enabled():
            return propagate_composed(self, grads, composed_hardswish, ())
        if not grads.wants(self, 0):
            return 0
        cdef TensorBase x = load(self, 0)
        slopes = along_ramp(HARDSWISH_SLOPE, raw_row_major(x, compute_dtype(x.array.dtype)))
        return grads.add(self, 0, cast(slopes.mul_(grads.incoming(self, 0)), x.array.dtype))


cdef inline Rectifier ramp(Curve curve) noexcept:
    return Rectifier(curve, -3, 3, 1.0 / 6)


cdef TensorBase along_ramp(Curve curve, TensorBase dense):
    cdef TensorBase out = new_like(dense)
    cdef Rectifier rectifier = ramp(curve)
    kernels_of(out).rectify(&out.array, NULL, &dense.array, &rectifier)
    return out


cdef Rectify new_action(str name, const Rectifier* rectifier):
    cdef Rectify action = Rectify.__new__(Rectify)
    action.name, action.rectifier = name, rectifier[0]
    return action


cdef TensorBase new_bits(TensorBase x):
    cdef Array shaped
    shaped.ndim, shaped.shape[0] = 1, (element_count(&x.array) + 15) // 16 * 2
    return new_tensor(&shaped, UINT8, x.buffer.device)


cdef TensorBase rectified(str name, TensorBase x, const Rectifier* rectifier):
    cdef double started = op_started()
    cdef TensorBase out = new_like(x), dense = raw_row_major(x, x.array.dtype)
    cdef TensorBase passed = new_bits(x) if recording(x, None, None) else None
    kernels_of(out).rectify(&out.array, array_or_null(passed), &dense.array, rectifier)
    if passed is not None:
        action = new_action(name, rectifier)
        record(action, out, x, None, None)
        save(action, 0, passed)
    op_finished(started, name, out, x, None, None)
    return out


cdef TensorBase rectify_in_place(str op, str name, TensorBase x, const Rectifier* rectifier):
    if not is_row_major(&x.array):
        write(op, x, rectified(name, x, rectifier))
        return x
    cdef double started = op_started()
    cdef TensorBase passed = None
    if is_recorded_write(op, x, None):
        passed, action = new_bits(x), new_action(name, rectifier)
        record_update(op, action, x, None)
    x.buffer.version += 1
    kernels_of(x).rectify(&x.array, array_or_null(passed), &x.array, rectifier)
    if passed is not None:
        save(action, 0, passed)
    op_finished(started, name, x, None, None, None)
    return x


def relu_(input):
    """`relu`, in place."""
    cdef TensorBase x = expect_tensor("relu_", input)
    cdef Rectifier rectifier = Rectifier(CLAMPED, 0, NAN, 0)
    if is_floating(x.array.dtype):
        return rectify_in_place("relu_", "Relu", x, &rectifier)
    write("relu_", x, unary(RELU, x))
    return x


def hardtanh(str op not None, input, double min_val, double max_val, bint inplace):
    cdef TensorBase x = expect_floating(op, "the input", input)
    cdef Rectifier rectifier = Rectifier(CLAMPED, min_val, max_val, 0)
    if not min_val <= max_val:
        raise ArgumentError(f"{op}: min_val {min_val} must not exceed max_val {max_val}")
    if inplace:
        return rectify_in_place(op, "Hardtanh", x, &rectifier)
    return rectified("Hardtanh", x, &rectifier)


def leaky_relu(input, double negative_slope, bint inplace):
    cdef TensorBase x = expect_floating("leaky_relu", "the input", input)
    cdef Rectifier rectifier = Rectifier(LEAKY, 0, NAN, negative_slope)
    if inplace:
        return rectify_in_place("leaky_relu", "LeakyRelu", x, &rectifier)
    return rectified("LeakyRelu", x, &rectifier)


def hardsigmoid(input, bint inplace):
    cdef TensorBase x = expect_floating("hardsigmoid", "the input", input)
    cdef Rectifier rectifier = ramp(HARDSIGMOID)
    if inplace:
        return rectify_in_place("hardsigmoid", "Hardsigmoid", x, &rectifier)
    return rectified("Hardsigmoid", x, &rectifier)


def composed_hardswish(TensorBase x):
    wide = cast(x, compute_dtype(x.array.dtype))
    return wide * hardsigmoid(wide, False)


def hardswish(input):
    cdef double started = op_started()
    cdef TensorBase x = expect_floating("hardswish", "the input", input)
    cdef TensorBase out = along_ramp(HARDSWISH, raw_row_major(x, x.array.dtype))
    if recording(x, None, None):
        action = Hardswish.__new__(Hardswish)
        record(action, out, x, None, None)
        save(action, 0, x)
    op_finished(started, "Hardswish", out, x, None, None)
    return out
