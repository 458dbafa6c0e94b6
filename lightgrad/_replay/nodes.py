"""Writes the nodes of a guard (_core/replay/guards), and keeps what each register holds now."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from lightgrad._core.replay.guards import ABSENT, is_same_value


class Obstacle(NamedTuple):
    why: str
    place: str  # "file:line"
    is_users: bool = True  # that file is

    def __str__(self) -> str:
        return f"{self.place}: {self.why}"


class Found(NamedTuple):
    """An object, the register that holds it, and how the code gets there."""

    value: Any
    register: int
    path: str
    place: str
    is_users: bool


class Nodes:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], place: str) -> None:
        self.nodes: list[tuple[str, int, Any, int]] = []
        self.found = [Found(args, 0, "args", place, True), Found(kwargs, 1, "kwargs", place, True)]
        self.temporaries: set[int] = set()  # registers whose objects are made by the check itself
        self.obstacles: list[Obstacle] = []
        self.without_gradients = 0  # how many registers there are before those that `.grad` leads to
        self._constants: set[int] = set()  # registers
        self._namespaces: dict[int, int] = {}  # the register of each dict of globals
        self.names: dict[str, tuple[str, bool] | None] = {}  # of attributes, with a place where each is used

    def first_change(self, later: Nodes) -> Found | None:
        """Apart from `.grad`, and from the values in tensors."""
        resized, end = None, self.without_gradients
        for node, other in zip(self.nodes, later.nodes, strict=False):
            if node[0] in ("SEQUENCE", "MAPPING", "SIZE") and node[1] < end:
                keys = (node[2], other[2]) if node[0] == other[0] == "MAPPING" else ([node[2]], [other[2]])
                if len(keys[0]) != len(keys[1]) or not all(map(is_same_value, *keys)):
                    resized, end = self.found[node[1]], node[3] if node[3] > 0 else end
                    break  # from its items on, the two have different registers
        for before, after in zip(self.found[:end], later.found, strict=False):
            if before.register not in self.temporaries and not is_same_value(before.value, after.value):
                return before
        return resized

    def _check(self, test: str, found: Found, operand: Any = None, target: int = 0) -> None:
        if test != "IS" or found.register not in self._constants:
            self.nodes.append((test, found.register, operand, target))
        if test == "CONSTANT":
            self._constants.add(target)

    def _load(self, test: str, source: Found, operand: Any, parts: list[tuple[Any, str]]) -> list[Found]:
        first = len(self.found)
        self._check(test, source, operand, first)
        for register, (value, step) in enumerate(parts, first):
            place, is_users = (step[:1] == "." and self.names.get(step[1:])) or source[3:]
            self.found.append(Found(value, register, (source.path + step).lstrip(".")[-80:], place, is_users))
        return self.found[first:]

    def _apply(
        self, source: Found, function: Callable[[Any], Any], step: str = "", *, new: bool = False
    ) -> Found:
        (found,) = self._load("APPLY", source, function, [(function(source.value), step)])
        if new:
            self.temporaries.add(found.register)
        return found

    def _item(self, source: Found, namespace: dict[str, Any], name: str) -> Found:
        if id(namespace) not in self._namespaces:
            (holder,) = self._load("CONSTANT", source, namespace, [(namespace, "")])
            self._namespaces[id(namespace)] = holder.register
        holder = source._replace(register=self._namespaces[id(namespace)])
        step = f".{name}" if source.path else name
        return self._load("ITEM", holder, name, [(dict.get(namespace, name, ABSENT), step)])[0]

    def _refuse(self, found: Found, why: str) -> None:
        self.obstacles.append(Obstacle(why, found.place, found.is_users))
