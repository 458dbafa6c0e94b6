"""Initial values for parameters. Each function fills a tensor in place, unrecorded, and returns it.

Libraries replace these functions while they load weights, so none of them calls another by its public name.
"""

from __future__ import annotations

import math
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.creation import empty_like, ones_like
from lightgrad.ops.creation import eye as identity
from lightgrad.ops.host import host_call
from lightgrad.ops.random import Generator, bounds_within
from lightgrad.tensor import Array, Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {
    **dict.fromkeys(("linear", "conv1d", "conv2d", "conv3d", "sigmoid"), 1.0),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), 1.0),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a standard deviation that makes up for an activation. `param` is leaky_relu's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ArgumentError(f"calculate_gain: {nonlinearity!r} is not 'leaky_relu' or one of {list(_GAINS)}")
    return _GAINS[nonlinearity]


def constant_(tensor: Tensor, val: float) -> Tensor:
    """One value everywhere."""
    with no_grad():
        return expect_tensor("constant_", tensor).fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Zeros."""
    return _constant(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Ones."""
    return _constant(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """Ones on the diagonal of a matrix, and zeros elsewhere."""
    if expect_tensor("eye_", tensor).ndim != 2:
        raise ShapeError(f"eye_: needs a matrix, got shape {tuple(tensor.shape)}")
    with no_grad():
        return tensor.copy_(identity(tensor.shape[0], tensor.shape[1], device=tensor.device))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform draws from [a, b)."""
    with no_grad():
        return expect_tensor("uniform_", tensor).uniform_(a, b, generator=generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Normal draws."""
    with no_grad():
        return expect_tensor("normal_", tensor).normal_(mean, std, generator=generator)


_constant, _uniform, _normal = constant_, uniform_, normal_


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normal draws, given that they lie in [a, b]. The bounds are values, not multiples of `std`."""
    if not (a <= b and 0 < std < math.inf and math.isfinite(min(max(mean, a), b) - mean)):
        raise ArgumentError(f"trunc_normal_: cannot draw from [{a}, {b}] with mean {mean} and std {std}")
    if expect_tensor("trunc_normal_", tensor).device.type == "meta":
        return tensor
    low, high = (a - mean) / std, (b - mean) / std
    mostly_inside = math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2)) > 0.5
    mode = min(max(0, low), high)
    reach = 40 / max(abs(mode), 4)  # past this distance from the mode, the density has fallen by exp(-40)
    scores = empty_like(tensor, dtype=dtypes.float64)
    pending = ones_like(scores, dtype=dtypes.bool_)
    while pending.any():  # rejection sampling
        draws = empty_like(scores)
        if mostly_inside:
            _normal(draws, generator=generator)
            rejected = (draws < low) | (draws > high)
        else:
            _uniform(draws, max(low, mode - reach), min(high, mode + reach), generator)
            density = ((mode - draws) * (mode + draws) / 2).exp()
            rejected = _uniform(empty_like(scores), generator=generator) >= density
        scores, pending = draws.where(pending, scores), pending & rejected
    with no_grad():
        return tensor.copy_((scores * std + mean).clamp(*bounds_within(tensor.dtype, a, b)))


def _fans(op: str, tensor: Tensor) -> tuple[int, int]:
    """How many inputs an output has, and how many outputs an input, for a weight (out, in, *kernel)."""
    if expect_tensor(op, tensor).ndim < 2:
        raise ShapeError(f"{op}: needs at least 2 dimensions, got shape {tuple(tensor.shape)}")
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    return _fans("init", tensor)


def _calculate_correct_fan(tensor: Tensor, mode: str, op: str = "init") -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ArgumentError(f"{op}: mode must be 'fan_in' or 'fan_out', got {mode!r}")
    return _fans(op, tensor)[mode.lower() == "fan_out"]


def _xavier_std(op: str, tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_fans(op, tensor)), 1))


def _kaiming_std(op: str, tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(_calculate_correct_fan(tensor, mode, op), 1))


def _uniform_with_std(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    return _uniform(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform draws with the standard deviation gain * sqrt(2 / (fan_in + fan_out))."""
    return _uniform_with_std(tensor, _xavier_std("xavier_uniform_", tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal draws with the standard deviation gain * sqrt(2 / (fan_in + fan_out))."""
    return _normal(tensor, 0.0, _xavier_std("xavier_normal_", tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Uniform draws with the standard deviation calculate_gain(nonlinearity, a) / sqrt(fan)."""
    return _uniform_with_std(
        tensor, _kaiming_std("kaiming_uniform_", tensor, a, mode, nonlinearity), generator
    )


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Normal draws with the standard deviation calculate_gain(nonlinearity, a) / sqrt(fan)."""
    return _normal(tensor, 0.0, _kaiming_std("kaiming_normal_", tensor, a, mode, nonlinearity), generator)


def _orthonormal_columns(xp: Any, tall: Array) -> Any:
    q, r = xp.linalg.qr(tall)
    return q * xp.sign(r.diagonal())  # without the signs, some matrices would never be drawn


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """A random matrix with orthonormal rows or columns, times `gain`. Axes after the first count as one."""
    columns, _ = _fans("orthogonal_", tensor)
    rows = len(tensor)
    if tensor.numel() == 0 or tensor.device.type == "meta":
        return tensor
    tall = tensor.new_empty(max(rows, columns), min(rows, columns), dtype=dtypes.float64)
    basis = host_call(_orthonormal_columns, _normal(tall, generator=generator))
    with no_grad():
        return tensor.copy_(gain * (basis.T if rows < columns else basis).reshape(tensor.shape))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The weight of a convolution that passes on as many of each group's channels as it can."""
    if expect_tensor("dirac_", tensor).ndim not in (3, 4, 5) or groups < 1 or len(tensor) % groups:
        raise ShapeError(f"dirac_: shape {tuple(tensor.shape)} is not that of filters in {groups} groups")
    outputs, inputs, *kernel = tensor.shape
    with no_grad():
        centres = tensor.zero_()[(..., *(size // 2 for size in kernel))]
        centres.copy_(identity(outputs // groups, inputs, device=tensor.device).repeat(groups, 1))
    return tensor


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Normal draws in a matrix, with zeros at a share `sparsity` of each column's places."""
    if expect_tensor("sparse_", tensor).ndim != 2:
        raise ShapeError(f"sparse_: needs a matrix, got shape {tuple(tensor.shape)}")
    if tensor.device.type == "meta":
        return tensor
    ranks = _uniform(empty_like(tensor, dtype=dtypes.float64), generator=generator).argsort(0)
    with no_grad():
        return _normal(tensor, 0.0, std, generator).masked_fill_(ranks < math.ceil(sparsity * len(tensor)), 0)


# Older spellings, which old programs use.
constant, uniform, normal, dirac, sparse = constant_, uniform_, normal_, dirac_, sparse_
xavier_uniform, xavier_normal, orthogonal = xavier_uniform_, xavier_normal_, orthogonal_
kaiming_uniform, kaiming_normal, eye = kaiming_uniform_, kaiming_normal_, eye_
_no_grad_fill_, _no_grad_uniform_, _no_grad_normal_ = constant_, uniform_, normal_
_no_grad_zero_, _no_grad_trunc_normal_ = zeros_, trunc_normal_
