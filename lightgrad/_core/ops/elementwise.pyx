"""The elementwise ops as Python functions. Operands broadcast, and may be numbers or ndarrays."""

from numpy import ndarray

from lightgrad.errors import ArgumentError, DTypeError

from lightgrad._core.interop cimport expect_operand
from lightgrad._core.kernels.array cimport is_floating, is_narrow_float, is_wide_float
from lightgrad._core.kernels.codes cimport (
    ADD, ADD_PRODUCT, ATAN2, BOOL, DIV, EQ, FLOAT32, FLOOR_DIVIDE, GE, GELU, GELU_TANH, GT, LE, LOGADDEXP, LT,
    MAXIMUM, MINIMUM, MUL, NE, POW, REMAINDER, SUB, UNARY_NAMES, BinaryOp, UnaryOp,
)
from lightgrad._core.kernels.dtypes cimport dtype_of
from lightgrad._core.kernels.table cimport TERNARY_FAMILY
from lightgrad._core.ops.elementwise_binary cimport (
    binary, binary_name, number, promoted, raw_binary, selected, times,
)
from lightgrad._core.ops.elementwise_unary cimport any_binary, clamped, exponential_linear, unary
from lightgrad._core.ops.numbers cimport write_elementwise
from lightgrad._core.ops.operands cimport expect_floating
from lightgrad._core.ops.views cimport cast
from lightgrad._core.ops.writes cimport add_scaled_in_place, update
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport recording
from lightgrad._core.tensor.base cimport PYTHON_NUMBER, TensorBase, expect_tensor, new_like
from lightgrad._core.tensor.shapes cimport same_shape


cdef tuple operand_pair(str name, object first, object second):
    """Both as tensors. A number comes last, because the other operand decides its precision."""
    cdef TensorBase a, b
    if isinstance(first, (TensorBase, ndarray)):
        a = expect_operand(name, first, BOOL)
        return a, expect_operand(name, second, a.array.dtype)
    b = expect_operand(name, second, BOOL)
    return expect_operand(name, first, b.array.dtype), b


cdef TensorBase combine(str name, BinaryOp op, object first, object second):
    a, b = operand_pair(name, first, second)
    return any_binary(op, <TensorBase>a, <TensorBase>b)


cdef TensorBase weighted(str name, TensorBase a, TensorBase b, object alpha):
    """alpha * b, to be added to `a`. It stays wide, so that a 16-bit sum is rounded once."""
    if type(alpha) is int and alpha == 1:
        return b
    dtype = promoted(a, b)
    cdef TensorBase factor = expect_operand(name, alpha, dtype)
    if factor.array.ndim != 0 or is_floating(factor.array.dtype) > is_floating(dtype):
        raise DTypeError(f"{name}: alpha must be a number that fits {dtype_of(dtype)}, got {alpha!r}")
    if dtype == BOOL:
        return times(b, cast(factor, BOOL))
    dtype = FLOAT32 if is_narrow_float(dtype) else dtype
    return times(cast(b, dtype), factor if factor.origin == PYTHON_NUMBER else cast(factor, dtype))


cdef TensorBase one_pass_factor(BinaryOp op, TensorBase a, TensorBase b, object alpha):
    """The f with which one kernel can compute a + b * f, for a + alpha * b or a - alpha * b; or None."""
    if type(alpha) is not float and (type(alpha) is not int or alpha == 1 or alpha.bit_length() > 24):
        return None
    if not (is_wide_float(a.array.dtype) and a.array.dtype == b.array.dtype):
        return None
    if a.buffer.device is not b.buffer.device or a.array.ndim == 0 or not same_shape(&a.array, &b.array):
        return None
    return number(<double>alpha if op == ADD else -<double>alpha, a)


cdef TensorBase add_weighted(str name, BinaryOp op, object first, object second, object alpha):
    cdef TensorBase a, b
    a, b = operand_pair(name, first, second)
    cdef TensorBase factor = one_pass_factor(op, a, b, alpha)
    if factor is None or recording(a, b, None):
        return cast(binary(op, a, weighted(name, a, b, alpha)), promoted(a, b))
    cdef double started = op_started()
    cdef TensorBase out = new_like(a)
    write_elementwise(name, TERNARY_FAMILY, ADD_PRODUCT, a.array.dtype, out, a, b, factor)
    op_finished(started, binary_name(op), out, a, b, None)
    return out


cdef TensorBase modify(str name, BinaryOp op, object input, object other, object alpha):
    cdef TensorBase target = expect_tensor(name, input)
    cdef TensorBase operand = expect_operand(name, other, target.array.dtype)
    cdef TensorBase factor = one_pass_factor(op, target, operand, alpha)
    if factor is None or not add_scaled_in_place(op, target, operand, factor):
        update(op, target, weighted(name, target, operand, alpha))
    return target


cdef dict KERNELS = {
    "atan2": ATAN2, "logaddexp": LOGADDEXP, "remainder": REMAINDER, "floor_divide": FLOOR_DIVIDE,
}


def unrecorded(str name not None, input, other):
    """The kernel of an op whose derivative is written in Python, for floating tensors."""
    a, b = expect_floating(name, "the input", input), expect_floating(name, "the other operand", other)
    return raw_binary(KERNELS[name], a, b)


def clamp_in_one_pass(input, double lowest, double highest):
    """`clamp`, or None if no kernel serves this tensor and these bounds."""
    cdef TensorBase x = expect_tensor("clamp", input)
    return clamped(x, lowest, highest) if is_wide_float(x.array.dtype) and lowest <= highest else None


def result_type(tensor1, tensor2):
    """The dtype of `tensor1 + tensor2`."""
    a, b = operand_pair("result_type", tensor1, tensor2)
    return dtype_of(promoted(<TensorBase>a, <TensorBase>b))


cdef tuple operand_and_alpha(str name, factor, operand, alpha):
    """PyTorch's old order, `x.add(alpha, other)`, in which many optimizers are still written."""
    if not isinstance(operand, TensorBase) or alpha != 1 or getattr(factor, "ndim", 0):
        raise TypeError(f"{name}: takes (input, other, *, alpha), or (input, alpha, other) with a tensor")
    return operand, factor


def add(input, other, _other=None, *, alpha=1):
    """input + alpha * other."""
    if _other is not None:
        other, alpha = operand_and_alpha("add", other, _other, alpha)
    return add_weighted("add", ADD, input, other, alpha)


def sub(input, other, _other=None, *, alpha=1):
    """input - alpha * other."""
    if _other is not None:
        other, alpha = operand_and_alpha("sub", other, _other, alpha)
    return add_weighted("sub", SUB, input, other, alpha)


def pow(input, exponent):
    """input ** exponent."""
    return combine("pow", POW, input, exponent)


def where(condition, input, other):
    """`input` where the bool tensor `condition` is true, and `other` elsewhere."""
    a, b = operand_pair("where", input, other)
    return selected(expect_operand("where", condition, BOOL), <TensorBase>a, <TensorBase>b)


def mul(input, other):
    """input * other."""
    return combine("mul", MUL, input, other)


def true_divide(input, other):
    """input / other, in floating point even for integers."""
    return combine("div", DIV, input, other)


def maximum(input, other):
    """The larger of each pair; NaN wins. A tie shares the gradient."""
    return combine("maximum", MAXIMUM, input, other)


def minimum(input, other):
    """The smaller of each pair; NaN wins. A tie shares the gradient."""
    return combine("minimum", MINIMUM, input, other)


def eq(input, other):
    """input == other, as a bool tensor."""
    return combine("eq", EQ, input, other)


def ne(input, other):
    """input != other, as a bool tensor."""
    return combine("ne", NE, input, other)


def lt(input, other):
    """input < other, as a bool tensor."""
    return combine("lt", LT, input, other)


def le(input, other):
    """input <= other, as a bool tensor."""
    return combine("le", LE, input, other)


def gt(input, other):
    """input > other, as a bool tensor."""
    return combine("gt", GT, input, other)


def ge(input, other):
    """input >= other, as a bool tensor."""
    return combine("ge", GE, input, other)


def add_(input, other, _other=None, *, alpha=1):
    """`add`, in place."""
    if _other is not None:
        other, alpha = operand_and_alpha("add_", other, _other, alpha)
    return modify("add_", ADD, input, other, alpha)


def sub_(input, other, _other=None, *, alpha=1):
    """`sub`, in place."""
    if _other is not None:
        other, alpha = operand_and_alpha("sub_", other, _other, alpha)
    return modify("sub_", SUB, input, other, alpha)


def mul_(input, other):
    """`mul`, in place."""
    return modify("mul_", MUL, input, other, 1)


def true_divide_(input, other):
    """`true_divide`, in place."""
    return modify("true_divide_", DIV, input, other, 1)


def pow_(input, exponent):
    """`pow`, in place."""
    return modify("pow_", POW, input, exponent, 1)


cdef list UNARY_FUNCTIONS = UNARY_NAMES.decode().split()


def unary_function(str name not None, str doc=None):
    """The function of one tensor that codes.h lists under this name."""
    cdef UnaryOp op = <UnaryOp>UNARY_FUNCTIONS.index(name)

    def function(input):
        return unary(op, expect_tensor(name, input))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def elu(input, double alpha):
    """The input where it is positive, and alpha * (exp(input) - 1) elsewhere."""
    return exponential_linear(expect_floating("elu", "the input", input), alpha)


def gelu(input, approximate="none"):
    """input * P(X <= input) for a standard normal X: exact, or with `approximate="tanh"`."""
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return unary(GELU if approximate == "none" else GELU_TANH, expect_tensor("gelu", input))
