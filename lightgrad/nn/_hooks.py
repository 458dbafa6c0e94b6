"""A module's call with hooks, and the classes in which pickles of version 0.1 hold theirs."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Container
from typing import Any

from lightgrad.errors import UnsupportedError
from lightgrad.nn._interface import ModuleLike
from lightgrad.utils import _hooks

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _before(hook: _hooks.Hook, with_kwargs: bool, module: ModuleLike, arguments: Arguments) -> Arguments:
    args, kwargs = arguments
    result = hook(module, args, kwargs) if with_kwargs else hook(module, args)
    if result is None:
        return arguments
    if not with_kwargs:
        return result if isinstance(result, tuple) else (result,), kwargs
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(f"a pre-hook with kwargs must return None or (args, kwargs), got {result!r:.100}")
    return result


def _after(
    hook: _hooks.Hook, with_kwargs: bool, module: ModuleLike, arguments: Arguments, output: Any
) -> Any:
    result = hook(module, *arguments, output) if with_kwargs else hook(module, arguments[0], output)
    return output if result is None else result


def call_with_hooks(module: ModuleLike, arguments: Arguments) -> Any:
    if module._backward_hooks or module._backward_pre_hooks:
        raise UnsupportedError(
            f"{module._get_name()}: a module's backward hooks are not supported; use Tensor.register_hook"
        )
    output, called = None, set()
    try:
        for id, hook in list(module._forward_pre_hooks.items()):  # a copy, since a hook may remove itself
            arguments = _before(hook, id in module._forward_pre_hooks_with_kwargs, module, arguments)
        output = module.forward(*arguments[0], **arguments[1])
        for id, hook, with_kwargs in _forward_hooks(module, module._forward_hooks):
            called.add(id)
            output = _after(hook, with_kwargs, module, arguments, output)
    except Exception:
        owed = module._forward_hooks_always_called.keys() - called
        for _, hook, with_kwargs in _forward_hooks(module, owed):
            try:
                output = _after(hook, with_kwargs, module, arguments, output)
            except Exception as error:
                warnings.warn(f"a forward hook raised {error!r} during another error", stacklevel=2)
        raise
    return output


def _forward_hooks(module: ModuleLike, ids: Container[int]) -> list[tuple[int, _hooks.Hook, bool]]:
    with_kwargs = module._forward_hooks_with_kwargs
    return [(id, hook, id in with_kwargs) for id, hook in module._forward_hooks.items() if id in ids]


class WithModule:
    """A hook with its module as the first argument. The link is weak, so the module is freed at once."""

    def __init__(self, hook: _hooks.Hook, module: ModuleLike) -> None:
        self.__setstate__((hook, module))

    def __call__(self, *args: Any) -> Any:
        return self.hook(self.module(), *args)

    def __getstate__(self) -> tuple[_hooks.Hook, ModuleLike | None]:
        return self.hook, self.module()

    def __setstate__(self, state: tuple[_hooks.Hook, ModuleLike]) -> None:
        self.hook, self.module = state[0], weakref.ref(state[1])


class Hook(_hooks.RemovableHandle):
    """One hook of version 0.1, which was also its handle."""

    _stage: list[Hook]
    _function: _hooks.Hook
    _with_kwargs: bool

    def remove(self) -> None:
        if self in self._stage:
            self._stage.remove(self)


class Hooks:
    """Those of one module. They run as two hooks, since their lists may still be empty during unpickling."""

    before: list[Hook]
    after: list[Hook]

    def run_before(self, module: ModuleLike, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        for hook in list(self.before):
            args, kwargs = _before(hook._function, hook._with_kwargs, module, (args, kwargs))
        return args, kwargs

    def run_after(
        self, module: ModuleLike, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any
    ) -> Any:
        for hook in list(self.after):
            output = _after(hook._function, hook._with_kwargs, module, (args, kwargs), output)
        return output
