"""The elementwise ops as Python functions. Operands broadcast, and may be numbers or ndarrays."""

from numpy import ndarray

from lightgrad.errors import ArgumentError, DTypeError

from lightgrad._core.array cimport (
    ABS, ADD, BFLOAT16, BOOL, COS, DIV, EQ, ERF, EXP, EXPM1, FLOAT32, GE, GELU, GELU_TANH, GT, LE, LOG, LOG1P,
    LT, MAXIMUM, MINIMUM, MUL, NE, NEG, POW, RECIPROCAL, RELU, RSQRT, SIGMOID, SIGN, SILU, SIN, SOFTPLUS,
    SQRT, SUB, TANH, BinaryOp, is_floating,
)
from lightgrad._core.dtypes cimport dtype_of
from lightgrad._core.interop cimport expect_operand
from lightgrad._core.ops.arithmetic cimport binary, promoted, selected, times
from lightgrad._core.ops.functions cimport any_binary, leaky, unary
from lightgrad._core.ops.fused cimport expect_floating
from lightgrad._core.ops.views cimport cast
from lightgrad._core.ops.writes cimport update
from lightgrad._core.tensor cimport PYTHON_NUMBER, TensorBase, expect_tensor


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
    """alpha * b, to be added to `a`. It stays wide, so that bfloat16 is rounded once."""
    if type(alpha) is int and alpha == 1:
        return b
    dtype = promoted(a, b)
    cdef TensorBase factor = expect_operand(name, alpha, dtype)
    if factor.origin != PYTHON_NUMBER or is_floating(factor.array.dtype) > is_floating(dtype):
        raise DTypeError(f"{name}: alpha must be a number that fits {dtype_of(dtype)}, got {alpha!r}")
    if dtype == BOOL:
        return times(b, cast(factor, BOOL))
    return times(cast(b, FLOAT32 if dtype == BFLOAT16 else dtype), factor)


cdef TensorBase add_weighted(str name, BinaryOp op, object first, object second, object alpha):
    cdef TensorBase a, b
    a, b = operand_pair(name, first, second)
    return cast(binary(op, a, weighted(name, a, b, alpha)), promoted(a, b))


cdef TensorBase modify(str name, BinaryOp op, object input, object other, object alpha):
    cdef TensorBase target = expect_tensor(name, input)
    update(op, target, weighted(name, target, expect_operand(name, other, target.array.dtype), alpha))
    return target


def result_type(tensor1, tensor2):
    """The dtype of `tensor1 + tensor2`."""
    a, b = operand_pair("result_type", tensor1, tensor2)
    return dtype_of(promoted(<TensorBase>a, <TensorBase>b))


def add(input, other, *, alpha=1):
    """input + alpha * other."""
    return add_weighted("add", ADD, input, other, alpha)


def sub(input, other, *, alpha=1):
    """input - alpha * other."""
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


def add_(input, other, *, alpha=1):
    """`add`, in place."""
    return modify("add_", ADD, input, other, alpha)


def sub_(input, other, *, alpha=1):
    """`sub`, in place."""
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


def neg(input):
    """-input."""
    return unary(NEG, expect_tensor("neg", input))


def abs(input):
    """The absolute value. Its gradient at 0 is 0."""
    return unary(ABS, expect_tensor("abs", input))


def sign(input):
    """-1, 0 or 1."""
    return unary(SIGN, expect_tensor("sign", input))


def relu(input):
    """max(input, 0). Its gradient at 0 is 0."""
    return unary(RELU, expect_tensor("relu", input))


def exp(input):
    """e ** input."""
    return unary(EXP, expect_tensor("exp", input))


def log(input):
    """The natural logarithm."""
    return unary(LOG, expect_tensor("log", input))


def expm1(input):
    """exp(input) - 1, accurate near 0."""
    return unary(EXPM1, expect_tensor("expm1", input))


def log1p(input):
    """log(1 + input), accurate near 0."""
    return unary(LOG1P, expect_tensor("log1p", input))


def softplus(input):
    """log(1 + exp(input)), without the overflow."""
    return unary(SOFTPLUS, expect_tensor("softplus", input))


def leaky_relu(input, double negative_slope):
    """The input where it is positive, and input * negative_slope elsewhere."""
    return leaky(expect_floating("leaky_relu", "the input", input), negative_slope)


def sqrt(input):
    """The square root."""
    return unary(SQRT, expect_tensor("sqrt", input))


def rsqrt(input):
    """1 / sqrt(input)."""
    return unary(RSQRT, expect_tensor("rsqrt", input))


def reciprocal(input):
    """1 / input."""
    return unary(RECIPROCAL, expect_tensor("reciprocal", input))


def sin(input):
    """The sine."""
    return unary(SIN, expect_tensor("sin", input))


def cos(input):
    """The cosine."""
    return unary(COS, expect_tensor("cos", input))


def tanh(input):
    """The hyperbolic tangent."""
    return unary(TANH, expect_tensor("tanh", input))


def erf(input):
    """The error function."""
    return unary(ERF, expect_tensor("erf", input))


def sigmoid(input):
    """1 / (1 + exp(-input))."""
    return unary(SIGMOID, expect_tensor("sigmoid", input))


def silu(input):
    """input * sigmoid(input)."""
    return unary(SILU, expect_tensor("silu", input))


def gelu(input, approximate="none"):
    """input * P(X <= input) for a standard normal X: exact, or with `approximate="tanh"`."""
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return unary(GELU if approximate == "none" else GELU_TANH, expect_tensor("gelu", input))
