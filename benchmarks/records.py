"""How a benchmark row is described."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

OURS = "lightgrad"


@dataclass(frozen=True)
class Answer:
    values: Any  # an array
    tolerance: float  # relative to its largest value


@dataclass(frozen=True)
class Prepared:
    """A function to time that has more to compare than its results, and has counted its own arithmetic."""

    run: Callable[[], Any]
    answers: dict[str, Answer]
    flops: float = 0


# Takes a case's arguments and returns the function to time, whose result is the answer to compare.
Contender = Callable[..., Callable[[], Any] | Prepared]


@dataclass(frozen=True)
class Case:
    name: str
    arguments: tuple[Any, ...] = ()
    items: int = 1  # times are per item: an op, a token
    flops: float = 0  # in float32 terms, so a float64 operation counts twice
    bytes: float = 0  # that must pass through memory
    cell: tuple[str, str] | None = None  # its line and column, in a row that is shown as a grid


@dataclass(frozen=True)
class Target:
    """The peers' best figure over ours must reach `at_least`, in the worst case or the geometric mean."""

    peers: tuple[str, ...]
    at_least: float
    over: Literal["worst", "mean"] = "worst"
    measure: Literal["time", "memory", "perplexity"] = "time"  # the last is the answer of that name
    cases: str = ""  # if given, only those whose names contain it count


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    cases: list[Case]
    contenders: dict[str, Contender]
    targets: list[Target]
    checked_calls: int = 1  # how many first results must agree; training rows follow a few steps
    tolerance: float = 1e-4  # relative to the largest value of the answer
    rounds: int = 15
    # The resident memory to compare: the process's peak, or how far the calls raise it above their inputs.
    memory: Literal["peak", "growth"] | None = None
    memory_limit: float | None = None  # a target for ours, in bytes


def random_array(*shape: int, seed: int = 0, dtype: str = "float32") -> np.ndarray[Any, Any]:
    """The same normal draws in every process."""
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.dtype(dtype))
