"""Every name that a public module exports is in the manual's index."""

import importlib
import inspect
import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
MODULES = [
    "lightgrad",
    "lightgrad.amp",
    "lightgrad.autograd",
    "lightgrad.autograd.function",
    "lightgrad.compat",
    "lightgrad.autograd.functional",
    "lightgrad.autograd.graph",
    "lightgrad.cuda",
    "lightgrad.hub",
    "lightgrad.quasirandom",
    "lightgrad.library",
    "lightgrad.testing",
    "lightgrad.distributed",
    "lightgrad.distributions",
    "lightgrad.distributions.constraints",
    "lightgrad.errors",
    "lightgrad.fft",
    "lightgrad.func",
    "lightgrad.linalg",
    "lightgrad.models",
    "lightgrad.nn",
    "lightgrad.nn.functional",
    "lightgrad.nn.init",
    "lightgrad.nn.parallel",
    "lightgrad.nn.utils",
    "lightgrad.nn.utils.fusion",
    "lightgrad.nn.utils.parametrizations",
    "lightgrad.nn.utils.parametrize",
    "lightgrad.nn.utils.rnn",
    "lightgrad.operations",
    "lightgrad.optim",
    "lightgrad.optim.lr_scheduler",
    "lightgrad.optim.swa_utils",
    "lightgrad.scalar",
    "lightgrad.serialization",
    "lightgrad.special",
    "lightgrad.utils.checkpoint",
    "lightgrad.utils.data",
    "lightgrad.utils.hooks",
]


def public_names():
    for module_name in MODULES:
        module = importlib.import_module(module_name)
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                yield module_name, name, value


def test_the_index_names_everything():
    listed = set(re.findall(r"`([\w.]+)`", (DOCS / "api.md").read_text() + (DOCS / "pytorch.md").read_text()))
    assert not {name for _, name, _ in public_names()} - listed
    assert not set(MODULES) - listed
