"""Values nested in dictionaries, lists and tuples. None counts as an empty container."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from lightgrad.errors import ArgumentError

_CONTAINERS = dict, list, tuple


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers around `function(leaf)`."""
    if not issubclass(type(tree), _CONTAINERS):
        return None if tree is None else function(tree)
    if isinstance(tree, dict):
        return {key: mapped(function, branch) for key, branch in tree.items()}
    if isinstance(tree, list):
        return [mapped(function, branch) for branch in tree]
    make = getattr(tree, "_make", tuple)  # a named tuple stays one
    return make([mapped(function, branch) for branch in tree])


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def refilled(tree: Any, new_leaves: Iterable[Any]) -> Any:
    remaining = iter(new_leaves)
    return mapped(lambda _: next(remaining), tree)


def leaves_like(what: str, tree: Any, model: Any) -> list[Any]:
    """The leaves of `tree`, which must be nested as `model` is, in the order of the model's."""
    if isinstance(model, dict) and isinstance(tree, dict) and model.keys() == tree.keys():
        pairs = [(tree[key], model[key]) for key in model]
    elif isinstance(model, list | tuple) and isinstance(tree, list | tuple) and len(model) == len(tree):
        pairs = list(zip(tree, model, strict=True))
    elif outline(tree) == outline(model):
        return leaves(tree)
    else:
        raise ArgumentError(f"{what} must be nested as {outline(model)}, got {outline(tree)}")
    return [leaf for branch, expected in pairs for leaf in leaves_like(what, branch, expected)]


def outline(tree: Any) -> Any:
    return mapped(lambda _: "*", tree)
