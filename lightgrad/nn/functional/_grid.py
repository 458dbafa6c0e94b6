"""Reading an image at any points. A grid's coordinates run from -1 to 1, and name the last axis first."""

from __future__ import annotations

from collections.abc import Sequence

from lightgrad._core.ops import index
from lightgrad._core.ops.slicing import stack
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn.functional._activations import hardtanh
from lightgrad.nn.functional._interpolate_taps import cubic_weights
from lightgrad.nn.functional._padding import pad
from lightgrad.ops.arguments import check_alike, expect_floating
from lightgrad.ops.basics import widened
from lightgrad.ops.creation import arange, linspace
from lightgrad.ops.shapes import meshgrid
from lightgrad.tensor import Tensor

_REACH = 3  # no tap of a point this far outside the image meets it


def _brought_inside(position: Tensor, length: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "reflection" and length > 1:
        first, span = (0, length - 1) if align_corners else (-0.5, length)
        phase = (position - first).abs() % (2 * span)
        position = phase.where(phase < span, 2 * span - phase) + first
    return position if padding_mode == "zeros" else hardtanh(position, 0, length - 1)


def _taps(
    coordinate: Tensor, length: int, mode: str, padding_mode: str, align_corners: bool
) -> tuple[Tensor, Tensor | None]:
    """Places from -1 to `length`, and their weights, both (batch, taps, points)."""
    position = (coordinate + 1) * ((length - align_corners) / 2)
    if not align_corners:
        position = position - 0.5
    if mode == "nearest" or padding_mode == "border":  # otherwise a NaN shows in the result
        position = position.masked_fill(position != position, -_REACH)
    if padding_mode != "reflection":
        position = hardtanh(position, -_REACH, length + _REACH)
    if mode != "bicubic":
        position = _brought_inside(position, length, padding_mode, align_corners)
    if mode == "nearest":
        places, weights = position.detach().round()[:, None], None
    else:
        left = position.detach().floor()
        fraction = position - left
        weights = stack(cubic_weights(fraction) if mode == "bicubic" else [1 - fraction, fraction], 1)
        half = weights.shape[1] // 2
        places = left[:, None] + arange(1 - half, 1 + half, dtype=left.dtype, device=left.device)[:, None]
    if mode == "bicubic":
        places = _brought_inside(places, length, padding_mode, align_corners)
    return places.int().clamp(*((-1, length) if padding_mode == "zeros" else (0, length - 1))), weights


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """(batch, channels, *size) at the points (batch, *shape, axes), as (batch, channels, *shape).

    There are 2 or 3 spatial axes. The mode is "bilinear", "nearest" or, for 2, "bicubic". Outside the image
    are "zeros", its "border" or its "reflection". `align_corners` is as in `interpolate`.
    """
    op = "grid_sample"
    check_alike(op, expect_floating(op, input), grid)
    lengths = input.shape[2:]
    if (
        len(lengths) not in (2, 3)
        or 0 in lengths
        or grid.shape != (len(input), *grid.shape[1:][: len(lengths)], len(lengths))
    ):
        raise ShapeError(f"{op}: grid {tuple(grid.shape)} does not fit input {tuple(input.shape)}")
    if mode not in (modes := ("bilinear", "nearest", "bicubic")[: 5 - len(lengths)]):
        raise ArgumentError(f"{op}: mode must be one of {modes}, got {mode!r}")
    if padding_mode not in (modes := ("zeros", "border", "reflection")):
        raise ArgumentError(f"{op}: padding_mode must be one of {modes}, got {padding_mode!r}")

    border = int(padding_mode == "zeros")
    x = widened(pad(input, [1, 1] * len(lengths)) if border else input)
    coordinates = widened(grid).flatten(1, -2).movedim(-1, 0).contiguous().unbind()
    settings = mode, padding_mode, bool(align_corners)
    places, weights = _taps(coordinates[-1], lengths[0], *settings)
    places = (places if x.numel() < 2**31 else places.long()) + border
    for length, coordinate in zip(lengths[1:], reversed(coordinates[:-1]), strict=True):
        along, shares = _taps(coordinate, length, *settings)
        places = ((places * (length + 2 * border) + border)[:, :, None] + along[:, None]).flatten(1, 2)
        if weights is not None and shares is not None:
            weights = (weights[:, :, None] * shares[:, None]).flatten(1, 2)
    pixels, in_each_channel = x.flatten(2), places.flatten(1)[:, None].expand(-1, x.shape[1], -1)
    picked = index.take(pixels, index.elements(op, pixels, 2, in_each_channel))
    if weights is not None:
        picked = (picked.unflatten(2, places.shape[1:]) * weights[:, None]).sum(2)
    return picked.reshape(*x.shape[:2], *grid.shape[1:-1]).to(input.dtype)


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for a result of shape `size`, moved by the matrices `theta`, (batch, axes, axes + 1)."""
    op, lengths = "affine_grid", size[2:]
    axes = len(lengths)
    if axes not in (2, 3) or min(size) < 1 or expect_floating(op, theta).shape != (size[0], axes, axes + 1):
        raise ShapeError(f"{op}: theta {tuple(theta.shape)} does not fit size {tuple(size)}")
    matrices = widened(theta)
    ends = [(n, 1 if align_corners and n > 1 else (n - 1) / n) for n in lengths]
    ranges = [linspace(-end, end, n, dtype=matrices.dtype, device=theta.device) for n, end in ends]
    points = stack([*reversed(meshgrid(*ranges, indexing="ij")), matrices.new_ones(()).expand(lengths)], -1)
    return (points.flatten(0, -2) @ matrices.mT).unflatten(1, lengths).to(theta.dtype)
