"""The arguments of windows that slide along spatial axes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TypeAlias

from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.ops.basics import expect_tensor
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
