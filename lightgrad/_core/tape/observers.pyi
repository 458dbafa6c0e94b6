from collections.abc import Callable
from typing import TypeAlias

from lightgrad._core.tape.actions import TapeAction
from lightgrad.tensor import Tensor

_Observer: TypeAlias = Callable[[str, TapeAction | None, float, tuple[Tensor, ...], tuple[Tensor, ...]], None]

def add_observer(observer: _Observer) -> None: ...
def remove_observer(observer: _Observer) -> None: ...
