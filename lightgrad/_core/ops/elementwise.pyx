"""The elementwise ops as Python functions. Operands broadcast, and may be numbers or ndarrays."""

from numpy import ndarray

from lightgrad.errors import ArgumentError, DTypeError

from lightgrad._core.interop cimport expect_operand
from lightgrad._core.kernels.array cimport (
    ABS, ACOS, ADD, ADD_PRODUCT, ASIN, ATAN, ATAN2, BFLOAT16, BOOL, CEIL, COS, COSH, DIV, EQ, ERF, EXP, EXPM1,
    FLOAT32, FLOOR, FLOOR_DIVIDE, GE, GELU, GELU_TANH, GT, LE, LOG, LOG1P, LOG2, LOG10, LOGADDEXP, LT,
    MAXIMUM, MINIMUM, MUL, NE, NEG, POW, RECIPROCAL, RELU, REMAINDER, ROUND, RSQRT, SIGMOID, SIGN, SILU, SIN,
    SINH, SOFTPLUS, SQRT, SUB, TAN, TANH, TRUNC, BinaryOp, is_floating,
)
from lightgrad._core.kernels.dtypes cimport dtype_of
from lightgrad._core.ops.elementwise_binary cimport (
    binary, binary_name, number, promoted, raw_binary, selected, times,
)
from lightgrad._core.ops.elementwise_unary cimport any_binary, clamped, exponential_linear, leaky, unary
from lightgrad._core.ops.operands cimport expect_floating
from lightgrad._core.ops.views cimport cast
from lightgrad._core.ops.writes cimport add_scaled_in_place, update
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport recording
from lightgrad._core.tensor.base cimport PYTHON_NUMBER, TensorBase, expect_tensor, kernels_of, new_like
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
    """alpha * b, to be added to `a`. It stays wide, so that bfloat16 is rounded once."""
    if type(alpha) is int and alpha == 1:
        return b
    dtype = promoted(a, b)
    cdef TensorBase factor = expect_operand(name, alpha, dtype)
    if factor.array.ndim != 0 or is_floating(factor.array.dtype) > is_floating(dtype):
        raise DTypeError(f"{name}: alpha must be a number that fits {dtype_of(dtype)}, got {alpha!r}")
    if dtype == BOOL:
        return times(b, cast(factor, BOOL))
    dtype = FLOAT32 if dtype == BFLOAT16 else dtype
    return times(cast(b, dtype), factor if factor.origin == PYTHON_NUMBER else cast(factor, dtype))


cdef inline bint has_ternary_kernel(TensorBase x) noexcept:
    return x.array.dtype >= FLOAT32 and kernels_of(x).ternary != NULL


cdef TensorBase one_pass_factor(BinaryOp op, TensorBase a, TensorBase b, object alpha):
    """The f with which one kernel can compute a + b * f, for a + alpha * b or a - alpha * b; or None."""
    if type(alpha) is not float and (type(alpha) is not int or alpha == 1 or alpha.bit_length() > 24):
        return None
    if not (has_ternary_kernel(a) and a.array.dtype == b.array.dtype and a.buffer.device is b.buffer.device):
        return None
    if a.array.ndim == 0 or not same_shape(&a.array, &b.array):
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
    kernels_of(a).ternary(ADD_PRODUCT, &out.array, &a.array, &b.array, &factor.array)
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
    return clamped(x, lowest, highest) if has_ternary_kernel(x) and lowest <= highest else None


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


def elu(input, double alpha):
    """The input where it is positive, and alpha * (exp(input) - 1) elsewhere."""
    return exponential_linear(expect_floating("elu", "the input", input), alpha)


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


def tan(input):
    """The tangent."""
    return unary(TAN, expect_tensor("tan", input))


def asin(input):
    """The inverse sine."""
    return unary(ASIN, expect_tensor("asin", input))


def acos(input):
    """The inverse cosine."""
    return unary(ACOS, expect_tensor("acos", input))


def atan(input):
    """The inverse tangent."""
    return unary(ATAN, expect_tensor("atan", input))


def sinh(input):
    """The hyperbolic sine."""
    return unary(SINH, expect_tensor("sinh", input))


def cosh(input):
    """The hyperbolic cosine."""
    return unary(COSH, expect_tensor("cosh", input))


def log2(input):
    """The logarithm to base 2."""
    return unary(LOG2, expect_tensor("log2", input))


def log10(input):
    """The logarithm to base 10."""
    return unary(LOG10, expect_tensor("log10", input))


def floor(input):
    """Rounds down."""
    return unary(FLOOR, expect_tensor("floor", input))


def ceil(input):
    """Rounds up."""
    return unary(CEIL, expect_tensor("ceil", input))


def trunc(input):
    """Rounds toward zero."""
    return unary(TRUNC, expect_tensor("trunc", input))


def nearest(input):
    """Rounds to an integer, halves to even."""
    return unary(ROUND, expect_tensor("round", input))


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
