"""Says that a name is one that lightgrad lacks, and what comes nearest."""

import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import TracebackType

from lightgrad.compat._absent import METHODS
from lightgrad.compat._table import MIRRORS, NAMES, full_name, path_of
from lightgrad.tensor import Tensor

_HOMES_OF_OPS = ("", "nn", "nn.functional", "linalg", "special", "fft")


def _names_in(path: str) -> set[str]:
    children = {other.rpartition(".")[2] for other in NAMES if other and other.rpartition(".")[0] == path}
    names = {*NAMES.get(path, ()), *children}
    with suppress(ImportError):
        module = import_module(full_name(MIRRORS.get(path, path)))
        names.update(vars(module).get("__all__", ()))
    return names


def _lacking(owner: str, name: str, neighbours: set[str]) -> str:
    from difflib import get_close_matches

    nearest = [f"{owner}.{other}" for other in get_close_matches(name, neighbours, 2, 0.7)]
    # A probe for a name must not import anything.
    loaded = [home for home in _HOMES_OF_OPS if full_name(home) in sys.modules]
    nearest[:0] = [f"{full_name(home, 'torch')}.{name}" for home in loaded if name in _names_in(home)]
    advice = f"The nearest that it has: {', '.join(nearest[:3])}" if nearest else "See its docs/pytorch.md"
    return f"torch is lightgrad here, which has no {owner}.{name}. {advice}"


@cache  # libraries probe for the same names again and again
def no_such_name(path: str, name: str) -> str:
    if name.startswith("__") or "torch" not in sys.modules:
        return f"module {full_name(path)!r} has no attribute {name!r}"
    return _lacking(full_name(path, "torch"), name, _names_in(path))


def _note_for(error: BaseException) -> str | None:
    """For the errors that Python words itself."""
    if isinstance(error, AttributeError) and error.name:
        owner = error.obj if isinstance(error.obj, type) else type(error.obj)
        if error.name == "save" and hasattr(owner, "state_dict"):
            return "lightgrad does not support TorchScript's files; save the module's state_dict()"
        if issubclass(owner, Tensor):
            for what, names in METHODS.items():
                if error.name in names.split():
                    return f"Tensor.{error.name}: lightgrad does not support {what}"
            return _lacking("Tensor", error.name, {name for name in dir(owner) if not name.startswith("_")})
    elif isinstance(error, ImportError) and f"{error.name}.".startswith(("torch.", "lightgrad.")):
        if isinstance(error, ModuleNotFoundError):
            parent, _, name = path_of(str(error.name)).rpartition(".")
            return no_such_name(parent, name)
        if str(error).startswith("cannot import name '"):
            return no_such_name(path_of(str(error.name)), str(error).split("'")[1])
    return None


def explain_uncaught_errors() -> None:
    """A `Tensor.__getattr__` would slow every lookup, and a finder that raised would break `find_spec`."""
    show = sys.excepthook

    def explain(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        seen: list[BaseException] = []
        cause: BaseException | None = error
        while cause is not None and cause not in seen:
            if note := _note_for(cause):
                cause.add_note(note)
            seen.append(cause)
            cause = cause.__cause__ or cause.__context__
        show(kind, error, traceback)

    sys.excepthook = explain
