"""Activations. Each is computed so that neither it nor its derivatives overflow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import elementwise, rectify
from lightgrad._core.ops import softmax as core
from lightgrad._core.ops.elementwise import where
from lightgrad._core.ops.writes import apply_in_place
from lightgrad._declaring import method
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.ops import elementwise_compiled
from lightgrad.ops.arguments import check_alike, existing_axis, expect_floating
from lightgrad.ops.basics import expect_tensor, floating, widened
from lightgrad.ops.limits import finfo, iinfo
from lightgrad.tensor import Tensor

_LINEAR_IN_FLOAT32 = 20  # from here on, softplus rounds to its input, and its slope to 1
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805  # they keep mean 0 and variance 1
SELU_FLOOR = -_SELU_ALPHA * _SELU_SCALE


def _applied(op: str, formula: Callable[[Tensor], Tensor], input: Tensor, inplace: bool = False) -> Tensor:
    """A formula of several ops, rounded once."""
    if inplace:
        return apply_in_place(op, input, lambda x: _applied(op, formula, x))
    return formula(widened(expect_floating(op, input))).to(input.dtype)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(input, 0)."""
    return rectify.relu_(input) if inplace else elementwise_compiled.relu(input)


def _clamped(op: str, input: Tensor, lowest: float, highest: float, inplace: bool) -> Tensor:
    if expect_tensor(op, input).dtype not in dtypes.INTEGERS or input.dtype is dtypes.bool_:
        return rectify.hardtanh(op, input, lowest, highest, inplace)
    limits = iinfo(input.dtype)
    if not limits.min <= lowest <= highest <= limits.max:
        raise ArgumentError(f"{op}: {lowest} to {highest} is not a range of {input.dtype}")
    return (input.clamp_ if inplace else input.clamp)(int(lowest), int(highest))


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """The input, clamped. Unlike `clamp`'s, its gradient at the bounds is 0."""
    return _clamped("hardtanh", input, min_val, max_val, inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """min(max(input, 0), 6)."""
    return _clamped("relu6", input, 0, 6, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """relu6(input + 3) / 6."""
    return rectify.hardsigmoid(input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """input * hardsigmoid(input)."""
    return apply_in_place("hardswish", input, rectify.hardswish) if inplace else rectify.hardswish(input)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """The input where it exceeds `threshold`, and `value` elsewhere."""
    below = expect_tensor("threshold", input) <= (threshold if input.is_floating_point() else int(threshold))
    return input.masked_fill_(below, value) if inplace else input.masked_fill(below, value)


@method
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 where the input is within `lambd` of 0, and the input elsewhere."""
    return expect_floating("hardshrink", input).masked_fill(input.detach().abs() <= lambd, 0)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """The input, moved towards 0 by at most `lambd`."""
    if not 0 <= lambd <= finfo(expect_floating("softshrink", input).dtype).max:
        raise ArgumentError(f"softshrink: lambd must be finite and not negative, got {lambd}")
    return _applied("softshrink", lambda x: x - x.clamp(-lambd, lambd), input)


def tanhshrink(input: Tensor) -> Tensor:
    """input - tanh(input)."""
    return _applied("tanhshrink", lambda x: x - x.tanh(), floating(expect_tensor("tanhshrink", input)))


def softsign(input: Tensor) -> Tensor:
    """input / (1 + |input|)."""
    return _applied("softsign", lambda x: x / (x.abs() + 1), floating(expect_tensor("softsign", input)))


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """input * tanh(softplus(input))."""
    return _applied("mish", lambda x: x * elementwise_compiled.softplus(x).tanh(), input, inplace)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of the input along `dim`, times the sigmoid of the second."""
    axis = existing_axis("glu", input, dim)
    half, odd = divmod(input.shape[axis], 2)
    if odd:
        raise ShapeError(f"glu: dim {dim} of shape {tuple(input.shape)} has no halves")
    values, gates = widened(expect_floating("glu", input)).split([half, half], dim)
    return (values * gates.sigmoid()).to(input.dtype)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """input * sigmoid(input)."""
    return (
        apply_in_place("silu", input, elementwise_compiled.silu)
        if inplace
        else elementwise_compiled.silu(input)
    )


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """The input where it is positive, and input * negative_slope elsewhere."""
    if isinstance(negative_slope, int | float):
        return rectify.leaky_relu(input, negative_slope, inplace)
    if inplace:
        return apply_in_place("leaky_relu", input, lambda x: leaky_relu(x, negative_slope))
    return where(expect_floating("leaky_relu", input) > 0, input, input * negative_slope)


@method
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learned slope: one in all, or one for each channel of (batch, channels, ...)."""
    check_alike("prelu", expect_floating("prelu", input), weight)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.shape not in ((), (1,), (channels,)):
        raise ShapeError(f"prelu: needs 1 or {channels} slopes, got shape {tuple(weight.shape)}")
    slopes = weight.reshape(() if weight.numel() == 1 else (channels, *[1] * (input.ndim - 2)))
    return _applied("prelu", lambda x: x * where(x > 0, 1, widened(slopes)), input)


def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """`leaky_relu` with slopes drawn from `lower` to `upper` if `training`, and else with their mean."""
    if not lower <= upper:
        raise ArgumentError(f"rrelu: lower {lower} must not exceed upper {upper}")
    if not training:
        return leaky_relu(expect_floating("rrelu", input), (lower + upper) / 2, inplace)
    return _applied(
        "rrelu", lambda x: x * where(x > 0, 1, x.new_empty(x.shape).uniform_(lower, upper)), input, inplace
    )


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """The input where it is positive, and alpha * (exp(input) - 1) elsewhere."""
    if inplace:
        return apply_in_place("elu", input, lambda x: elu(x, alpha))
    if isinstance(alpha, int | float):
        return elementwise.elu(input, alpha)
    x = widened(expect_floating("elu", input))
    saturating = x <= 0
    return where(saturating, alpha * where(saturating, x, 0).expm1(), x).to(input.dtype)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, with the alpha and the scale that make a network self-normalising."""
    return _applied("selu", lambda x: elementwise.elu(x, _SELU_ALPHA) * _SELU_SCALE, input, inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """The input where it is positive, and alpha * (exp(input / alpha) - 1) elsewhere."""
    if alpha == 0:
        raise ArgumentError("celu: alpha must not be 0")
    return _applied("celu", lambda x: x.relu() + alpha * (x.clamp(max=0) / alpha).expm1(), input, inplace)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * input)) / beta, or the input itself where beta * input exceeds `threshold`."""
    x = widened(expect_floating("softplus", input))
    scaled = x * beta  # even for 1: backward keeps this, so the input may be overwritten
    smooth = elementwise_compiled.softplus(scaled)
    if type(beta) is float and beta == 1 and threshold >= _LINEAR_IN_FLOAT32 and x.dtype is dtypes.float32:
        return smooth.to(input.dtype)
    return where(scaled > threshold, x, smooth / beta).to(input.dtype)


def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(input))."""
    return -elementwise_compiled.softplus(-expect_floating("logsigmoid", input))


def _default_axis(op: str, input: Tensor) -> int:
    return 0 if expect_tensor(op, input).ndim in (0, 1, 3) else 1


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None
) -> Tensor:
    """exp(input), scaled to sum to 1 along `dim`: by default 0 for an input of 1 or 3 axes, and else 1."""
    return core.softmax(input, _default_axis("softmax", input) if dim is None else dim, dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The logarithm of `softmax`."""
    return core.log_softmax(input, _default_axis("log_softmax", input) if dim is None else dim, dtype)


def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`softmax` of -input."""
    return core.softmax(-input, _default_axis("softmin", input) if dim is None else dim, dtype)


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A relaxed draw from softmax(logits). With `hard` it is one-hot, but has the relaxed draw's gradient.

    `eps` has no effect, as in PyTorch.
    """
    x = widened(expect_floating("gumbel_softmax", logits))
    exponential = -x.new_empty(x.shape).uniform_().clamp(min=finfo(x.dtype).tiny).log()
    draw = ((x - exponential.log()) / tau).softmax(dim)
    if hard:
        draw = x.new_zeros(x.shape).scatter(dim, draw.argmax(dim, keepdim=True), 1.0) + (draw - draw.detach())
    return draw.to(logits.dtype)


def _in_place(function: Any) -> Callable[..., Tensor]:
    def twin(input: Tensor, *settings: float, **named: float) -> Any:
        return function(input, *settings, **named, inplace=True)

    twin.__name__ = twin.__qualname__ = f"{function.__name__}_"
    twin.__doc__ = f"`{function.__name__}`, in place."
    return twin


celu_, elu_, hardtanh_, leaky_relu_, rrelu_, selu_, threshold_ = map(
    _in_place, (celu, elu, hardtanh, leaky_relu, rrelu, selu, threshold)
)
