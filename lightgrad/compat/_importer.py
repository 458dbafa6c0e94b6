"""Finds `torch.x` as the very module `lightgrad.x`, and makes up the modules of the table."""

import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from lightgrad.compat import _absent, _classes, _helpers, _hints, _paths, _switches  # noqa: F401 (they fill the table)
from lightgrad.compat._table import MIRRORS, NAMES, full_name, look_up, path_of


def complete(module: ModuleType) -> None:
    """Lets a module fall back on the table, and explain what is not there either."""
    path, members = path_of(module.__name__), vars(module)
    own = members.get("__getattr__")

    def missing(name: str) -> Any:
        if own is not None:
            with suppress(AttributeError):
                return own(name)
        with suppress(KeyError):
            return members.setdefault(name, look_up(path, name))
        raise AttributeError(_hints.no_such_name(path, name), name=name)

    members["__getattr__"] = missing
    if path in _classes.SHOWN:
        name, home = _classes.SHOWN[path]
        _classes.show_in(home, members[name])
    if any(other.startswith(f"{path}.") for other in NAMES):
        members.setdefault("__path__", [])  # or Python would not ask for its submodules


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None


class _MadeUp(_Loader):
    def exec_module(self, module: ModuleType) -> None:
        complete(module)
        if (path := path_of(module.__name__)) in MIRRORS:  # libraries search `vars(module)` for classes
            for name, value in list(vars(import_module(full_name(MIRRORS[path]))).items()):
                if isinstance(value, type):
                    getattr(module, name, None)


class _Alias(_Loader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(full_name(path_of(module.__name__)))


class _Completed(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        complete(module)


class _WithNms(SourceFileLoader):
    """Every detector ends with this one of torchvision's compiled ops."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["nms"] = _helpers.nms


class _Refused(ExtensionFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        raise _absent.ExtensionError(spec.name)


def made_up(name: str) -> ModuleSpec | None:
    """The spec of a module that only the table has."""
    loader: Any = _MadeUp()
    return ModuleSpec(name, loader, is_package=True) if path_of(name) in NAMES else None


def _links_to_pytorch(file_name: str) -> bool:
    """Whether a 64-bit ELF library names one of PyTorch's among its dynamic strings."""
    with suppress(OSError, ValueError, IndexError, struct.error), open(file_name, "rb") as file:
        magic, start, count = struct.unpack("<5s35xQ12xH", file.read(62))
        if magic == b"\x7fELF\x02":
            file.seek(start)
            sections = list(struct.iter_unpack("<4xI16xQQI20x", file.read(64 * count)))
            _, start, size, _ = sections[[link for kind, _, _, link in sections if kind == 6][0]]  # noqa: RUF015
            file.seek(start)
            strings = file.read(size)
            return any(b"\0lib%s.so\0" % name in strings for name in (b"c10", b"torch", b"torch_python"))
    return False


def _takes_additions(name: str) -> bool:
    return name.partition(".")[0] == "lightgrad" and ("._" not in name or path_of(name) in NAMES)


class _Finder:
    """Stands just before Python's PathFinder, which would import a second copy of `lightgrad.x`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name.startswith("torch."):
            if name == "torch.tensor":  # importing our module of that name would hide the function
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            ours = find_spec(full_name(path_of(name)))
            loader: Any = _Alias()
            return ours and ModuleSpec(name, loader, origin=ours.origin)
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or spec.origin is None:
            return spec
        if _takes_additions(name) and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Completed(name, spec.origin)
        elif name == "torchvision.ops.boxes" and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _WithNms(name, spec.origin)
        elif isinstance(spec.loader, ExtensionFileLoader) and _links_to_pytorch(spec.origin):
            spec.loader = _Refused(name, spec.origin)  # it would run against a PyTorch that never started
        return spec


def answer_for_torch() -> None:
    finders: list[Any] = sys.meta_path
    finders.insert(finders.index(PathFinder), _Finder())
    for name, module in list(sys.modules.items()):
        if _takes_additions(name) and isinstance(getattr(module, "__loader__", None), SourceFileLoader):
            complete(module)
