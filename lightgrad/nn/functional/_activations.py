"""Activations. Each is computed so that neither it nor its derivatives overflow."""

from __future__ import annotations

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import elementwise, rectify
from lightgrad._core.ops import softmax as core
from lightgrad._core.ops.elementwise import where
from lightgrad._core.ops.writes import apply_in_place
from lightgrad.ops import elementwise_compiled
from lightgrad.ops.arguments import expect_floating
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.tensor import Tensor

_LINEAR_IN_FLOAT32 = 20  # from here on, softplus rounds to its input, and its slope to 1


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(input, 0)."""
    return rectify.relu_(input) if inplace else elementwise_compiled.relu(input)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """The input, clamped. Unlike `clamp`'s, its gradient at the bounds is 0."""
    return rectify.hardtanh("hardtanh", input, min_val, max_val, inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """min(max(input, 0), 6)."""
    return rectify.hardtanh("relu6", input, 0, 6, inplace)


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


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """The input where it is positive, and alpha * (exp(input) - 1) elsewhere."""
    if inplace:
        return apply_in_place("elu", input, lambda x: elu(x, alpha))
    if isinstance(alpha, int | float):
        return elementwise.elu(input, alpha)
    x = widened(expect_floating("elu", input))
    saturating = x <= 0
    return where(saturating, alpha * where(saturating, x, 0).expm1(), x).to(input.dtype)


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


def _axis_or_default(op: str, input: Tensor, dim: int | None) -> int:
    if dim is not None:
        return dim
    return 0 if expect_tensor(op, input).ndim in (0, 1, 3) else 1


def softmax(input: Tensor, dim: int | None = None, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """exp(input), scaled to sum to 1 along `dim`: by default 0 for an input of 1 or 3 axes, and else 1."""
    return core.softmax(input, _axis_or_default("softmax", input, dim), dtype)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The logarithm of `softmax`."""
    return core.log_softmax(input, _axis_or_default("log_softmax", input, dim), dtype)
