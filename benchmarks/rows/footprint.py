"""What it costs to have the library: the time to start Python and import it, and its size."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.records import OURS, Case, Row, Target


def importing(library: str) -> Callable[[], Any]:
    if find_spec(library) is None:
        raise ModuleNotFoundError(name=library)
    return lambda: subprocess.run([sys.executable, "-c", f"import {library}"], check=True).returncode


def installed_bytes() -> int:
    """The files that a wheel holds: all but the Cython and C sources, and the bytecode caches."""
    spec = find_spec("lightgrad")
    assert spec is not None and spec.origin is not None
    files = (path for path in Path(spec.origin).parent.rglob("*") if path.is_file())
    return sum(path.stat().st_size for path in files if path.suffix not in (".pyx", ".c", ".pyc"))


ROWS = [
    Row(
        "footprint",
        "Start and import",
        [Case("python -c 'import ...'")],
        {
            OURS: partial(importing, "lightgrad"),
            "NumPy": partial(importing, "numpy"),
            "PyTorch": partial(importing, "torch"),
        },
        [Target(("NumPy",), 1 / 1.3)],
        rounds=11,
    )
]
