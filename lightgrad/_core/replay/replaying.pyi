from collections.abc import Callable
from typing import Any

from lightgrad._core.replay.guards import Guard

def inputs_behind(output: Any, tensors: list[Any], position: int) -> list[int] | None: ...
def spent_among(results: list[Any], position: int, on_all_paths: bool) -> list[Any]: ...
def gradients_at(inputs: list[Any], output: Any, seed: Any, create_graph: bool) -> list[Any]: ...

class Plan:
    guard: Guard
    program: Any
    replays: int
    def __init__(self, guard: Guard, program: Any, rebuild: Callable[[list[Any]], Any] | None) -> None: ...

class Replayer:
    _function: Callable[..., Any]
    _plans: list[Plan]
    _seconds: float
    _learns_after: float
    _calls: int
    _replays: int
    _bails: int
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
