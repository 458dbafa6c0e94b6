from typing import Any

from lightgrad._core.tape.gradients import Gradients
from lightgrad._core.tensor.ids import TensorId

class TapeAction:
    input_ids: tuple[TensorId, ...]
    output_ids: tuple[TensorId, ...]
    output_id: TensorId | None
    def backward(self, grads: Gradients) -> None: ...
    def name(self) -> str: ...

class GradientHolder(TapeAction): ...

def describe(
    action: TapeAction,
) -> tuple[str, list[tuple[TapeAction, int] | None], list[tuple[int, ...]], int]: ...
def metadata(action: TapeAction) -> dict[str, Any]: ...
