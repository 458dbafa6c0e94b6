"""Imports point down and form no circle, and ops reach tensor memory only through the kernel table."""

import ast
import graphlib
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "lightgrad"

# From the bottom up. A module belongs to the longest prefix that matches, and may import its own layer.
LAYERS = [
    "errors _catalogue _extras _pickled_paths _core.scalar_graph",
    "_core.kernels",
    "_core.cpu",
    "_core.tensor",
    "_core.tape",
    "_core.interop _core.kernels.bridge",
    "_core.ops _core.factories",
    "_core",
    "tensor _declaring",
    "cuda",
    "interop storage",
    "ops fft linalg special",
    "interop.numpy_functions interop.numpy_dispatch interop.numpy_protocols",
    "amp autograd scalar func operations library multiprocessing testing utils _files distributed "
    "cuda.__init__",
    "_replay",
    "nn optim utils.flop_counter",
    "quasirandom serialization distributions",
    "compat hub",
    "models",
    "training",
    "cli __main__",
    "__init__",
]
HEIGHT = {prefix: height for height, layer in enumerate(LAYERS) for prefix in layer.split()}


def height_of(module):
    return HEIGHT[max((p for p in HEIGHT if f"{module}.".startswith(f"{p}.")), key=len)]


@cache
def sources():
    """Each module's text, with a .pxd and its .pyx as one. Stubs are left out: they never run."""
    texts = {}
    for path in sorted(PACKAGE.rglob("*")):
        if path.suffix in (".py", ".pyx", ".pxd"):
            texts.setdefault(".".join(path.relative_to(PACKAGE).with_suffix("").parts), []).append(path)
    return texts


def statements(path):
    """The syntax of a Python file, or of the imports of a Cython one."""
    text = path.read_text()
    if path.suffix != ".py":
        imports = r"^ *((?:from \S+ )?c?import (?:\([^)]*\)|.*))|(import_module\(\S*?\))"
        found = re.findall(imports, text, re.M)
        text = "\n".join(re.sub(r"\bcimport\b", "import", "".join(parts)) for parts in found)
    return ast.parse(text)


def names_imported(tree, module):
    """Wherever the import stands: at the top, under TYPE_CHECKING, in a function, or in import_module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = ["lightgrad", *module.split(".")][: -node.level] if node.level else []
            package = ".".join(filter(None, [*parents, node.module]))
            yield from (f"{package}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and re.search(r"import_module$|^__import__$", ast.unparse(node.func)):
            first = node.args[0].values[0] if isinstance(node.args[0], ast.JoinedStr) else node.args[0]
            yield str(getattr(first, "value", ""))


def module_of(name):
    """The module that defines a dotted name, which for a package is its __init__."""
    parts = name.split(".")[1:]
    for length in range(len(parts), -1, -1):
        for candidate in (".".join(parts[:length]), ".".join([*parts[:length], "__init__"])):
            if candidate in sources():
                return candidate


def modules_imported(tree, module):
    names = (name for name in names_imported(tree, module) if name.partition(".")[0] == "lightgrad")
    return set(map(module_of, names)) - {module}


@cache
def import_graph():
    return {
        module: {target for path in paths for target in modules_imported(statements(path), module)}
        for module, paths in sources().items()
    }


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import lightgrad", "__init__"),
        ("import lightgrad as lg", "__init__"),
        ("from lightgrad import zeros", "__init__"),
        ("from lightgrad import nn", "nn.__init__"),
        ("from lightgrad.nn import init", "nn.init"),
        ("import lightgrad.nn.init", "nn.init"),
        ("from ..nn import Linear", "nn.__init__"),
        ("from . import sort", "ops.sort"),
        ("if TYPE_CHECKING:\n    from lightgrad.tensor import Tensor", "tensor"),
        ("def f():\n    import lightgrad.linalg", "linalg"),
        ("importlib.import_module('lightgrad.func')", "func"),
        ("import_module(f'lightgrad.{name}')", "__init__"),
    ],
)
def test_every_form_of_import_is_seen(source, expected):
    assert modules_imported(ast.parse(source), "ops.scan") == {expected}


def test_imports_point_down():
    edges = [(module, target) for module, targets in import_graph().items() for target in targets]
    assert len(edges) > 1000
    assert [edge for edge in edges if height_of(edge[1]) > height_of(edge[0])] == []


def test_imports_form_no_circle():
    assert len(list(graphlib.TopologicalSorter(import_graph()).static_order())) == len(sources())


# Ways to see a tensor's elements as an array, or to take an array's for a tensor's.
ARRAY_VIEWS = re.compile(
    r"\b(numpy_view|array_view|cupy_view|cupy_arrays|from_cupy|call_on_arrays|memoryview)\b"
    r"|\.numpy\(|\.__array__\(|\.__dlpack__\("
)
# Where values enter and leave: the devices, other libraries, files and other processes.
DOORS = """
    _core.interop _core.operators _core.kernels tensor cuda interop ops.host _files serialization distributed
    models._gguf storage testing training.checkpoints utils.data._channel
"""


def test_ops_see_no_arrays():
    doors = tuple(f"{door}." for door in DOORS.split())
    found = [
        (module, match[0])
        for module, paths in sources().items()
        if not f"{module}.".startswith(doors)
        for path in paths
        for match in ARRAY_VIEWS.finditer(re.sub(r'(?s)""".*?"""|#[^\n]*', "", path.read_text()))
    ]
    assert found == []


def test_compiled_ops_follow_no_pointer():
    """They may compute addresses for a kernel. To read or write there, they would have to cast one."""
    casts = re.compile(r"<(const )?(?!char|void)[a-z]\w* ?\*>[\w.()<>]*\bdata\b|\.data\[|\bmem(set|move)\b")
    paths = [path for module, paths in sources().items() if module.startswith("_core.ops.") for path in paths]
    assert len(paths) > 20
    assert [(path.name, match[0]) for path in paths for match in casts.finditer(path.read_text())] == []
    assert [path.name for path in paths if "_core.cpu" in path.read_text()] == []


def test_the_import_loads_only_numpy():
    program = "import sys, lightgrad, lightgrad.nn, lightgrad.optim; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    heavy = {"torch", "transformers", "cupy", "scipy", "safetensors", "ml_dtypes", "tqdm", "mpi4py"}
    assert "numpy" in loaded.stdout.split()
    assert not heavy & set(loaded.stdout.split())
