"""Results for the terminal, with each target and whether it was met."""

from __future__ import annotations

import statistics
from typing import Any

from benchmarks import figures
from benchmarks.figures import Samples, duration, megabytes
from benchmarks.records import OURS, Row, Target

LARGEST_INSTALL = 13e6  # bytes
MOST_LAUNCHES = 200


def machine_text(machine: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    hardware = f"{machine['processor']}, {machine['isa']}, {machine['threads']} threads"
    if "flops" in machine:
        hardware += f"; peak {machine['flops'] / 1e9:.0f} GFLOP/s in float32"
        hardware += f", {machine['bytes'] / 1e9:.0f} GB/s of reads"
    return f"{hardware}\n{versions}; NumPy's BLAS kernels: {machine['blas']}"


def _case_line(case: Samples, machine: dict[str, Any], width: int) -> str:
    parts = [f"  {case['name']:<{width}} {duration(figures.seconds_of(case)):>8}"]
    for peer in figures.peers_of(case):
        low, middle, high = figures.time_ratios(case, [peer])
        time = duration(figures.seconds_of(case, peer))
        parts.append(f"{peer} {time:>8} {middle:5.2f}x ({low:.2f}-{high:.2f})")
    parts.append(figures.share_text(case, machine))
    parts.append(", ".join(f"{name} {megabytes(size)}" for name, size in case["memory"].items()))
    if perplexities := case["perplexity"]:
        parts.append("perplexity " + ", ".join(f"{name} {x:.3f}" for name, x in perplexities.items()))
    return " | ".join(filter(None, parts))


def _target_line(target: Target, cases: list[Samples]) -> str:
    label = ("" if target.measure == "time" else f"the {target.measure} of ") + " and ".join(target.peers)
    if target.cases:
        label += f", {target.cases}"
        cases = [case for case in cases if target.cases in case["name"]]
    if len(cases) > 1:
        label += ", worst case" if target.over == "worst" else ", geometric mean"
    outcome = "no peer"
    if cases and all(peer in case["seconds"] for case in cases for peer in target.peers):
        ratio_of = getattr(figures, f"{target.measure}_ratio")
        ratios = [ratio_of(case, target.peers) for case in cases]
        ratio = min(ratios) if target.over == "worst" else statistics.geometric_mean(ratios)
        outcome = f"{ratio:.2f}x, {_verdict(ratio >= target.at_least)}"
    return f"  target {target.at_least:.3g}x {label}: {outcome}"


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def row_text(row: Row, result: dict[str, Any], machine: dict[str, Any]) -> str:
    cases = result["cases"]
    if not cases:
        return f"{row.title}\n  no case was chosen"
    width = max(len(case["name"]) for case in cases)
    lines = [row.title, *(_case_line(case, machine, width) for case in cases)]
    missing = [name for name in row.contenders if name not in (OURS, *figures.peers_of(cases[-1]))]
    lines += [f"  {name}: missing (not installed)" for name in missing]
    lines += [_target_line(target, cases) for target in row.targets]
    if row.memory_limit:
        used = max(case["memory"][OURS] for case in cases)
        outcome = f"{megabytes(used)}, {_verdict(used < row.memory_limit)}"
        lines.append(f"  target under {megabytes(int(row.memory_limit))} resident: {outcome}")
    if size := result.get("installed_bytes"):
        outcome = f"{size / 1e6:.1f} MB, {_verdict(size <= LARGEST_INSTALL)}"
        lines.append(f"  target at most {megabytes(int(LARGEST_INSTALL))} installed: {outcome}")
    if count := result.get("launches"):
        lines.append(
            f"  target at most {MOST_LAUNCHES} launches a step: {count}, {_verdict(count <= MOST_LAUNCHES)}"
        )
    return "\n".join(lines)


def growth_text(results: dict[str, dict[str, float]]) -> str:
    lines = [
        f"  {name}: " + ", ".join(f"{kind} {factor:.1f}x" for kind, factor in factors.items())
        for name, factors in results.items()
    ]
    return "\n".join(["Growth at ten times the size", *lines])
