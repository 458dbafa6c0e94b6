"""The public names and signatures, which every later release must keep.

public_api.txt may gain lines, and a signature may gain optional arguments; nothing else in it may change.
After an addition, rewrite it with `python -m tests.test_public_api`, and name the newcomer in docs/api.md.
"""

import enum
import importlib
import inspect
import re
from pathlib import Path

PINNED = Path(__file__).with_name("public_api.txt")
DOCS = Path(__file__).parent.parent / "docs"
MODULES = [
    "lightgrad",
    "lightgrad.autograd",
    "lightgrad.autograd.function",
    "lightgrad.cuda",
    "lightgrad.distributed",
    "lightgrad.errors",
    "lightgrad.func",
    "lightgrad.linalg",
    "lightgrad.models",
    "lightgrad.nn",
    "lightgrad.nn.functional",
    "lightgrad.nn.init",
    "lightgrad.nn.utils",
    "lightgrad.operations",
    "lightgrad.optim",
    "lightgrad.optim.lr_scheduler",
    "lightgrad.scalar",
    "lightgrad.utils.checkpoint",
    "lightgrad.utils.data",
]


def arguments_of(function):
    try:
        signature = inspect.signature(function)
    except ValueError:  # the constructor of a compiled class
        return ""
    public = [parameter for name, parameter in signature.parameters.items() if not name.startswith("_")]
    bare = [parameter.replace(annotation=parameter.empty) for parameter in public]
    return str(inspect.Signature(bare))


def members_of(cls):
    """A class's own public members, with those of its private bases."""
    for base in cls.__mro__:
        is_public = any(base.__name__ in importlib.import_module(module).__all__ for module in MODULES)
        if base is cls or (base.__module__.startswith("lightgrad") and not is_public):
            yield from (name for name in vars(base) if not name.startswith("_"))


def public_names():
    for module_name in MODULES:
        module = importlib.import_module(module_name)
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                yield module_name, name, value


def described():
    lines = set()
    for module, name, value in public_names():
        is_ours = callable(value) and (not inspect.isclass(value) or value.__module__.startswith("lightgrad"))
        has_constructor = not inspect.isclass(value) or (
            inspect.isfunction(value.__init__) and not issubclass(value, enum.Enum)
        )
        lines.add(f"{module}.{name}{arguments_of(value) if is_ours and has_constructor else ''}")
        for member in members_of(value) if is_ours and inspect.isclass(value) else ():
            method = getattr(value, member, None)
            lines.add(f"{module}.{name}.{member}{arguments_of(method) if callable(method) else ''}")
    return sorted(lines)


def test_names_and_signatures_are_the_pinned_ones():
    assert described() == PINNED.read_text().splitlines()


def test_the_index_names_everything():
    listed = set(re.findall(r"`([\w.]+)`", (DOCS / "api.md").read_text() + (DOCS / "pytorch.md").read_text()))
    assert not {name for _, name, _ in public_names()} - listed
    assert not set(MODULES) - listed


if __name__ == "__main__":
    PINNED.write_text("\n".join(described()) + "\n")
