"""Times a row's contenders in turn, after checking that they agree."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from benchmarks.records import OURS, Answer, Row
from benchmarks.workers import NotInstalled, Worker


def is_chosen(case: str, words: Sequence[str]) -> bool:
    return not words or any(word in case for word in words)


def check_agreement(case: str, answers: dict[str, dict[str, Answer]]) -> None:
    for name, parts in answers.items():
        for part, answer in parts.items():
            theirs, ours = answer.values, answers[OURS][part].values
            error = np.abs(theirs - ours).max() if theirs.shape == ours.shape else np.inf
            if not error <= answer.tolerance * np.abs(theirs).max():
                raise AssertionError(
                    f"{case}, {part}: {name} gives {theirs}, {OURS} {ours}: {error:.3g} apart"
                )


def measure(row: Row, words: Sequence[str] = ()) -> dict[str, Any]:
    """The samples of the cases that `words` choose."""
    chosen = [index for index, case in enumerate(row.cases) if is_chosen(case.name, words)]
    # A peak cannot be lowered, and what one case has freed would serve the next.
    groups = [[index] for index in chosen] if row.memory else [chosen]
    cases = []
    for group in filter(None, groups):
        with ExitStack() as stack:
            workers = {name: stack.enter_context(closing(Worker(row.name, name))) for name in row.contenders}
            cases += [_measure_case(row, index, workers) for index in group]
    return {"cases": cases}


def _measure_case(row: Row, index: int, workers: dict[str, Worker]) -> dict[str, Any]:
    """Takes the peers that are not installed out of `workers`."""
    case, answers, flops = row.cases[index], {}, {}
    for name in list(workers):
        try:
            answers[name], flops[name] = workers[name].ask("prepare", index)
        except NotInstalled:
            if name == OURS:
                raise
            del workers[name]
    check_agreement(f"{row.name}, {case.name}", answers)
    seconds: dict[str, list[float]] = {name: [] for name in workers}
    for turn in range(row.rounds):
        for name, worker in workers.items():
            seconds[name].append(worker.ask("time", turn) / case.items)
    return {
        "name": case.name,
        "cell": case.cell,
        "seconds": seconds,
        "memory": {name: worker.ask("memory") for name, worker in workers.items() if row.memory},
        "perplexity": {
            name: float(x["perplexity"].values) for name, x in answers.items() if "perplexity" in x
        },
        "flops": flops[OURS] / case.items,
        "bytes": case.bytes / case.items,
    }
