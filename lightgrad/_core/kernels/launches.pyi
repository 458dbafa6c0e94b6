from collections.abc import Callable, Sequence
from typing import Any

SCRATCH_SLOTS: int
prepared: dict[bytes, list[Step]]

def late(slot: int) -> int: ...

class Step: ...

class Scratch(Step):
    def __init__(self, slot: int, nbytes: int) -> None: ...

class Call(Step):
    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None: ...

class Launch(Step):
    def __init__(
        self, function: int, blocks: int, threads: int, kinds: Sequence[str], arguments: Sequence[Any]
    ) -> None: ...
