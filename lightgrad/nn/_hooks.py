"""Functions that run before and after a module's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from lightgrad.nn._module import Module


class Hook:
    """A registered function. `remove()`, or the end of a `with` block, takes it off its module."""

    def __init__(self, hooks: Hooks, function: Callable[..., Any], with_kwargs: bool) -> None:
        if not callable(function):
            raise TypeError(f"a hook must be callable, got {type(function).__name__}")
        self._hooks, self._function, self._with_kwargs = hooks, function, with_kwargs

    def remove(self) -> None:
        self._hooks.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Hooks:
    """Stands between a module and its callers for as long as it has any hook."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.before: list[Hook] = []
        self.after: list[Hook] = []

    @staticmethod
    def of(module: Module) -> Hooks:
        receiver = module._route.__self__  # type: ignore[attr-defined]
        return receiver if isinstance(receiver, Hooks) else Hooks(module)

    def add(self, stage: list[Hook], function: Callable[..., Any], prepend: bool, with_kwargs: bool) -> Hook:
        hook = Hook(self, function, with_kwargs)
        stage.insert(0 if prepend else len(stage), hook)
        object.__setattr__(self.module, "_route", self.forward)
        return hook

    def remove(self, hook: Hook) -> None:
        for stage in (self.before, self.after):
            if hook in stage:
                stage.remove(hook)
                if not self.before and not self.after:
                    object.__delattr__(self.module, "_route")

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        for hook in list(self.before):  # a copy, since a hook may remove itself
            if hook._with_kwargs:
                args, kwargs = hook._function(self.module, args, kwargs) or (args, kwargs)
            elif (replaced := hook._function(self.module, args)) is not None:
                args = replaced if isinstance(replaced, tuple) else (replaced,)
        output = self.module.forward(*args, **kwargs)
        for hook in list(self.after):
            inputs = (args, kwargs) if hook._with_kwargs else (args,)
            if (replaced := hook._function(self.module, *inputs, output)) is not None:
                output = replaced
        return output
