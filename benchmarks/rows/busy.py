"""Training steps while another process keeps a core busy: all our threads beside just one of them."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.records import OURS, Case, Row, Target
from benchmarks.rows import llama, mlp

# Spins from one byte of input to the next, and ends with its parent.
NEIGHBOUR = """
import os, select
while os.read(0, 1):
    while not select.select([0], [], [], 0)[0]:
        sum(range(10_000))
    os.read(0, 1)
"""
STEPS = {"medium MLP": (mlp.MEDIUM, 300), "small Llama": (llama.SMALL_STEP, 8)}  # for many time slices


def beside_a_neighbour(one_thread: bool, row_name: str) -> Callable[[], Any]:
    import lightgrad

    if one_thread:
        lightgrad.set_num_threads(1)
    row, steps = STEPS[row_name]
    step = row.contenders[OURS](*row.cases[0].arguments)
    neighbour = subprocess.Popen([sys.executable, "-c", NEIGHBOUR], stdin=subprocess.PIPE, bufsize=0)

    def run() -> Any:
        assert neighbour.stdin is not None
        neighbour.stdin.write(b"+")
        losses = [step() for _ in range(steps)]
        neighbour.stdin.write(b"-")
        return losses[-1]

    return run


ROWS = [
    Row(
        "busy",
        "Step beside a busy process",
        [Case(name, (name,), items=steps) for name, (_, steps) in STEPS.items()],
        {OURS: partial(beside_a_neighbour, False), "one thread": partial(beside_a_neighbour, True)},
        [Target(("one thread",), 1 / 1.3)],
        tolerance=0,
        rounds=9,
    )
]
