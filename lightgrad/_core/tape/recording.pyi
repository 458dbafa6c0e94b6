from contextvars import ContextVar

from lightgrad._core.tensor.ids import TensorId

running_transforms: ContextVar[tuple[tuple[int, set[TensorId]], ...]]

def tape_position() -> int: ...
def note_conversion(op: str, value: object) -> int: ...
