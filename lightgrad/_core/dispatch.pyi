from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

running_maps: ContextVar[tuple[Any, ...]]

def set_handlers(
    cls: type,
    load: Callable[[str], object],
    intercept: Callable[[Entry, tuple[Any, ...], dict[str, Any]], Any],
) -> None: ...
def set_batcher(cls: type, batch: Callable[[Entry, tuple[Any, ...], dict[str, Any]], Any]) -> None: ...
def overrides(value: object) -> bool: ...

class Entry:
    __name__: str
    home: str | None
    draws: bool
    is_inner: bool
    function: Callable[..., Any]
    def __init__(self, name: str, home: str | None = None) -> None: ...
    @property
    def name(self) -> str: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

class Method(Entry): ...
