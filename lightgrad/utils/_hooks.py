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

    def __init__(self, hooks_dict: dict[int, Any], *, extra_dict: Any = None) -> None:
        """Chooses an `id` for the caller to enter in `hooks_dict`, and in one or a list of other dicts."""
        self.id = next(id for id in _ids if id not in hooks_dict)  # a pickle brings another process's ids
        self._tables = [hooks_dict, *([extra_dict] if isinstance(extra_dict, dict) else extra_dict or ())]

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
    handle = RemovableHandle(hooks, extra_dict=flags)
    hooks[handle.id] = hook
    if prepend:
        hooks.move_to_end(handle.id, last=False)
    for flag in flags:
        flag[handle.id] = True
    return handle
