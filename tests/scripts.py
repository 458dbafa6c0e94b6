"""Runs a script as a user would: in a process and a folder of its own."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import lightgrad

ROOT = Path(__file__).parent.parent
OPTIONAL = ("cupy", "matplotlib", "mpi4py", "scipy", "tokenizers", "torch", "transformers")


def run_script(path, folder):
    """Fails with the script's output if it fails. Skips if it imports an optional package that is missing."""
    for package in re.findall(r"^\s*(?:import|from) (\w+)", path.read_text("utf-8"), re.MULTILINE):
        if package in OPTIONAL and importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}")
    search_path = [str(Path(lightgrad.__file__).parent.parent), os.environ.get("PYTHONPATH")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, search_path)), "PYTHONUTF8": "1"}
    done = subprocess.run(
        [sys.executable, path],
        cwd=folder,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
