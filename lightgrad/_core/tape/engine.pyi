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
