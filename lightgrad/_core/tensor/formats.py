"""The orders in which a tensor's elements can lie in memory."""

from __future__ import annotations

from enum import Enum
from typing import Any

from lightgrad.errors import ShapeError


class memory_format(Enum):
    """A value for `memory_format=`. Results are row-major unless they are asked to have channels last."""

    contiguous_format = "contiguous_format"
    preserve_format = "preserve_format"
    channels_last = "channels_last"
    channels_last_3d = "channels_last_3d"

    def __repr__(self) -> str:
        return f"lightgrad.{self.name}"

    __str__ = __repr__


class layout(Enum):
    """A value for `layout=`. Every tensor is strided; the others are there to be compared with."""

    strided = "strided"
    sparse_coo = "sparse_coo"
    sparse_csr = "sparse_csr"
    jagged = "jagged"

    def __repr__(self) -> str:
        return f"lightgrad.{self.name}"

    __str__ = __repr__


_AXES = {memory_format.channels_last: 4, memory_format.channels_last_3d: 5}


def fits(op: str, asked: object, ndim: int) -> bool:
    """Whether a tensor of `ndim` axes can have this format."""
    if not isinstance(asked, memory_format):
        raise TypeError(f"{op}: expected a memory format, such as contiguous_format, got {asked!r}")
    return _AXES.get(asked, ndim) == ndim


def axis_order(op: str, asked: object, ndim: int) -> tuple[int, ...]:
    """The axes from the outermost in memory to the innermost."""
    if not fits(op, asked, ndim):
        raise ShapeError(f"{op}: {asked} does not fit a tensor of {ndim} dimensions")
    return (0, *range(2, ndim), 1) if asked in _AXES else tuple(range(ndim))


def resolved(asked: object, model: Any) -> object:
    """For `preserve_format`, the format that keeps the model's channels last if they are."""
    if asked is not memory_format.preserve_format or model.is_contiguous():
        return asked
    return next((known for known in _AXES if model.is_contiguous(memory_format=known)), asked)
