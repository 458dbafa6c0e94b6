"""Functions that run before and after a module's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from lightgrad.nn._module import Module


class Hook:
    """A registered function. `remove()`, or the end of a `with` block, takes it off its module."""

    def __init__(
        self, stage: list[Hook], function: Callable[..., Any], prepend: bool, with_kwargs: bool
    ) -> None:
        if not callable(function):
            raise TypeError(f"a hook must be callable, got {type(function).__name__}")
        self._stage, self._function, self._with_kwargs = stage, function, with_kwargs
        stage.insert(0 if prepend else len(stage), self)

    def remove(self) -> None:
        if self in self._stage:
            self._stage.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Hooks:
    """Those of one module."""

    def __init__(self) -> None:
        self.before: list[Hook] = []
        self.after: list[Hook] = []

    def run(self, module: Module, /, *args: Any, **kwargs: Any) -> Any:
        for hook in list(self.before):  # a copy, since a hook may remove itself
            if hook._with_kwargs:
                args, kwargs = hook._function(module, args, kwargs) or (args, kwargs)
            elif (replaced := hook._function(module, args)) is not None:
                args = replaced if isinstance(replaced, tuple) else (replaced,)
        output = module.forward(*args, **kwargs)
        for hook in list(self.after):
            inputs = (args, kwargs) if hook._with_kwargs else (args,)
            if (replaced := hook._function(module, *inputs, output)) is not None:
                output = replaced
        return output
