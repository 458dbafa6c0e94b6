"""What the machine is, and its measured ceilings."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from threading import Barrier
from typing import Any

import numpy as np

PACKAGES = ("lightgrad", "numpy", "torch", "jax", "transformers", "micrograd")
PROBE_SECONDS = 4


def _best_rate(function: Any, count: int, arrays: list[Any]) -> float:
    """The best over a few seconds, with a thread for each array, since a shared machine has slow spells."""
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_long, ctypes.c_void_p]
    together = Barrier(len(arrays))

    def run_once(array: Any) -> tuple[float, float, float]:
        together.wait()
        return time.perf_counter(), function(count, array.ctypes.data), time.perf_counter()

    best, deadline = 0.0, time.perf_counter() + PROBE_SECONDS
    with ThreadPoolExecutor(len(arrays)) as pool:
        while time.perf_counter() < deadline:
            starts, work, ends = zip(*pool.map(run_once, arrays), strict=True)
            best = max(best, sum(work) / (max(ends) - min(starts)))
    return best


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    # A virtual machine's name for its processor may not tell the generation.
    named = re.search(r"cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)", text)
    if named is None:
        return platform.processor() or platform.machine()
    return f"{named[3]} (family {named[1]}, model {named[2]})"


def _blas_kernels() -> str:
    """Which kernels NumPy's BLAS has chosen. OPENBLAS_CORETYPE can hold it to half its speed."""
    try:
        from threadpoolctl import threadpool_info
    except ModuleNotFoundError:
        return "unknown"
    return (
        ", ".join(pool["architecture"] for pool in threadpool_info() if "architecture" in pool) or "unknown"
    )


def ceilings(threads: int) -> dict[str, float]:
    """Operations and bytes read, each second."""
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("machine.c"), f"{folder}/machine.so"
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", built], check=True)
        probes = ctypes.CDLL(built)
    floats = (256 << 20) // threads  # a gigabyte in all, far more than any cache
    return {
        "flops": _best_rate(probes.multiply_add, 5_000_000, [np.zeros(16, "f") for _ in range(threads)]),
        "bytes": _best_rate(probes.read_memory, floats, [np.ones(floats, "f") for _ in range(threads)]),
    }


def describe(threads: int, isa: str) -> dict[str, Any]:
    installed = {dist.name: dist.version for dist in metadata.distributions() if dist.name in PACKAGES}
    return {
        "processor": _processor(),
        "isa": isa,
        "threads": threads,
        "blas": _blas_kernels(),
        "versions": {"python": platform.python_version(), **dict(sorted(installed.items()))},
    }
