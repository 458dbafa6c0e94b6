"""The names that exist to please PyTorch's importers, by module. A real name always comes before these.

A path leaves out the package: "nn.parameter" is `torch.nn.parameter`, and "" is `torch`.
"""

from importlib import import_module
from pkgutil import resolve_name
from typing import Any, NamedTuple

NAMES: dict[str, dict[str, Any]] = {"": {}}
MIRRORS: dict[str, str] = {}  # modules that also show all the public names of another


class Late(NamedTuple):
    """What is at a path such as "nn.Linear". Its module is imported on first use."""

    path: str


def full_name(path: str, package: str = "lightgrad") -> str:
    return f"{package}.{path}".rstrip(".")


def path_of(module_name: str) -> str:
    return module_name.partition(".")[2]


def offer(path: str, /, **names: Any) -> None:
    """Adds names to a module, which is made up, with its parents, if lightgrad has none at that path."""
    if path not in NAMES:
        offer(path.rpartition(".")[0])
    NAMES.setdefault(path, {}).update(names)


def each(names: str, value: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


def look_up(path: str, name: str) -> Any:
    """What the table has under a name. Raises KeyError if it has nothing."""
    if name in NAMES.get(path, ()):
        value = NAMES[path][name]
        return resolve_name(full_name(value.path)) if isinstance(value, Late) else value
    if (child := f"{path}.{name}".lstrip(".")) in NAMES:
        return import_module(full_name(child))
    if path in MIRRORS:
        original = import_module(full_name(MIRRORS[path]))
        if name == "__all__" or name in original.__all__:
            return getattr(original, name)
    raise KeyError(name)
