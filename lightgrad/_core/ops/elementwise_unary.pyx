"""The elementwise functions of one operand, and powers, whose derivatives need them."""

cimport cython
from libc.math cimport M_LN2, M_LN10, M_PI, sqrt

from lightgrad.errors import ArgumentError, DTypeError, UnsupportedError

from lightgrad._core.interop cimport read_item
from lightgrad._core.kernels cimport dtypes
from lightgrad._core.kernels.array cimport compute_dtype, is_complex, is_floating
from lightgrad._core.kernels.codes cimport (
    ABS, ACOS, ASIN, ATAN, BINARY_COUNT, BOOL, CLAMP, COS, COSH, ELU, ELU_SLOPE, EQ, ERF, EXP, EXPM1, FLOOR,
    GE, GELU, GELU_BACKWARD, GELU_TANH, GELU_TANH_BACKWARD, LE, LOG, LOG1P, LOG2, LOG10, MUL, NEG, POW,
    RECIPROCAL, RELU, RELU_BACKWARD, ROUND, RSQRT, SIGMOID, SIGMOID_BACKWARD, SIGMOID_CURVATURE, SIGN, SILU,
    SILU_BACKWARD, SIN, SINH, SOFTPLUS, SQRT, TAN, TANH, TANH_BACKWARD, TANH_CURVATURE, UNARY_NAMES, DType,
    TernaryOp,
)
from lightgrad._core.kernels.table cimport TERNARY_FAMILY
from lightgrad._core.ops.elementwise_binary cimport (
    binary, binary_name, compared, minus, number, over, plus, raw_binary, scaled, selected, times,
)
from lightgrad._core.ops.numbers cimport write_elementwise
from lightgrad._core.ops.views cimport cast, copied
from lightgrad._core.tape.actions cimport GradientSlots, Op, has_edge
from lightgrad._core.tape.gradients cimport batch_axes, may_overwrite_incoming
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording
from lightgrad._core.tape.saving cimport load, save
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport PYTHON_NUMBER, kernels_of, new_filled, new_like, new_tensor

cdef tuple NAMES = tuple([name.title().replace("_", "") for name in UNARY_NAMES.decode().split()])


cdef inline bint rounds(UnaryOp op) noexcept:
    return FLOOR <= op <= ROUND


cdef inline bint derives_from_result(UnaryOp op) noexcept:
    return op in (RELU, EXP, SQRT, RSQRT, RECIPROCAL, TANH, SIGMOID)


cdef inline BinaryOp backward_kernel(UnaryOp op) noexcept:
    """Gives the gradient from the incoming one and what the op saved; BINARY_COUNT if there is none."""
    if op == RELU or op == EXP:  # ReLU's slope is 0 at the kink
        return RELU_BACKWARD if op == RELU else MUL
    if op == TANH or op == SIGMOID:
        return TANH_BACKWARD if op == TANH else SIGMOID_BACKWARD
    if op == GELU or op == GELU_TANH:
        return GELU_BACKWARD if op == GELU else GELU_TANH_BACKWARD
    return SILU_BACKWARD if op == SILU else BINARY_COUNT


@cython.final
cdef class Unary(Op):
    cdef UnaryOp op

    cdef str op_name(self):
        return <str>NAMES[<int>self.op]

    cdef int propagate(self, GradientSlots grads) except -1:
        cdef BinaryOp kernel = backward_kernel(self.op)
        if kernel == BINARY_COUNT or grad_enabled() or not grads.wants(self, 0):
            return Op.propagate(self, grads)  # a kernel is not recorded, so create_graph takes the formula
        cdef bint reusable = may_overwrite_incoming(grads, self)
        cdef TensorBase grad = grads.incoming(self, 0), saved = load(self, 0)
        cdef TensorBase result = grad if reusable else new_like(grad)
        cdef DType wide = compute_dtype(grad.array.dtype)
        kernels_of(grad).binary(kernel, wide, &result.array, &grad.array, &saved.array)
        return grads.add(self, 0, result)

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        if self.op == NEG:
            return unary(NEG, grad)
        if self.op == SIGN or rounds(self.op):
            return new_filled(&grad.array, grad.array.dtype, grad.buffer.device, 0)
        if derives_from_result(self.op):
            return derivative_from_result(self.op, grad, load(self, 0))
        return derivative_from_operand(self.op, grad, load(self, 0))


cdef TensorBase derivative_from_result(UnaryOp op, TensorBase grad, TensorBase y):
    if op == EXP:
        return times(grad, y)
    if op == SQRT:
        return over(grad, scaled(y, 2))
    if op == RSQRT:
        return times(scaled(grad, -0.5), times(y, times(y, y)))
    if op == RECIPROCAL:
        return times(unary(NEG, grad), times(y, y))
    return activation_gradient(backward_kernel(op), grad, y)


@cython.final
cdef class ActivationGradient(Op):
    """grad * slope(y), for the result y of ReLU, tanh or the sigmoid."""

    cdef BinaryOp kernel

    cdef str op_name(self):
        return binary_name(self.kernel)

    cdef int propagate(self, GradientSlots grads) except -1:
        if self.kernel != RELU_BACKWARD:
            return Op.propagate(self, grads)
        # ReLU's slope has no slope, and to send zeros back would cost a whole pass.
        return grads.add(self, 0, self.derivative(0, grads.incoming(self, 0))) if grads.wants(self, 0) else 0

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef TensorBase y = load(self, 1)
        if operand == 0:
            return activation_gradient(self.kernel, grad, y)
        kernel = TANH_CURVATURE if self.kernel == TANH_BACKWARD else SIGMOID_CURVATURE
        return curvature(kernel, widened(grad), widened(load(self, 0)), widened(y))


@cython.final
cdef class Curvature(Op):
    """a * b * (c - 2 y), with c = 0 for tanh and 1 for the sigmoid. Its derivatives have the same form."""

    cdef TernaryOp kernel

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        if operand == 2:
            return curvature(TANH_CURVATURE, grad, load(self, 0), load(self, 1))
        return curvature(self.kernel, grad, load(self, 1 - operand), load(self, 2))


cdef TensorBase curvature(TernaryOp kernel, TensorBase a, TensorBase b, TensorBase y):
    """For three tensors of one wide type, which broadcast to the shape of `a`."""
    cdef double started = op_started()
    cdef TensorBase out = new_like(a)
    kernels_of(y).ternary(kernel, &out.array, &a.array, &b.array, &y.array)
    cdef Curvature action
    if recording(a, b, y):
        action = Curvature.__new__(Curvature)
        action.kernel = kernel
        record(action, out, a, b, y)
        save(action, 0, a)
        save(action, 1, b)
        save(action, 2, y)
    op_finished(started, "Curvature", out, a, b, y)
    return out


cdef TensorBase activation_gradient(BinaryOp kernel, TensorBase grad, TensorBase y):
    cdef double started = op_started()
    cdef TensorBase out = raw_binary(kernel, grad, y)
    cdef ActivationGradient action
    if recording(grad, y, None):
        action = ActivationGradient.__new__(ActivationGradient)
        action.kernel = kernel
        record(action, out, grad, y, None)
        save(action, 0, grad if kernel != RELU_BACKWARD and has_edge(action, 1) else None)
        save(action, 1, y)
    op_finished(started, binary_name(kernel), out, grad, y, None)
    return out


cdef TensorBase derivative_from_operand(UnaryOp op, TensorBase grad, TensorBase x):
    if op == ABS:
        return times(grad, unary(SIGN, x))  # 0 at the kink
    if op == LOG:
        return over(grad, x)
    if op == SIN:
        return times(grad, unary(COS, x))
    if op == COS:
        return times(grad, unary(NEG, unary(SIN, x)))
    if op == ERF:
        return times(grad, scaled(unary(EXP, unary(NEG, times(x, x))), 2 / sqrt(M_PI)))
    if op == EXPM1:
        return times(grad, unary(EXP, widened(x)))
    if op == LOG1P:
        return over(grad, plus(widened(x), number(1, x)))
    if op == SOFTPLUS and grad_enabled():  # unlike the sigmoid's, this form's slope is accurate at both ends
        return times(grad, unary(EXP, unary(NEG, unary(SOFTPLUS, unary(NEG, widened(x))))))
    if op == SOFTPLUS:
        return times(grad, unary(SIGMOID, widened(x)))
    if op in (SILU, GELU, GELU_TANH):
        return times(grad, gated_slope(op, x))
    return times(grad, slope_of(op, widened(x)))


cdef TensorBase slope_of(UnaryOp op, TensorBase x):
    if op == TAN:
        return plus(power(unary(TAN, x), number(2, x)), number(1, x))
    if op == ATAN:
        return unary(RECIPROCAL, plus(times(x, x), number(1, x)))
    if op == SINH or op == COSH:
        return unary(COSH if op == SINH else SINH, x)
    if op == LOG2 or op == LOG10:
        return unary(RECIPROCAL, scaled(x, M_LN2 if op == LOG2 else M_LN10))
    if op == ASIN or op == ACOS:
        slope = unary(RSQRT, times(one_minus(x), plus(x, number(1, x))))
        return slope if op == ASIN else unary(NEG, slope)
    raise UnsupportedError(f"{NAMES[<int>op]} has no derivative")


cdef TensorBase gated_slope(UnaryOp op, TensorBase x):
    """The slope of x * gate(x), which is what SiLU and both GELUs are."""
    cdef double linear = 2 * sqrt(2 / M_PI), cubic = 0.044715 * linear
    cdef TensorBase gate, gate_slope, square
    if op == SILU:
        gate = unary(SIGMOID, x)
        gate_slope = times(gate, one_minus(gate))
    elif op == GELU:
        gate = plus(scaled(unary(ERF, scaled(x, sqrt(0.5))), 0.5), number(0.5, x))
        gate_slope = scaled(unary(EXP, scaled(times(x, x), -0.5)), 1 / sqrt(2 * M_PI))
    else:
        square = times(x, x)
        gate = unary(SIGMOID, times(x, plus(scaled(square, cubic), number(linear, x))))
        gate_slope = times(times(gate, one_minus(gate)), plus(scaled(square, 3 * cubic), number(linear, x)))
    return plus(gate, times(x, gate_slope))


cdef inline TensorBase widened(TensorBase x):
    return cast(x, compute_dtype(x.array.dtype))


cdef inline TensorBase one_minus(TensorBase x):
    return minus(number(1, x), x)


cdef TensorBase unary(UnaryOp op, TensorBase x):
    if is_complex(x.array.dtype):
        dtypes.refuse_complex(NAMES[<int>op].lower())
    if rounds(op) and not is_floating(x.array.dtype):
        return copied(x, x.array.dtype)
    cdef double started = op_started()
    cdef DType dtype = x.array.dtype
    if op >= EXP and not is_floating(dtype):
        dtype = dtypes.default_float
    elif dtype == BOOL and op != SIGN:
        raise DTypeError(f"{NAMES[<int>op].lower()}: not defined for a bool tensor; convert it first")
    cdef TensorBase out = new_tensor(&x.array, dtype, x.buffer.device)
    kernels_of(x).unary(op, compute_dtype(dtype), &out.array, &x.array)
    cdef Unary action
    if recording(x, None, None):
        action = Unary.__new__(Unary)
        action.op = op
        record(action, out, x, None, None)
        if op != NEG and op != SIGN and not rounds(op):
            save(action, 0, out if derives_from_result(op) else x)
    op_finished(started, <str>NAMES[<int>op], out, x, None, None)
    return out


@cython.final
cdef class Elu(Op):
    cdef double alpha

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef TensorBase x = widened(load(self, 0))
        if not grad_enabled():
            return times(grad, raw_binary(ELU_SLOPE, x, number(self.alpha, x)))
        saturating = compared(LE, x, 0)
        slope = scaled(unary(EXP, selected(saturating, x, number(0, x))), self.alpha)
        return times(grad, selected(saturating, slope, number(1, x)))


cdef TensorBase exponential_linear(TensorBase x, double alpha):
    """For a floating `x`."""
    if recording(x, None, None):
        x = copied(x, x.array.dtype)  # so that both the input and the result may be overwritten
    cdef double started = op_started()
    cdef TensorBase out = raw_binary(ELU, x, number(alpha, x))
    cdef Elu action
    if recording(x, None, None):
        action = Elu.__new__(Elu)
        action.alpha = alpha
        record(action, out, x, None, None)
        save(action, 0, x)
    op_finished(started, "Elu", out, x, None, None)
    return out


@cython.final
cdef class Clamp(Op):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        return selected(load(self, 0), grad, number(0, grad))


cdef TensorBase clamped(TensorBase x, double lowest, double highest):
    """For bounds that are in order, and an `x` in float32 or float64."""
    cdef double started = op_started()
    cdef TensorBase out = new_like(x), low = number(lowest, x), high = number(highest, x)
    write_elementwise("clamp", TERNARY_FAMILY, CLAMP, x.array.dtype, out, x, low, high)
    if recording(x, None, None):
        unchanged = raw_binary(EQ, out, x)
        action = Clamp.__new__(Clamp)
        record(action, out, x, None, None)
        save(action, 0, unchanged)
    op_finished(started, "Clamp", out, x, None, None)
    return out


@cython.final
cdef class Pow(Op):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef TensorBase base = load(self, 0), exponent = load(self, 1), slope
        cdef double constant
        cdef DType wide
        if exponent.origin == PYTHON_NUMBER:
            constant = read_item("pow", exponent)
            if constant == 0:
                return new_filled(&grad.array, grad.array.dtype, grad.buffer.device, 0)
            lowered = base if constant == 2 else power(base, number(constant - 1, base))
            slope = scaled(lowered, constant)
            if grad_enabled() or slope.array.dtype != grad.array.dtype or batch_axes(self, grad):
                return times(grad, slope)
            wide = compute_dtype(grad.array.dtype)
            kernels_of(slope).binary(MUL, wide, &slope.array, &grad.array, &slope.array)
            return slope
        wide = compute_dtype(grad.array.dtype)
        base, exponent = cast(base, wide), cast(exponent, wide)
        # At 0 ** 0 and its neighbours the formulas give 0 * inf. The gradient there is 0, and the base is
        # swapped for 1 before use, so that higher derivatives see no infinity either.
        at_zero = compared(EQ, base, 0)
        if operand == 0:
            base = selected(binary(MUL, at_zero, compared(EQ, exponent, 0)), number(1, base), base)
            slope = times(exponent, power(base, minus(exponent, number(1, exponent))))
            return times(grad, slope)
        base = selected(binary(MUL, at_zero, compared(GE, exponent, 0)), number(1, base), base)
        return times(grad, times(power(base, exponent), unary(LOG, base)))


cdef TensorBase power(TensorBase base, TensorBase exponent):
    cdef double started = op_started()
    if exponent.origin == PYTHON_NUMBER and not is_floating(exponent.array.dtype):
        if read_item("pow", exponent) < 0:
            raise ArgumentError("pow: an integer tensor cannot be raised to a negative integer power")
    cdef TensorBase out = raw_binary(POW, base, exponent)
    if recording(base, exponent, None):
        action = Pow.__new__(Pow)
        record(action, out, base, exponent, None)
        save(action, 0, base)
        save(action, 1, exponent)
    op_finished(started, "Pow", out, base, exponent, None)
    return out


cdef TensorBase any_binary(BinaryOp op, TensorBase a, TensorBase b):
    return power(a, b) if op == POW else binary(op, a, b)
