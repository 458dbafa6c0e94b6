from collections.abc import Callable
from typing import Any

from lightgrad.tensor import Tensor

def run_backward(
    outputs: list[Tensor],
    seeds: list[Tensor | None],
    inputs: list[Tensor] | None,
    retain_graph: bool,
    create_graph: bool,
    accumulate: bool,
) -> Any: ...
def call_after_pass(callback: Callable[[], object]) -> None: ...
def run_batched_backward(
    outputs: list[Any], seeds: list[Any], inputs: list[Any], retain_graph: bool, create_graph: bool
) -> list[Any]: ...
def widest_gradient(outputs: list[Any], inputs: list[Any]) -> int | None: ...
def set_stacker(function: Any) -> None: ...
def leaves_behind(outputs: list[Any]) -> set[Any]: ...
