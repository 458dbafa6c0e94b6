"""Discrete Fourier transforms with `torch.fft`'s arguments, by NumPy's or CuPy's routines.

`n` or `s` crops or zero-pads the signal. `norm` names the direction that divides by its length: "backward",
the default, "forward", or "ortho" for the square root both ways.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from lightgrad._core.kernels import dtypes
from lightgrad._declaring import publish
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.ops.arguments import as_tuple, distinct_axes, existing_axis
from lightgrad.ops.basics import BuiltinOp, expect_tensor, floating, widened
from lightgrad.ops.complex import conj
from lightgrad.ops.creation import arange, empty
from lightgrad.ops.host import host_call
from lightgrad.tensor import Axes, Tensor

__all__ = [
    *("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"),
    *("fft2", "ifft2", "rfft2", "irfft2", "hfft2", "ihfft2"),
    *("fftn", "ifftn", "rfftn", "irfftn", "hfftn", "ihfftn"),
    *("fftfreq", "rfftfreq", "fftshift", "ifftshift"),
]

# A transform's adjoint is its inverse, scaled like the transform itself.
_INVERSES = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}
_OPPOSITE_NORMS = {"backward": "forward", "forward": "backward", "ortho": "ortho"}
_LONG = 32  # points


class _Plan(NamedTuple):
    kind: str
    sizes: list[int]  # of the signal
    axes: list[int]
    norm: str


def _weighted(half: Tensor, plan: _Plan, weight: float) -> Tensor:
    """Weighs those bins of a real signal's spectrum that also stand for their mirror images."""
    axis, weights = plan.axes[-1], half.real.new_ones(half.shape[plan.axes[-1]])
    weights[1 : (plan.sizes[-1] + 1) // 2] = weight
    return half * weights.reshape(-1, *[1] * (half.ndim - 1 - axis))


def _resized(x: Tensor, shape: Sequence[int]) -> Tensor:
    corner = tuple(map(slice, map(min, x.shape, shape)))
    if x[corner].shape == shape:
        return x[corner]
    padded = x.new_zeros(shape)
    padded[corner] = x[corner]
    return padded


class Fourier(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, x: Tensor, plan: _Plan) -> Tensor:
        ctx.plan, ctx.shape = plan, x.shape
        dtype = x.dtype.to_real() if plan.kind == "irfft" else x.dtype.to_complex()
        # NumPy makes a float32 transform in float64, at a third of the speed, unless it has to scale it.
        unscaled = plan.norm == ("forward" if plan.kind.startswith("i") else "backward")
        count = math.prod(plan.sizes)
        if rescaled := unscaled and count >= _LONG and dtype.to_real() is dtypes.float32 and not x.is_cuda:
            plan = plan._replace(norm=_OPPOSITE_NORMS[plan.norm])
        result = host_call(lambda xp, a: getattr(xp.fft, f"{plan.kind}n")(a, *plan[1:]), x, dtype=dtype)
        return result.mul_(count) if rescaled else result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        plan = ctx.plan
        adjoint = plan._replace(kind=_INVERSES[plan.kind], norm=_OPPOSITE_NORMS[plan.norm])
        grad = Fourier.apply(_weighted(grad, plan, 0.5) if plan.kind == "rfft" else grad, adjoint)
        return _resized(_weighted(grad, plan, 2) if plan.kind == "irfft" else grad, ctx.shape), None


def _transform(op: str, kind: str, input: Tensor, s: Axes, dim: Axes, norm: str | None) -> Tensor:
    x = widened(floating(expect_tensor(op, input)))
    norm = "backward" if norm is None else norm
    if norm not in _OPPOSITE_NORMS:
        raise ArgumentError(f"{op}: norm must be 'backward', 'forward' or 'ortho', got {norm!r}")
    if x.is_complex() and kind in ("rfft", "ihfft"):
        raise DTypeError(f"{op}: needs a real tensor, got {x.dtype}")
    given = None if s is None else [operator.index(size) for size in as_tuple(s)]
    dims = as_tuple(range(-(x.ndim if given is None else len(given)), 0) if dim is None else dim)
    axes = distinct_axes(op, x, [existing_axis(op, x, each) for each in dims])
    sizes = [x.shape[axis] for axis in axes]
    if not axes and kind in ("fft", "ifft") and not given:
        return x.to(x.dtype.to_complex(), copy=True)
    if not axes or (given is not None and len(given) != len(axes)):
        raise ShapeError(f"{op}: needs an axis, and a size for each, got s={s} and dim={dim}")
    if kind in ("irfft", "hfft"):
        sizes[-1] = 2 * (sizes[-1] - 1)
    sizes = [own if size == -1 else size for own, size in zip(sizes, given or sizes, strict=True)]
    if min(sizes) < 1:
        raise ShapeError(f"{op}: cannot transform {sizes} points of shape {tuple(x.shape)}")
    if x.numel() == 0:
        x = _resized(x, [max(size, axis in axes) for axis, size in enumerate(x.shape)])
    if kind == "hfft":
        return Fourier.apply(conj(x), _Plan("irfft", sizes, axes, _OPPOSITE_NORMS[norm]))
    if kind == "ihfft":
        return conj(Fourier.apply(x, _Plan("rfft", sizes, axes, _OPPOSITE_NORMS[norm])))
    return Fourier.apply(x, _Plan(kind, sizes, axes, norm))


def _family(kind: str, doc: str) -> tuple[Any, Any, Any]:
    """A transform over one axis, over two, and over any number."""

    def over_one(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        if n is not None and operator.index(n) < 1:
            raise ShapeError(f"fft.{kind}: n must be at least 1, got {n}")
        return _transform(f"fft.{kind}", kind, input, n, [dim], norm)

    def over_two(input: Tensor, s: Axes = None, dim: Axes = (-2, -1), norm: str | None = None) -> Tensor:
        return _transform(f"fft.{kind}2", kind, input, s, dim, norm)

    def over_any(input: Tensor, s: Axes = None, dim: Axes = None, norm: str | None = None) -> Tensor:
        return _transform(f"fft.{kind}n", kind, input, s, dim, norm)

    for suffix, function in (("", over_one), ("2", over_two), ("n", over_any)):
        function.__name__ = function.__qualname__ = kind + suffix
        function.__doc__ = doc
    return over_one, over_two, over_any


fft, fft2, fftn = _family("fft", "The spectrum.")
ifft, ifft2, ifftn = _family("ifft", "The signal with this spectrum.")
rfft, rfft2, rfftn = _family(
    "rfft", "A real signal's spectrum, without the last axis's negative frequencies."
)
irfft, irfft2, irfftn = _family("irfft", "The real signal with this half of a spectrum.")
hfft, hfft2, hfftn = _family("hfft", "The real spectrum of the Hermitian signal with this half.")
ihfft, ihfft2, ihfftn = _family("ihfft", "Half of the Hermitian signal with this real spectrum.")


def _frequencies(op: str, n: int, d: float, one_sided: bool, options: dict[str, Any]) -> Tensor:
    if operator.index(n) < 0:
        raise ArgumentError(f"{op}: n must not be negative, got {n}")
    made = empty(n // 2 + 1 if one_sided else n, **options)
    if not made.dtype.to_real().is_floating_point:
        raise DTypeError(f"{op}: needs a floating-point dtype, got {made.dtype}")
    cycles = arange(len(made), dtype=dtypes.float64, device=made.device)
    if not one_sided:
        cycles[(n + 1) // 2 :] -= n
    made.detach().copy_(cycles / (n * d))
    return made


def fftfreq(n: int, d: float = 1.0, **options: Any) -> Tensor:
    """The frequencies of `fft`'s bins, for `n` samples that are `d` apart. The options are `empty`'s."""
    return _frequencies("fft.fftfreq", n, d, False, options)


def rfftfreq(n: int, d: float = 1.0, **options: Any) -> Tensor:
    """`fftfreq` for `rfft`."""
    return _frequencies("fft.rfftfreq", n, d, True, options)


def _shifted(op: str, x: Tensor, dim: Axes, direction: int) -> Tensor:
    dims = range(expect_tensor(op, x).ndim) if dim is None else as_tuple(dim)
    axes = [existing_axis(op, x, each) for each in dims]
    return x.roll([direction * (x.shape[axis] // 2) for axis in axes], axes) if axes else x.clone()


def fftshift(input: Tensor, dim: Axes = None) -> Tensor:
    """Moves the zero frequency to the middle, along `dim` or along all axes."""
    return _shifted("fft.fftshift", input, dim, 1)


def ifftshift(input: Tensor, dim: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("fft.ifftshift", input, dim, -1)


publish(globals())
