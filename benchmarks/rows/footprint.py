"""What it costs to have the library: the time to start Python and import it, and its size."""

from __future__ import annotations

import compileall
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.records import OURS, Case, Row, Target


def folder_of(library: str) -> Path:
    spec = find_spec(library)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(name=library)
    return Path(spec.origin).parent


def importing(library: str) -> Callable[[], Any]:
    folder = folder_of(library)
    # pip writes the bytecode of what it installs, but not for an editable install.
    if library == OURS:
        compileall.compile_dir(folder, quiet=1)
    return lambda: subprocess.run([sys.executable, "-c", f"import {library}"], check=True).returncode


def installed_bytes() -> int:
    """The files that a wheel holds: all but the Cython and C sources, and the bytecode caches."""
    files = (path for path in folder_of(OURS).rglob("*") if path.is_file())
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
        rounds=31,
    )
]
