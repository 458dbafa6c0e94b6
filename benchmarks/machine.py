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
from typing import Any

import numpy as np

PACKAGES = ("lightgrad", "numpy", "torch", "jax", "transformers", "micrograd")


def _best_rate(function: Any, count: int, arrays: list[Any]) -> float:
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_long, ctypes.c_void_p]
    rates = []
    with ThreadPoolExecutor(len(arrays)) as pool:
        for _ in range(20):
            started = time.perf_counter()
            work = sum(pool.map(lambda array: function(count, array.ctypes.data), arrays))
            rates.append(work / (time.perf_counter() - started))
    return max(rates)


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return name[1] if name else platform.processor() or platform.machine()


def describe(threads: int, isa: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("machine.c"), f"{folder}/machine.so"
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", built], check=True)
        probes = ctypes.CDLL(built)
    floats = (256 << 20) // threads  # a gigabyte in all, far more than any cache
    installed = {dist.name: dist.version for dist in metadata.distributions() if dist.name in PACKAGES}
    return {
        "processor": _processor(),
        "isa": isa,
        "threads": threads,
        "versions": {"python": platform.python_version(), **dict(sorted(installed.items()))},
        "flops": _best_rate(probes.multiply_add, 5_000_000, [np.zeros(16, "f") for _ in range(threads)]),
        "bytes": _best_rate(probes.read_memory, floats, [np.ones(floats, "f") for _ in range(threads)]),
    }
