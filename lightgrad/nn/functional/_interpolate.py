"""Resizing, one axis at a time."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import index
from lightgrad._core.ops.pooling import adaptive_avg_pool, avg_pool
from lightgrad._core.ops.slicing import cat
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.interop.data import as_tensor
from lightgrad.nn.functional._interpolate_taps import Array, Axis, blocks, byte_taps, taps
from lightgrad.nn.functional._windows import Sizes
from lightgrad.ops.arguments import expect_floating
from lightgrad.ops.basics import BuiltinOp, expect_tensor, widened
from lightgrad.tensor import Tensor

Factors: TypeAlias = "float | Sequence[float]"

_NEAREST = ("nearest", "nearest-exact")
# The modes that blend pixels: the filter of each, and its number of spatial axes.
_BLENDING = {
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
    "lanczos": ("lanczos", 2),
}
_LONGEST_BANDED = 8192  # along a longer axis, the products are too many


def _gathered(x: Tensor, axis: Axis, places: Array, weights: Array, transposed: bool = False) -> Tensor:
    shape = (*x.shape[: axis.dim], axis.before, *x.shape[axis.dim + 1 :])
    total = x.new_zeros(shape) if transposed else x
    for tap, row in enumerate(as_tensor(places, device=x.device)):
        picks = index.slices("interpolate", total if transposed else x, axis.dim, row)
        term = x if transposed else index.take(x, picks)
        if axis.kind not in _NEAREST:
            factors = as_tensor(weights[tap], x.dtype, x.device).reshape(-1, *[1] * (x.ndim - 1 - axis.dim))
            term = term * factors if transposed else term.mul_(factors)
        if transposed:
            index.put("interpolate", total, picks, term, True)
        else:
            total = total.add_(term) if tap else term
    return total


def _multiplied(x: Tensor, dim: int, band: list[tuple[int, Array]]) -> Tensor:
    is_last, parts = dim == x.ndim - 1, []
    for first, block in band:
        inputs, weights = x.narrow(dim, first, len(block)), as_tensor(block, device=x.device)
        parts.append(inputs @ weights if is_last else weights.T @ inputs.flatten(dim + 1))
    joined = cat(parts, dim) if len(parts) > 1 else parts[0]
    return joined if is_last else joined.unflatten(-1, x.shape[dim + 1 :])


def _resampled(x: Tensor, axes: list[Axis], transposed: bool, banded: bool) -> Tensor:
    """Products with `banded` matrices beat gathering, but their zeros would spread a NaN or an infinity."""
    result, multiplied, itemsize = x, False, 8 if x.dtype is dtypes.float64 else 4
    for axis in reversed(axes) if transposed else axes:
        if banded and max(axis.before, axis.after) <= _LONGEST_BANDED:
            result, multiplied = _multiplied(result, axis.dim, blocks(axis, itemsize, transposed)), True
        else:
            result = _gathered(result, axis, *taps(axis, itemsize), transposed)
    if multiplied and not min(x, result, key=Tensor.numel).sum().isfinite():
        return _resampled(x, axes, transposed, False)
    return result


class _Resample(BuiltinOp):
    """A linear map or its transpose, each of which is the other's derivative."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, axes: list[Axis], transposed: bool) -> Tensor:
        ctx.settings = axes, not transposed
        if axes[0].kind in _NEAREST and not transposed:
            return _resampled(x, axes, False, False)
        if all(axis.kind in _NEAREST and axis.after == 2 * axis.before and axis.step == 0.5 for axis in axes):
            window = [1 + any(axis.dim == dim for axis in axes) for dim in range(2, x.ndim)]
            if x.numel():  # the commonest gradient, that of doubling, is a sum over windows
                return avg_pool("interpolate", len(window), x, window, window, 0, False, True, 1)
        return _resampled(widened(x), axes, transposed, x.device.type == "cpu").to(x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Resample.apply(grad, *ctx.settings), None, None


def _resampled_bytes(image: Tensor, axes: list[Axis]) -> Tensor:
    """Rounded after each axis, the last one first, which gives PyTorch's very bytes."""
    x = image.double()
    for axis in sorted(axes, reverse=True):
        if axis.before != axis.after:
            x = (_gathered(x, axis, *byte_taps(axis)) + 0.5).floor().clamp(0, 255)
    return x.to(image.dtype)


def _for_each_axis(role: str, given: Any, lengths: Sequence[int]) -> list[Any]:
    values = list(given) if isinstance(given, Sequence) else [given] * len(lengths)
    if len(values) != len(lengths):
        raise ShapeError(f"interpolate: {role} {given} does not fit the spatial shape {tuple(lengths)}")
    return values


def _sizes_and_steps(
    lengths: Sequence[int], size: Sizes | None, scale_factor: Factors | None, recompute: bool | None
) -> tuple[list[int], list[float]]:
    if (size is None) == (scale_factor is None) or (recompute and size is not None):
        raise ArgumentError(
            "interpolate: give either size, or scale_factor and perhaps recompute_scale_factor"
        )
    if size is None:
        factors = list(map(float, _for_each_axis("scale_factor", scale_factor, lengths)))
        size = [int(length * factor) for length, factor in zip(lengths, factors, strict=True)]
    sizes = list(map(operator.index, _for_each_axis("size", size, lengths)))
    if min(*lengths, *sizes) < 1:
        raise ShapeError(f"interpolate: sizes must be positive, got {tuple(lengths)} to {tuple(sizes)}")
    if scale_factor is None or recompute:
        return sizes, list(map(operator.truediv, lengths, sizes))
    return sizes, [1 / factor for factor in factors]


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the one to three spatial axes of (batch, channels, ...), to `size` or by `scale_factor`.

    The modes are "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic" and
    "lanczos". With `align_corners` the centres of the corner pixels stay in place, and else their edges.
    """
    op = "interpolate"
    lengths = expect_tensor(op, input).shape[2:]
    kind, rank = _BLENDING.get(mode, (mode, len(lengths)))
    if mode not in (modes := (*_NEAREST, "area", *_BLENDING)):
        raise ArgumentError(f"{op}: mode must be one of {modes}, got {mode!r}")
    if rank != len(lengths) or not 1 <= rank <= 3:
        raise ShapeError(f"{op}: mode {mode!r} does not resize shape {tuple(input.shape)}")
    if (align_corners is not None and mode not in _BLENDING) or (align_corners and mode == "lanczos"):
        raise ArgumentError(f"{op}: mode {mode!r} takes no align_corners")
    if (rank != 2 or mode not in _BLENDING) if antialias else mode == "lanczos":
        raise ArgumentError(f"{op}: mode {mode!r} does not go with antialias={antialias}")
    sizes, steps = _sizes_and_steps(lengths, size, scale_factor, recompute_scale_factor)
    if mode == "area":
        return adaptive_avg_pool(op, rank, input, sizes)
    if mode in _BLENDING and input.dtype is not dtypes.uint8:
        expect_floating(op, input)

    axes = []
    for dim, (before, after, step) in enumerate(zip(lengths, sizes, steps, strict=True), 2):
        if align_corners:
            step = (before - 1) / (after - 1) if after > 1 else 0
        # Where a scale factor rounds to the same size or to twice that, some of PyTorch's kernels forget it.
        elif after == before and (kind == "linear" or antialias):
            step = 1
        elif after in (before, 2 * before) and kind == "nearest" and rank == 2 and sum(sizes) <= 128:
            step = before / after
        if before != after or step != 1:
            axes.append(Axis(dim, before, after, step, kind, bool(align_corners), antialias))
    if not axes:
        return input.clone()
    if mode in _BLENDING and input.dtype is dtypes.uint8:
        return _resampled_bytes(input, axes)
    # The last axis is the slowest to resample, so it goes where the tensor is smallest.
    return _Resample.apply(input, axes[::-1] if sizes[-1] > lengths[-1] else axes, False)


def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The old name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None) -> Tensor:
    """The old name of `interpolate` in its default mode."""
    return interpolate(input, size, scale_factor)


def upsample_bilinear(
    input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None
) -> Tensor:
    """The old name of bilinear `interpolate` with aligned corners."""
    return interpolate(input, size, scale_factor, "bilinear", True)
