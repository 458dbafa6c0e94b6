"""Moving pixels between the spatial axes and the channels."""

from __future__ import annotations

import math
import operator

from lightgrad._core.ops import index
from lightgrad.errors import ShapeError
from lightgrad.nn.functional._padding import pad
from lightgrad.nn.functional._windows import Sizes, as_batch, per_axis
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.creation import arange
from lightgrad.tensor import Tensor


def _divided(op: str, x: Tensor, dim: int, *factors: int) -> int:
    """The length of an image's axis, over the factors that it is split by."""
    if expect_tensor(op, x).ndim < 3:
        raise ShapeError(f"{op}: the input must have at least 3 axes, got shape {tuple(x.shape)}")
    if min(map(operator.index, factors)) < 1 or x.shape[dim] % math.prod(factors):
        raise ShapeError(
            f"{op}: dim {dim} of shape {tuple(x.shape)} does not divide by {' * '.join(map(str, factors))}"
        )
    return x.shape[dim] // math.prod(factors)


def _reordered(x: Tensor, split: tuple[int, ...], order: tuple[int, ...], shape: tuple[int, ...]) -> Tensor:
    return x.reshape(split).permute(order).clone().reshape(shape)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """From (..., channels * r * r, height, width) to (..., channels, height * r, width * r)."""
    r = upscale_factor
    channels = _divided("pixel_shuffle", input, -3, r, r)
    *batch, _, height, width = input.shape
    split = math.prod(batch) * channels, r, r, height, width
    return _reordered(input, split, (0, 3, 1, 4, 2), (*batch, channels, height * r, width * r))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    r = downscale_factor
    height, width = (_divided("pixel_unshuffle", input, dim, r) for dim in (-2, -1))
    *batch, channels = input.shape[:-2]
    split = math.prod(batch) * channels, height, r, width, r
    return _reordered(input, split, (0, 2, 4, 1, 3), (*batch, channels * r * r, height, width))


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Deals out the channels of (batch, channels, ...): the first of each group, then the second...."""
    each = _divided("channel_shuffle", input, 1, groups)
    return _reordered(
        input, (len(input), groups, each, math.prod(input.shape[2:])), (0, 2, 1, 3), input.shape
    )


def _window_places(
    op: str, like: Tensor, size: tuple[int, ...], kernel_size: Sizes, dilation: Sizes, stride: Sizes
) -> Tensor:
    """Where the windows' pixels lie in a flattened image of this size: (pixels in a window, windows)."""
    roles = {"kernel_size": kernel_size, "dilation": dilation, "stride": stride}
    starts, steps = [], []
    for length, taps, apart, hop in zip(
        size, *(per_axis(op, *role, 2, 1) for role in roles.items()), strict=True
    ):
        if length <= (taps - 1) * apart:
            raise ShapeError(
                f"{op}: kernel {kernel_size} with dilation {dilation} exceeds the padded size {size}"
            )
        starts.append(arange(0, length - (taps - 1) * apart, hop, device=like.device))
        steps.append(arange(0, taps * apart, apart, device=like.device))
    corners, offsets = ((rows[:, None] * size[1] + columns).flatten() for rows, columns in (starts, steps))
    return offsets[:, None] + corners


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The windows of (batch, channels, height, width) as (batch, channels * pixels in a window, windows)."""
    op = "unfold"
    as_batch(op, input, 2)
    top, left = per_axis(op, "padding", padding, 2, 0)
    image = pad(input, (left, left, top, top)) if top or left else input
    places = _window_places(op, image, image.shape[-2:], kernel_size, dilation, stride)
    return image.flatten(-2)[..., places].flatten(-3, -2)


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """The transpose of `unfold`: adds the windows up into an image of `output_size`."""
    op = "fold"
    rows, columns = as_batch(op, input, 1).shape[1:]
    top, left = per_axis(op, "padding", padding, 2, 0)
    height, width = per_axis(op, "output_size", output_size, 2, 0)
    size = height + 2 * top, width + 2 * left
    places = _window_places(op, input, size, kernel_size, dilation, stride)
    pixels, windows = places.shape
    if rows % pixels or columns != windows:
        raise ShapeError(
            f"{op}: shape {tuple(input.shape)} does not hold {windows} windows of {pixels} pixels"
        )
    image = input.new_zeros((*input.shape[:-2], rows // pixels, math.prod(size)))
    selection = index.slices(op, image, -1, places.flatten())
    index.put(op, image, selection, input.reshape(selection.shape), True)
    return pad(image.unflatten(-1, size), (-left, -left, -top, -top))
