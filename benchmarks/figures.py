"""The figures that reports quote, from the samples that `measure` took."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

from benchmarks.records import OURS

Samples = dict[str, Any]  # of one case, as in results.json

MEMORY_NOISE = 4 << 20  # a first call loads code and starts threads, so a smaller growth counts as this


def peers_of(case: Samples) -> list[str]:
    return [name for name in case["seconds"] if name != OURS]


def seconds_of(case: Samples, contender: str = OURS) -> float:
    return statistics.median(case["seconds"][contender])


def time_ratios(case: Samples, peers: Sequence[str]) -> list[float]:
    """The faster peer's time over ours: the lower quartile of the rounds, the median and the upper one."""
    fastest = min(peers, key=lambda peer: seconds_of(case, peer))
    rounds = zip(case["seconds"][fastest], case["seconds"][OURS], strict=True)
    return statistics.quantiles([theirs / ours for theirs, ours in rounds], method="inclusive")


def time_ratio(case: Samples, peers: Sequence[str]) -> float:
    return time_ratios(case, peers)[1]


def memory_ratio(case: Samples, peers: Sequence[str]) -> float:
    memory = {name: max(size, MEMORY_NOISE) for name, size in case["memory"].items()}
    return min(memory[peer] for peer in peers) / memory[OURS]


def perplexity_ratio(case: Samples, peers: Sequence[str]) -> float:
    return float(min(case["perplexity"][peer] for peer in peers) / case["perplexity"][OURS])


def share_text(case: Samples, machine: dict[str, Any]) -> str:
    """How much of the machine's ceiling lightgrad reaches, if that is known."""
    for kind, ceiling in (("flops", "peak"), ("bytes", "read bandwidth")):
        if case[kind] and kind in machine:
            return f"{case[kind] / seconds_of(case) / machine[kind]:.0%} of {ceiling}"
    return ""


def duration(seconds: float) -> str:
    scale, unit = next((s, u) for s, u in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0, "ns")) if seconds >= s)
    return f"{seconds / (scale or 1e-9):.3g} {unit}".replace("1e+03", "1000")


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"
