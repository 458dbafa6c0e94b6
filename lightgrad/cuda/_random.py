"""Launches kernels/random.cu."""

from __future__ import annotations

from typing import TypeAlias

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._launch import Kernel, Variant, struct, thread_each
from lightgrad.cuda._views import View, ceil_div, wide

Stream: TypeAlias = tuple[int, int]  # a key and a counter, as int64

WORD_TRIALS = 32

_STREAM = struct("", "key counter")
_WIDE: list[Variant] = [(dtypes.float32,), (dtypes.float64,)]
_draw = Kernel("random.cu", "draw", _WIDE, Stream=_STREAM)
_integers = Kernel("random.cu", "integers", [()], Stream=_STREAM)
_bernoulli = Kernel("random.cu", "bernoulli", [()], Stream=_STREAM)
_dropout = Kernel(
    "random.cu",
    "dropout",
    _WIDE,
    Stream=_STREAM,
    Window=struct("", "stride columns first rows all_rows width"),
)


def draw(out: View, key: int, counter: int, shift: float, scale: float, is_normal: bool) -> None:
    blocks = ceil_div(out.size * wide(out.dtype).itemsize, 16)
    _draw[wide(out.dtype)](thread_each(blocks), out, out.size, (key, counter), shift, scale, is_normal)


def integers(out: View, key: int, counter: int, lowest: int, highest: int) -> None:
    _integers[()](thread_each(out.size), out, out.size, (key, counter), lowest, highest)


def bernoulli(out: View, key: int, counter: int, p: float) -> None:
    _bernoulli[()](thread_each(out.size), out, out.size, (key, counter), p)


def dropout(out: View, x: View, key: int, counter: int, p: float) -> None:
    _dropout[wide(x.dtype)](thread_each(x.size), out, x, x.size, (0, x.size, 0, 1, 1, 0), (key, counter), p)


def drop_weights(weights: View, queries: range, shape: tuple[int, int], stream: Stream, p: float) -> None:
    """In place, on evenly spaced rows that hold some queries of each head. `shape` is all (queries, keys)."""
    width = ceil_div(shape[1], WORD_TRIALS) * WORD_TRIALS
    window = weights.strides[-2], weights.shape[-1], queries.start, len(queries), shape[0], width
    _dropout[wide(weights.dtype)](
        thread_each(weights.size), weights, weights, weights.size, window, stream, p
    )
