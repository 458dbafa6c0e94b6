"""Registering the hooks of modules and optimizers."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Self, TypeAlias

Hook: TypeAlias = Callable[..., Any]
Hooks: TypeAlias = "OrderedDict[int, Hook]"

_ids = itertools.count()


class RemovableHandle:
    """`remove()`, or the end of a `with` block, takes a hook off again."""

    def __init__(self, id: int, tables: list[dict[int, Any]]) -> None:
        self.id, self._tables = id, tables

    def remove(self) -> None:
        for table in self._tables:
            table.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def add_hook(hooks: Hooks, hook: Hook, prepend: bool = False, *flags: dict[int, bool]) -> RemovableHandle:
    """Enters `hook` in `hooks`, and its id in each of `flags`."""
    if not callable(hook):
        raise TypeError(f"a hook must be callable, got {type(hook).__name__}")
    id = next(number for number in _ids if number not in hooks)  # a pickle brings another process's ids
    hooks[id] = hook
    if prepend:
        hooks.move_to_end(id, last=False)
    for flag in flags:
        flag[id] = True
    return RemovableHandle(id, [hooks, *flags])
