"""Builds lightgrad in place, runs tests/cuda on the GPU, and then the benchmark, all within one deadline.

    python tests/cuda/on_gpu.py [--seconds 570] [pytest's arguments]

It installs nothing and needs no network. Versions come first and failures last; the logs have the rest.
"""

import argparse
import os
import platform
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = "cupy-cuda12x cupy-cuda13x numpy ml_dtypes Cython pytest pytest-xdist torch triton transformers"
PROBE = "import lightgrad; print(lightgrad.cuda.get_device_name(), lightgrad.ones(2, device='cuda').sum())"
GRACE_SECONDS = 10  # for an interrupted pytest to report
MOST_WORKERS = 12
MOST_LINES = 30  # of one stage's failures


class Stages:
    def __init__(self, logs):
        self.logs, self.failures = logs, []
        logs.mkdir(parents=True, exist_ok=True)

    def run(self, name, arguments, deadline, **variables):
        """Runs Python, and gives its output and whether it succeeded. It is interrupted at the deadline."""
        log, started, late = self.logs / f"{name}.log", time.monotonic(), False
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"} | variables
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        with log.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=ROOT,
                env=environment,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            process.wait(max(deadline - GRACE_SECONDS - started, 0))
        except subprocess.TimeoutExpired:
            late = True
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # its workers too
        output = log.read_text(errors="replace")
        verdict = "ran out of time" if late else "failed" if process.wait() else "passed"
        print(f"== {name}: {verdict} in {time.monotonic() - started:.0f} s", flush=True)
        if verdict != "passed":
            lines = re.findall(r"(?m)^(?:FAILED|ERROR) .*", output)[:MOST_LINES]
            lines = lines or output.splitlines()[-MOST_LINES:]
            self.failures += [f"== {name} {verdict}; see {log}", *(line[:200] for line in lines)]
        return output, verdict == "passed"


def print_versions():
    versions = [f"Python {platform.python_version()}"]
    for name in PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    print(", ".join(versions), flush=True)
    with suppress(OSError, subprocess.TimeoutExpired):
        query = "--query-gpu=name,driver_version,compute_cap,memory.total"
        subprocess.run(["nvidia-smi", query, "--format=csv,noheader"], timeout=GRACE_SECONDS)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=570, help="for everything")
    parser.add_argument("--logs", type=Path, default=ROOT / "build" / "gpu", help="a folder")
    options, for_pytest = parser.parse_known_args()
    deadline, stages = time.monotonic() + options.seconds, Stages(options.logs)
    print_versions()
    for name, arguments in ("build", ["setup.py", "build_ext", "--inplace"]), ("device", ["-c", PROBE]):
        if not stages.run(name, arguments, deadline)[1]:
            break
    else:
        workers = str(min(os.cpu_count(), MOST_WORKERS))
        tests = ["-m", "pytest", "-q", "--tb=short", "-n", workers, *(for_pytest or ["tests/cuda"])]
        one_thread = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "LIGHTGRAD")}
        halfway = (time.monotonic() + deadline) / 2  # the benchmark gets the other half, and what is left
        output, _ = stages.run("tests", tests, halfway, LIGHTGRAD_TEST_CUDA="gpu", **one_thread)
        print(*output.splitlines()[-1:], flush=True)
        left = deadline - time.monotonic() - GRACE_SECONDS
        stages.run("benchmark", ["-m", "benchmarks.cuda", f"--seconds={left}"], deadline)
        print(*re.findall(r"(?m)^\| .*", (options.logs / "benchmark.log").read_text()), sep="\n")
    print(*stages.failures or ["== all passed"], sep="\n")
    return bool(stages.failures)


if __name__ == "__main__":
    sys.exit(main())
