from contextvars import ContextVar

from lightgrad._core.ids import TensorId

running_transforms: ContextVar[tuple[set[TensorId], ...]]

def note_conversion(op: str, value: object) -> int: ...
