"""The tables and the chart of docs/performance.md: figures and ratios, without targets.

A run writes them beside its results. `python -m benchmarks.manual runs/bench/results.json` does so again.
"""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import figures
from benchmarks.figures import Samples, duration, megabytes
from benchmarks.records import OURS
from benchmarks.report import machine_text
from benchmarks.rows import ROWS

LONGEST_LIST = 20  # cases; of more, a table has the grid that their names make, or just the slowest
SLOWEST_SHOWN = 5
CHARTED = ("overhead", "small-mlp", "medium-mlp", "small-llama", "fine-tune", "decode")
CHARTED += ("matmul", "elementwise", "rope", "other-ops")


def _table(heads: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    """In Markdown, without the columns that are empty."""
    columns = [(head, "---", *cells) for head, *cells in zip(heads, *lines, strict=True) if any(cells)]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def _ratio(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 1}f}"


def _best_ratio(case: Samples) -> float:
    return figures.time_ratio(case, figures.peers_of(case))


def _lines(name: str, case: Samples, machine: dict[str, Any]) -> Iterator[list[str]]:
    """One for each peer. Only the first has lightgrad's own figures."""
    memory = {contender: megabytes(size) for contender, size in case["memory"].items()}
    ours = [name, duration(figures.seconds_of(case)), figures.share_text(case, machine), memory.get(OURS, "")]
    for peer in figures.peers_of(case):
        low, middle, high = map(_ratio, figures.time_ratios(case, [peer]))
        time = duration(figures.seconds_of(case, peer))
        yield [*ours, peer, time, memory.get(peer, ""), f"{middle} ({low}\N{EN DASH}{high})"]
        ours = [""] * len(ours)


def _list(cases: Iterable[tuple[str, Samples]], machine: dict[str, Any]) -> str:
    heads = ("workload", "lightgrad", "share", "memory", "peer", "its time", "its memory", "ratio")
    return _table(heads, [line for name, case in cases for line in _lines(name, case, machine)])


def _grid(cases: list[Samples], machine: dict[str, Any]) -> str:
    cells = {}
    for case in cases:
        share = f", {figures.share_text(case, machine)}" if case["flops"] else ""
        cells[tuple(case["cell"])] = _ratio(_best_ratio(case)) + share
    lines, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    return _table(["", *columns], [[line, *(cells[line, column] for column in columns)] for line in lines])


def _section(name: str, cases: list[Samples], machine: dict[str, Any]) -> str:
    ratios = [_best_ratio(case) for case in cases]
    peers = figures.peers_of(cases[0])
    beside = peers[0] if len(peers) == 1 else f"the fastest of {', '.join(peers)}"
    summary = (
        f"`{name}`: {len(cases)} cases beside {beside}. The ratios go from {_ratio(min(ratios))} to "
        f"{_ratio(max(ratios))}, with a geometric mean of {_ratio(statistics.geometric_mean(ratios))}."
    )
    if cases[0]["cell"]:
        return f"### {ROWS[name].title}\n\n{summary}\n\n{_grid(cases, machine)}"
    if len(cases) > LONGEST_LIST:
        summary, cases = f"{summary} The lowest:", sorted(cases, key=_best_ratio)[:SLOWEST_SHOWN]
    return f"### {ROWS[name].title}\n\n{summary}\n\n{_list([(c['name'], c) for c in cases], machine)}"


def _compared(record: dict[str, Any]) -> dict[str, list[Samples]]:
    """The cases of each row that had a peer."""
    rows = {name: [*filter(figures.peers_of, row["cases"])] for name, row in record["rows"].items()}
    return {name: cases for name, cases in rows.items() if cases}


def tables(record: dict[str, Any]) -> str:
    machine, rows = record["machine"], _compared(record)
    parts = [machine_text(machine)]
    short = [(f"`{name}`: {c['name']}", c) for name, cases in rows.items() if len(cases) <= 2 for c in cases]
    if short:
        parts.append(_list(short, machine))
    if size := record["rows"].get("footprint", {}).get("installed_bytes"):
        parts.append(f"Installed, without bytecode: {size / 1e6:.1f} MB.")
    parts += [_section(name, cases, machine) for name, cases in rows.items() if len(cases) > 2]
    if growth := record.get("growth"):
        lines = [[name, *(f"{x:.1f}" for x in factors.values())] for name, factors in growth.items()]
        parts.append("### Growth\n\n" + _table(["workload", *next(iter(growth.values()))], lines))
    return "\n\n".join(parts) + "\n"


def _panels(rows: dict[str, list[Samples]]) -> dict[str, dict[str, float]]:
    """Each panel's title, and the label and ratio of its bars."""
    programs = {case["name"]: _best_ratio(case) for case in rows.get("programs", ())}
    others = {}
    for name in filter(rows.__contains__, CHARTED):
        if peers := [
            peer for peer in figures.peers_of(rows[name][0]) if peer in ("PyTorch", "torch.compile")
        ]:
            ratios = [figures.time_ratio(case, peers[:1]) for case in rows[name]]
            label = ROWS[name].title + ("" if peers[0] == "PyTorch" else f" ({peers[0]})")
            others[label + (f", {len(ratios)} cases" if ratios[1:] else "")] = statistics.geometric_mean(
                ratios
            )
    panels = {"Ordinary programs, a training step": programs, "Other workloads": others}
    return {title: bars for title, bars in panels.items() if bars}


def draw_chart(record: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    if not (panels := _panels(_compared(record))):
        return
    heights = [len(bars) for bars in panels.values()]
    figure = Figure(figsize=(9, 1.5 + 0.25 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, bars) in zip(grid, panels.items(), strict=True):
        labels = sorted(bars, key=bars.__getitem__)
        drawn = axes.barh(labels, [bars[label] - 1 for label in labels], left=1, color="#2a7ab0")
        axes.bar_label(drawn, [f"{bars[label]:.1f}\N{MULTIPLICATION SIGN}" for label in labels], padding=3)
        axes.axvline(1, color="grey", linewidth=0.8)
        axes.set_title(title, loc="left", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(y=0.02)
    ratios = [1, *(ratio for bars in panels.values() for ratio in bars.values())]
    ticks, machine = [0.2, 0.5, 1, 2, 5, 10, 20, 50], record["machine"]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_xticks([], minor=True)
    axes.set_xlim(min(ratios) / 1.3, max(ratios) * 1.4)
    hardware = f"{machine['processor']}, {machine['isa']}, {machine['threads']} threads"
    axes.set_xlabel(f"PyTorch's time over lightgrad's; of several cases, the geometric mean\n{hardware}")
    figure.savefig(path, dpi=90)


def write_beside(results: Path) -> None:
    record = json.loads(results.read_text())
    results.with_name("tables.md").write_text(tables(record), "utf-8")
    try:
        draw_chart(record, results.with_name("chart.png"))
    except ModuleNotFoundError:
        print("\nNo chart: matplotlib is not installed.")


if __name__ == "__main__":
    write_beside(Path(sys.argv[1]))
