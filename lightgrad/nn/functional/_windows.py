"""Sliding windows, and the pair of adjoint ops that copy them out (im2col) and add them back (col2im).

The columns are (channels, taps, *positions, batch). With the batch last, a tap is copied in long runs however
small the image is and whatever the stride, and a convolution of the whole batch is one matrix product.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from lightgrad._core.kernels import dtypes
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.ops.basics import BuiltinOp, expect_tensor
from lightgrad.tensor import Tensor

Sizes: TypeAlias = "int | Sequence[int]"  # one for all spatial axes, or one for each


def per_axis(op: str, role: str, sizes: Sizes, axes: int, least: int) -> tuple[int, ...]:
    given = tuple(map(operator.index, sizes if isinstance(sizes, Sequence) else (sizes,)))
    if len(given) not in (1, axes) or min(given) < least:
        raise ArgumentError(f"{op}: {role} must be one or {axes} integers of at least {least}, got {sizes}")
    return given if len(given) == axes else given * axes


def as_batch(op: str, x: Tensor, axes: int) -> Tensor:
    """`x` as (batch, channels, *size); it may come without the batch."""
    if expect_tensor(op, x).ndim not in (axes + 1, axes + 2):
        raise ShapeError(f"{op}: the input must have {axes + 1} or {axes + 2} axes, got {tuple(x.shape)}")
    return x if x.ndim == axes + 2 else x.unsqueeze(0)


def batch_first(x: Tensor) -> Tensor:
    return x.permute(x.ndim - 1, *range(x.ndim - 1)).contiguous()


def batch_last(x: Tensor) -> Tensor:
    return x.permute(*range(1, x.ndim), 0)


class Slide(NamedTuple):
    """How a window moves along one axis of `length` elements, padded `before` and `after`."""

    length: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def padded_length(self) -> int:
        return self.before + self.length + self.after

    @property
    def positions(self) -> int:
        return (self.padded_length - self.span) // self.stride + 1

    def taps(self) -> list[slice]:
        """For each element of the kernel, what it meets of the padded axis."""
        reach = (self.positions - 1) * self.stride + 1
        return [slice(start, start + reach, self.stride) for start in range(0, self.span, self.dilation)]


class Windows:
    """The slides of all spatial axes, as indices into a padded image (channels, *padded, batch)."""

    def __init__(self, slides: tuple[Slide, ...]) -> None:
        self._slides = slides
        self.positions = tuple(slide.positions for slide in slides)
        self.padded = tuple(slide.padded_length for slide in slides)
        self.interior = (slice(None), *(slice(slide.before, slide.before + slide.length) for slide in slides))
        self.tap_count = math.prod(slide.kernel for slide in slides)

    @functools.cached_property
    def taps(self) -> tuple[tuple[slice, ...], ...]:
        """Listed only once there are columns to fill, so that an absurd kernel fails at their allocation."""
        return tuple(itertools.product([slice(None)], *(slide.taps() for slide in self._slides)))


@functools.lru_cache(maxsize=128)
def plan_windows(op: str, slides: tuple[Slide, ...]) -> Windows:
    windows = Windows(slides)
    if min(windows.positions) < 1:
        spans = tuple(slide.span for slide in slides)
        raise ShapeError(
            f"{op}: a window that spans {spans} does not fit the padded input of size {windows.padded}"
        )
    return windows


class Im2Col(BuiltinOp):
    """From (batch, channels, *size) to columns. The padding has the value `fill`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, windows: Windows, fill: float) -> Tensor:
        ctx.windows = windows
        batch, channels, *size = x.shape
        if windows.padded == tuple(size):
            image = batch_last(x).contiguous()
        else:
            image = x.new_full((channels, *windows.padded, batch), fill)
            image[windows.interior].copy_(batch_last(x))
        columns = x.new_empty(channels, windows.tap_count, *windows.positions, batch)
        for number, tap in enumerate(windows.taps if columns.numel() else ()):
            columns[:, number].copy_(image[tap])
        return columns

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return Col2Im.apply(grad, ctx.windows), None, None


class Col2Im(BuiltinOp):
    """From columns to (batch, channels, *size), summing where windows overlap."""

    @staticmethod
    def forward(ctx: Any, columns: Tensor, windows: Windows) -> Tensor:
        ctx.windows = windows
        shape = (columns.shape[0], *windows.padded, columns.shape[-1])
        image = columns.new_zeros(shape, dtype=dtypes.float32 if columns.dtype is dtypes.bfloat16 else None)
        for number, tap in enumerate(windows.taps if columns.numel() else ()):
            image[tap].add_(columns[:, number])
        return batch_first(image[windows.interior]).to(columns.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return Im2Col.apply(grad, ctx.windows, 0), None
