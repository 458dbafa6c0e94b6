"""Times a row's contenders in turn, after checking that they agree, and judges its targets."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from benchmarks.records import OURS, Answer, Row, Target
from benchmarks.workers import NotInstalled, Worker


def is_chosen(case: str, words: Sequence[str]) -> bool:
    return not words or any(word in case for word in words)


def paired_ratios(seconds: dict[str, list[float]], peers: tuple[str, ...]) -> list[float]:
    """The faster peer's time over ours, round by round."""
    fastest = min(peers, key=lambda peer: statistics.median(seconds[peer]))
    return [theirs / ours for theirs, ours in zip(seconds[fastest], seconds[OURS], strict=True)]


def check_agreement(case: str, answers: dict[str, dict[str, Answer]]) -> None:
    for name, parts in answers.items():
        for part, answer in parts.items():
            theirs, ours = answer.values, answers[OURS][part].values
            error = np.abs(theirs - ours).max() if theirs.shape == ours.shape else np.inf
            if not error <= answer.tolerance * np.abs(theirs).max():
                raise AssertionError(
                    f"{case}, {part}: {name} gives {theirs}, {OURS} {ours}: {error:.3g} apart"
                )


def judge(target: Target, cases: list[dict[str, Any]], memory: dict[str, int]) -> dict[str, Any]:
    verdict = {
        "peers": target.peers,
        "at_least": target.at_least,
        "over": target.over,
        "measure": target.measure,
    }
    if any(peer not in memory for peer in target.peers):
        return {**verdict, "ratio": None}
    if target.measure == "memory":
        return {**verdict, "ratio": min(memory[peer] for peer in target.peers) / memory[OURS]}
    medians = [statistics.median(paired_ratios(case["seconds"], target.peers)) for case in cases]
    return {
        **verdict,
        "ratio": min(medians) if target.over == "worst" else statistics.geometric_mean(medians),
    }


def measure(row: Row, words: Sequence[str] = ()) -> dict[str, Any]:
    """The row's samples and verdicts, over the cases that `words` choose."""
    missing, cases = [], []
    with ExitStack() as stack:
        workers = {name: stack.enter_context(closing(Worker(row.name, name))) for name in row.contenders}
        for index, case in enumerate(row.cases):
            if not is_chosen(case.name, words):
                continue
            answers, flops = {}, {}
            for name in list(workers):
                try:
                    answers[name], flops[name] = workers[name].ask("prepare", index)
                except NotInstalled:
                    if name == OURS:
                        raise
                    missing.append(name)
                    del workers[name]
            check_agreement(f"{row.name}, {case.name}", answers)
            seconds: dict[str, list[float]] = {name: [] for name in workers}
            for turn in range(row.rounds):
                for name, worker in workers.items():
                    seconds[name].append(worker.ask("time", turn) / case.items)
            work = {"flops": flops[OURS] / case.items, "bytes": case.bytes / case.items}
            cases.append({"name": case.name, "seconds": seconds, **work})
        memory = {name: worker.ask("memory") for name, worker in workers.items()}
    targets = [judge(target, cases, memory) for target in row.targets] if cases else []
    return {"title": row.title, "cases": cases, "missing": missing, "memory": memory, "targets": targets}
