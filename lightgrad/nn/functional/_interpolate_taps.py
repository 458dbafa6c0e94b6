"""Which inputs each output of `interpolate` reads along one axis, and with what weights.

Positions are computed in the tensor's own precision, as PyTorch's are, since rounding decides between pixels.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, Any]"

_BLOCK = 64  # outputs in one product: more would multiply more zeros, and fewer would leave vectors unfilled


def cubic_weights(fraction: Any, a: float = -0.75) -> list[Any]:
    """Keys' weights of the four pixels around a point that lies `fraction` past the second."""
    t, u = fraction, 1 - fraction
    return [
        a * t * u * u,
        ((a + 2) * t - (a + 3)) * t * t + 1,
        ((a + 2) * u - (a + 3)) * u * u + 1,
        a * u * t * t,
    ]


def _smooth_cubic(distance: Array) -> Any:
    outer, inner, _, _ = cubic_weights(distance % 1, -0.5)
    return np.where(distance < 1, inner, outer)


# Each antialiasing filter's radius, and its weight at a distance within that.
_FILTERS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "linear": (1, lambda d: 1 - d),
    "cubic": (2, _smooth_cubic),
    "lanczos": (3, lambda d: np.sinc(d) * np.sinc(d / 3)),
}


class Axis(NamedTuple):
    dim: int
    before: int
    after: int
    step: float  # inputs for each output
    kind: str  # "nearest", "nearest-exact", or one of _FILTERS
    align_corners: bool
    antialias: bool


def _filtered(axis: Axis, centres: Array) -> tuple[Array, Array]:
    radius, weight_at = _FILTERS[axis.kind]
    stretch = max(axis.step, 1)
    first = np.maximum(np.floor(centres - radius * stretch + 0.5), 0)
    places = (
        first + np.arange(min(2 * math.ceil(radius * stretch) + 1, axis.before), dtype=first.dtype)[:, None]
    )
    distances = abs(places - centres + 0.5) / stretch
    used = (distances < radius) & (places < axis.before)
    weights = np.where(used, weight_at(distances), 0)
    total = weights.sum(0)
    return np.where(used, places, first), weights / np.where(total == 0, 1, total)


@lru_cache(64)
def taps(axis: Axis, itemsize: int) -> tuple[Array, Array]:
    """Places and weights, both (taps, outputs)."""
    outputs = np.arange(axis.after, dtype=f"f{itemsize}")
    centres = (outputs + 0.5) * axis.step
    if axis.antialias:
        places, weights = _filtered(axis, centres)
    elif axis.kind not in _FILTERS:
        places = np.floor((outputs * axis.step if axis.kind == "nearest" else centres).astype(np.float32))[
            None
        ]
        weights = np.ones_like(places)
    else:
        positions = outputs * axis.step if axis.align_corners else centres - 0.5
        if axis.kind == "linear":
            positions = np.maximum(positions, 0)
        left = np.floor(positions)
        fraction = positions - left
        weights = np.array(cubic_weights(fraction) if axis.kind == "cubic" else [1 - fraction, fraction])
        places = left + (np.arange(len(weights)) + 1 - len(weights) // 2)[:, None]
    return places.astype(np.int64).clip(0, axis.before - 1), weights.astype(outputs.dtype)


@lru_cache(32)
def blocks(axis: Axis, itemsize: int, transposed: bool) -> list[tuple[int, Array]]:
    """The taps as a banded matrix: for each run of outputs, its first input and (inputs, outputs) weights."""
    sources, weights = taps(axis, itemsize)
    targets = np.broadcast_to(np.arange(axis.after), sources.shape)
    inputs, outputs = axis.before, axis.after
    if transposed:
        sources, targets, inputs, outputs = targets, sources, outputs, inputs
    width = outputs if inputs <= _BLOCK else _BLOCK if outputs > inputs else _BLOCK // 2
    found = []
    for start in range(0, outputs, width):
        here = (start <= targets) & (targets < start + width)
        first = int(sources[here].min(initial=inputs - 1))
        block = np.zeros(
            (sources[here].max(initial=first) + 1 - first, min(width, outputs - start)), weights.dtype
        )
        np.add.at(block, (sources[here] - first, targets[here] - start), weights[here])
        found.append((first, block))
    return found


def byte_taps(axis: Axis) -> tuple[Array, Array]:
    """With one weight for each place, rounded to the finest power of two at which all fit 16 bits."""
    places, weights = map(np.copy, taps(axis, 8))
    for tap in range(1, len(places)):
        moved = weights[tap - 1] * (places[tap - 1] == places[tap])
        weights[tap - 1 : tap + 1] += [-moved, moved]
    scale = next((2**n for n in range(22) if weights.max() * 2 ** (n + 1) + 0.5 >= 2**15), 2**22)
    return places, np.trunc(weights * scale + np.copysign(0.5, weights)) / scale
