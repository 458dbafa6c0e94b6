"""Switching the recording of ops off and on, for the calling thread."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar, cast, overload

from lightgrad._core.tape.threads import pop_grad_mode, push_grad_mode, swap_grad_mode

Function = TypeVar("Function", bound=Callable[..., Any])


def _call(enabled: bool, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    previous = swap_grad_mode(enabled)
    try:
        return function(*args, **kwargs)
    finally:
        swap_grad_mode(previous)


def _resumed_in_mode(enabled: bool, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """The generator runs in the mode; its consumer, between items, does not."""
    resume: Callable[[Any], Any] = generator.send
    message: Any = None
    while True:
        try:
            item = _call(enabled, resume, message)
        except StopIteration as stop:
            return stop.value
        try:
            resume, message = generator.send, (yield item)
        except BaseException as error:
            resume, message = generator.throw, error


def _decorated(enabled: bool, function: Function) -> Function:
    if not callable(function):
        raise TypeError(f"a grad mode decorates a function, got {function!r}; see set_grad_enabled(mode)")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("the grad mode belongs to a thread, so it cannot decorate an async function")

    def call(*args: Any, **kwargs: Any) -> Any:
        return _call(enabled, function, *args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _resumed_in_mode(enabled, function(*args, **kwargs)))

    return cast(
        Function, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)
    )


class _GradMode:
    _enabled: bool

    @overload
    def __new__(cls) -> Self: ...

    @overload
    def __new__(cls, function: Callable[..., Any]) -> Any: ...

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        """Also serves as a decorator without the parentheses."""
        return super().__new__(cls) if function is None else _decorated(cls._enabled, function)

    def __enter__(self) -> None:
        push_grad_mode(self._enabled)

    def __exit__(self, *exception: object) -> None:
        pop_grad_mode()

    def __call__(self, function: Function) -> Function:
        return _decorated(self._enabled, function)


class no_grad(_GradMode):
    """A context manager or decorator inside which the calling thread records nothing."""

    _enabled = False


class enable_grad(_GradMode):
    """A context manager or decorator that turns recording back on inside `no_grad`."""

    _enabled = True


def inference_mode(mode: Any = True) -> Any:
    """`no_grad`, or with False `enable_grad`: a context manager or a decorator."""
    if callable(mode):
        return no_grad(mode)
    return no_grad() if mode else enable_grad()


class set_grad_enabled:
    """Turns recording on or off at once. As a context manager or decorator, only for its extent."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled: expected a bool, got {mode!r}")
        self._enabled = mode
        self._previous = swap_grad_mode(mode)

    def __enter__(self) -> None:
        swap_grad_mode(self._enabled)

    def __exit__(self, *exception: object) -> None:
        swap_grad_mode(self._previous)

    def __call__(self, function: Function) -> Function:
        swap_grad_mode(self._previous)
        return _decorated(self._enabled, function)
