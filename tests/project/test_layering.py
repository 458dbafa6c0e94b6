"""Imports point down, and the library leaves its oracles and its extras unloaded."""

import re
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "lightgrad"

# From the bottom up. A module belongs to the longest prefix that matches, and may import its own layer.
LAYERS = [
    "errors _extras _core.array _core.kernels _core.ring _core.spares _core.segments _core.prefetch"
    " _core.allocator _core.pool _core.devices _core.scalar_graph",
    "_core.cpu",
    "_core.ids _core.formats _core.dtypes _core.shapes _core.storage _core.lifetime _core.tensor",
    "_core cuda",
    "_core.ops _core.function _core.graph _core.operators",
    "ops linalg",
    "tensor",
    "autograd scalar func operations utils _files",
    "nn optim",
    "serialization distributed",
    "models",
    "cli __main__",
]
HEIGHT = {prefix: height for height, layer in enumerate(LAYERS) for prefix in layer.split()}


def height_of(module):
    return HEIGHT[max((p for p in HEIGHT if f"{module}.".startswith(f"{p}.")), key=len)]


def imports_of(path):
    """Imports at the top level. Those for type checking and in functions are indented."""
    text = path.read_text()
    for package, names in re.findall(r"^from lightgrad\.([\w.]+) c?import (\([^)]*\)|.*)", text, re.M):
        for name in re.findall(r"(\w+)(?: as \w+)?", re.sub(r"#.*", "", names)):
            yield f"{package}.{name}"
    yield from re.findall(r"^c?import lightgrad\.([\w.]+)", text, re.M)


def test_imports_point_down():
    upward, count = [], 0
    for path in PACKAGE.rglob("*"):
        if path.suffix in (".py", ".pyx", ".pxd") and path != PACKAGE / "__init__.py":
            module = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
            for imported in imports_of(path):
                count += 1
                if height_of(imported) > height_of(module):
                    upward.append(f"{module} imports {imported}")
    assert count > 500
    assert not upward


def test_the_import_loads_only_numpy():
    program = "import sys, lightgrad, lightgrad.nn, lightgrad.optim; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    heavy = {"torch", "transformers", "cupy", "scipy", "safetensors", "ml_dtypes", "tqdm", "mpi4py"}
    assert "numpy" in loaded.stdout.split()
    assert not heavy & set(loaded.stdout.split())
