"""Trains programs for a moment on one library, in this process, and prints the time of a step."""

from __future__ import annotations

import argparse
import ast
import statistics
import time

from benchmarks.programs import PROGRAMS
from benchmarks.programs.training import Training

WARM_UP_STEPS = 2


def step_times(training: Training, seconds: float) -> list[float]:
    times: list[float] = []
    while sum(times) < seconds:
        started = time.perf_counter()
        training.step()
        times.append(time.perf_counter() - started)
    return times


def print_profile(training: Training) -> None:
    if training.torch.__name__ == "lightgrad":
        with training.torch.profile() as measured:
            training.step()
        print(measured)
    else:
        with training.torch.profiler.profile() as measured:
            training.step()
        print(measured.key_averages().table(sort_by="self_cpu_time_total", row_limit=20))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.programs", description=__doc__)
    parser.add_argument("words", nargs="+", help=f"any of {', '.join(PROGRAMS)}; and sizes, such as batch=8")
    parser.add_argument("--library", choices=("lightgrad", "torch"), default="lightgrad")
    parser.add_argument("--seconds", type=float, default=1, help="for each program")
    parser.add_argument("--profile", action="store_true", help="also print the time of each op in one step")
    options = parser.parse_args()
    names = [word for word in options.words if "=" not in word]
    settings = (word.split("=", 1) for word in options.words if "=" in word)
    sizes = {key: ast.literal_eval(value) for key, value in settings}
    if unknown := set(names) - set(PROGRAMS):
        parser.error(f"unknown programs: {', '.join(sorted(unknown))}")
    for name in names:
        training = Training(options.library, name, **sizes)
        for _ in range(WARM_UP_STEPS):
            training.step()
        times = step_times(training, options.seconds)
        print(f"{name}: median {statistics.median(times) * 1e3:.2f} ms, best {min(times) * 1e3:.2f} ms")
        if options.profile:
            print_profile(training)


if __name__ == "__main__":
    main()
