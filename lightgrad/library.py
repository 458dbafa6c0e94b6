"""Ops that are defined by name, as `lightgrad.ops.namespace.name`. `autograd.Function` is the direct way."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import partial, update_wrapper
from types import SimpleNamespace
from typing import Any

from lightgrad.autograd.function import Function
from lightgrad.errors import ArgumentError, AutogradError, UnsupportedError

__all__ = ["CustomOpDef", "custom_op", "register_autograd", "register_fake"]

_DEFINED: dict[str, CustomOpDef] = {}


class CustomOpDef:
    """A function that autograd does not look into."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self.default, self._name, self._function = self, name, function
        self.register_autograd(self._no_derivative)

    def _no_derivative(self, ctx: Any, *grads: Any) -> Any:
        raise AutogradError(f"{self._name}: has no derivative; give it one with register_autograd")

    def register_autograd(
        self, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
    ) -> None:
        """Takes the methods of those names of a `Function`."""
        methods = {"forward": self._function, "backward": backward}
        methods["setup_context"] = setup_context or (lambda ctx, inputs, output: None)
        self._op: Any = type(self._name, (Function,), {k: staticmethod(f) for k, f in methods.items()})

    def register_fake(self, fn: Any, /) -> Any:
        """Shapes are found by running the op, so this is never called."""
        return fn

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        from inspect import signature

        bound = signature(self._function).bind(*arguments, **options)
        bound.apply_defaults()
        if bound.kwargs:
            raise UnsupportedError(f"{self._name}: keyword-only arguments are not supported")
        return self._op.apply(*bound.args)


def custom_op(
    name: str,
    fn: Callable[..., Any] | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: Any = None,
    schema: str | None = None,
    tags: Any = None,
) -> Any:
    """Defines the op "namespace::name", for every device. Without `fn` it is a decorator."""
    if fn is None:
        return partial(custom_op, name, mutates_args=mutates_args)
    namespace, _, short_name = name.partition("::")
    holder = vars(sys.modules["lightgrad.ops"]).setdefault(namespace, SimpleNamespace())
    if not short_name or not isinstance(holder, SimpleNamespace):
        raise ArgumentError(f"custom_op: expected 'namespace::name' in a namespace of your own, got {name!r}")
    defined = _DEFINED[name] = CustomOpDef(name, fn)
    setattr(holder, short_name, defined)
    return defined


def register_autograd(
    op: str | CustomOpDef, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
) -> None:
    """Gives a custom op its derivative."""
    if isinstance(op, str) and op not in _DEFINED:
        raise ArgumentError(f"register_autograd: custom_op has not defined {op!r}")
    (_DEFINED[op] if isinstance(op, str) else op).register_autograd(backward, setup_context=setup_context)


def register_fake(op: Any, func: Any = None, /, **options: Any) -> Any:
    """Shapes are found by running the op, so `func` is never called."""
    return func or partial(register_fake, op)
