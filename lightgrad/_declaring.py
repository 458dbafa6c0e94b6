"""Declares an op once. Its place in the package, its method and its in-place twin follow.

    @op(in_place=True)
    def square(input: Tensor) -> Tensor: ...      # lightgrad.square, Tensor.square and Tensor.square_

    matmul = op(compiled.matmul)                  # the same for a function that is defined elsewhere

derive.py finds these declarations, so they stand at the top level of their module, with literal options. It
lists them for type checkers, and in a catalogue by which a module is imported when one of its ops is called.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

from lightgrad import _catalogue
from lightgrad._core.dispatch import Entry, Method
from lightgrad._core.ops import elementwise, matmul, slicing, views
from lightgrad._core.ops.writes import apply_in_place
from lightgrad.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

FUNCTIONS = {name: Entry(name, home) for name, home in _catalogue.FUNCTIONS.items()}  # the package's
METHODS = {name: Method(name, home) for name, home in _catalogue.METHODS.items()}
for name, entry in METHODS.items():
    setattr(Tensor, name, entry)


def _plain(function: Any) -> Any:
    """Without the entry that `batchable` put around it."""
    return function.function if isinstance(function, Entry) and function.is_inner else function


def _bind_method(name: str, function: Callable[..., Any]) -> None:
    if name not in METHODS:
        METHODS[name] = Method(name)
        setattr(Tensor, name, METHODS[name])
    METHODS[name].function = _plain(function)


def publish(namespace: dict[str, Any]) -> None:
    """Has the functions in the `__all__` of a module such as `linalg` called through entries, as ops are."""
    path = namespace["__name__"].removeprefix("lightgrad.")
    for name in namespace["__all__"]:
        if callable(function := _plain(namespace[name])) and not isinstance(function, type | Entry):
            namespace[name] = Entry(f"{path}.{name}")
            namespace[name].function = function


def batchable(function: Function, name: str | None = None, kind: type[Entry] = Entry) -> Function:
    """For the library's own calls of an op: `vmap` sees them, as it does a public one, but no mode does."""
    entry = kind(name or function.__name__)
    entry.function, entry.is_inner = function, True
    return entry  # type: ignore[return-value]


# The compiled functions that the library's own code calls most, and the methods that are no ops.
for module, names in (
    (slicing, "cat diagonal narrow select split stack"),
    (views, "expand reshape transpose view"),
    (elementwise, "add result_type where"),
    (matmul, "linear matmul"),
):
    for name in names.split():
        setattr(module, name, batchable(getattr(module, name)))
_NO_OPS = "to copy_ fill_ zero_ bool byte char short int long bfloat16 half float double cfloat cdouble"
for name in _NO_OPS.split():
    setattr(Tensor, name, batchable(getattr(Tensor, name), name, Method))


def in_place_twin(function: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    """A method that writes the result of `function` over its first argument."""

    def twin(self: Tensor, *operands: Any, **options: Any) -> Tensor:
        if not options:
            return apply_in_place(name, self, function, *operands)

        # All arguments go by position, because those that share the target's memory must be copied first.
        def call(x: Tensor, *values: Any) -> Tensor:
            named = dict(zip(options, values[len(operands) :], strict=True))
            return function(x, *values[: len(operands)], **named)

        return apply_in_place(name, self, call, *operands, *options.values())

    twin.__name__ = twin.__qualname__ = name
    twin.__doc__ = f"`{function.__name__}`, in place."
    return twin


@overload
def op(
    function: Function, /, *, method: bool = ..., in_place: bool = ..., aliases: tuple[str, ...] = ...
) -> Function: ...
@overload
def op(
    *, method: bool = ..., in_place: bool = ..., aliases: tuple[str, ...] = ...
) -> Callable[[Function], Function]: ...
def op(
    function: Any = None, /, *, method: bool = True, in_place: bool = False, aliases: tuple[str, ...] = ()
) -> Any:
    """Makes a function `lightgrad.name` and `Tensor.name`, and with `in_place` also `Tensor.name_`."""
    if function is None:
        return partial(op, method=method, in_place=in_place, aliases=aliases)
    for name in (function.__name__, *aliases):
        FUNCTIONS.setdefault(name, Entry(name)).function = _plain(function)
        if method:
            _bind_method(name, function)
        if in_place:
            _bind_method(f"{name}_", in_place_twin(function, f"{name}_"))
    return function


@overload
def method(function: Function, /, *, name: str = ...) -> Function: ...
@overload
def method(*, name: str) -> Callable[[Function], Function]: ...
def method(function: Any = None, /, *, name: str | None = None) -> Any:
    """Makes a function a method of Tensor and no more, under its own name or another."""
    if function is None:
        return partial(method, name=name)
    _bind_method(name or function.__name__, function)
    return function
