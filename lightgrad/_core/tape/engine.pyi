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
