"""Results as text and as a chart."""

from __future__ import annotations

import statistics
from pathlib import Path
from typing import Any

from benchmarks.measure import paired_ratios
from benchmarks.records import OURS


def duration(seconds: float) -> str:
    scale, unit = next((s, u) for s, u in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0, "ns")) if seconds >= s)
    return f"{seconds / (scale or 1e-9):.3g} {unit}".replace("1e+03", "1000")


def machine_text(machine: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    hardware = f"{machine['processor']}, {machine['isa']}, {machine['threads']} threads"
    if "flops" in machine:
        hardware += f"; peak {machine['flops'] / 1e9:.0f} GFLOP/s in float32"
        hardware += f", {machine['bytes'] / 1e9:.0f} GB/s of reads"
    return f"{hardware}\n{versions}; NumPy's BLAS kernels: {machine['blas']}"


def _case_line(case: dict[str, Any], machine: dict[str, Any], width: int) -> str:
    ours = statistics.median(case["seconds"][OURS])
    parts = [f"  {case['name']:<{width}} {duration(ours):>8}"]
    for peer, seconds in case["seconds"].items():
        if peer != OURS:
            low, middle, high = statistics.quantiles(
                paired_ratios(case["seconds"], (peer,)), method="inclusive"
            )
            parts.append(
                f"{peer} {duration(statistics.median(seconds)):>8} {middle:5.2f}x ({low:.2f}-{high:.2f})"
            )
    for kind, ceiling in (("flops", "peak"), ("bytes", "read bandwidth")):
        if case[kind] and kind in machine:
            parts.append(f"{case[kind] / ours / machine[kind]:.0%} of {ceiling}")
    return " | ".join(parts)


def target_label(target: dict[str, Any], several_cases: bool) -> str:
    label = " and ".join(target["peers"])
    if target["measure"] == "memory":
        return f"peak memory of {label}"
    return label + (
        {"worst": ", worst case", "mean": ", geometric mean"}[target["over"]] if several_cases else ""
    )


def row_text(result: dict[str, Any], machine: dict[str, Any]) -> str:
    width = max((len(case["name"]) for case in result["cases"]), default=0)
    lines = [result["title"], *(_case_line(case, machine, width) for case in result["cases"])]
    lines += [f"  {name}: missing (not installed)" for name in result["missing"]]
    for target in result["targets"]:
        ratio = target["ratio"]
        outcome = (
            "no peer"
            if ratio is None
            else f"{ratio:.2f}x, {'met' if ratio >= target['at_least'] else 'MISSED'}"
        )
        lines.append(
            f"  target {target['at_least']:.3g}x {target_label(target, len(result['cases']) > 1)}: {outcome}"
        )
    return "\n".join(lines)


def draw_chart(results: dict[str, Any], machine: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    bars = [
        (f"{result['title']}, vs {target_label(target, len(result['cases']) > 1)}", target)
        for result in results.values()
        for target in result["targets"]
        if target["ratio"] is not None and target["measure"] == "time"
    ][::-1]
    figure = Figure(figsize=(10, 1.2 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for place, (_, target) in enumerate(bars):
        ratio, goal = target["ratio"], target["at_least"]
        axes.barh(place, ratio - 1, left=1, color="#2a7ab0" if ratio >= goal else "#e08a2c")
        axes.plot(goal, place, "k|", markersize=14)
        axes.text(max(ratio, goal, 1) * 1.08, place, f"{ratio:.3g}x", va="center")
    axes.set_yticks(range(len(bars)), [label for label, _ in bars])
    axes.set_xscale("log")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5", "1", "2", "5", "10", "20", "50"])
    axes.margins(x=0.16, y=0.01)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xlabel("the peer's time over lightgrad's; | marks the target")
    figure.suptitle(f"{machine['processor']}, {machine['isa']}, {machine['threads']} threads")
    figure.savefig(path, dpi=90)
