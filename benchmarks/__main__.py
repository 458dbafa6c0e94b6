"""Times lightgrad beside its peers, with the same inputs and threads, and prints their times over ours.

Each ratio is the median of paired rounds, with the quartiles in brackets.
"""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path
from typing import Any

import lightgrad
from benchmarks import machine, manual, report
from benchmarks.growth import measure_growth
from benchmarks.measure import measure
from benchmarks.rows import LONG_ROWS, ROWS
from benchmarks.rows.cuda_host import launches_in_a_step
from benchmarks.rows.footprint import installed_bytes
from lightgrad._core.cpu.isa import get_isa

NAMES = [*ROWS, "growth"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        help=f"all, or any of {', '.join(NAMES)}; by default all but {', '.join(LONG_ROWS)}",
    )
    parser.add_argument(
        "--cases", nargs="+", default=[], help="only those whose names contain one of these; skips the probes"
    )
    parser.add_argument("--threads", type=int, help="use this many cores (Linux); by default all")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"), help="for results, tables and chart")
    options = parser.parse_args()
    if options.rows == ["all"]:
        options.rows = NAMES
    if unknown := set(options.rows) - set(NAMES):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")
    threads = options.threads or lightgrad.get_num_threads()
    if options.threads:  # JAX has no setting for its threads, but it follows the affinity
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    for library in ("LIGHTGRAD", "OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = str(threads)
    lightgrad.set_num_threads(threads)
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

    described = machine.describe(threads, get_isa())
    if not options.cases:
        described |= machine.ceilings(threads)
    print(report.machine_text(described), flush=True)
    options.out.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {}
    record = {"machine": described, "rows": results}
    for name in options.rows or [name for name in NAMES if name not in LONG_ROWS]:
        if name == "growth":
            record[name] = measure_growth(options.cases)
            print(f"\n{report.growth_text(record[name])}", flush=True)
        else:
            results[name] = measure(ROWS[name], options.cases)
            if name == "footprint":
                results[name]["installed_bytes"] = installed_bytes()
            if name == "cuda-host":
                results[name]["launches"] = launches_in_a_step()
            print(f"\n{report.row_text(ROWS[name], results[name], described)}", flush=True)
        (options.out / "results.json").write_text(json.dumps(record, indent=1))
    if not options.cases:
        manual.write_beside(options.out / "results.json")


if __name__ == "__main__":
    main()
