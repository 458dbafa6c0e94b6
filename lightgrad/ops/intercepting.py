"""The calls that _core/dispatch does not pass straight on, and what all ops have in common."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from lightgrad._core.dispatch import Entry, overrides
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import NO_MODES, current_modes, swap_modes
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad._core.tensor.formats import layout
from lightgrad._declaring import METHODS, method
from lightgrad.errors import AutogradError, DTypeError, UnsupportedError
from lightgrad.ops import autocasting
from lightgrad.ops.limits import can_cast
from lightgrad.tensor import Tensor

Keywords = dict[str, Any]
_NUMPY_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}
_NEVER_OVERRIDDEN = {"is_tensor", "vmap"}  # they take any object, also one with a __torch_function__
_FACTORIES = autocasting.names("""
    arange as_tensor asarray empty empty_strided eye full linspace logspace ones rand randint randn randperm
    scalar_tensor tensor tril_indices triu_indices zeros
""")
_ACCUMULATORS = autocasting.names("cumprod cumsum mean nanmean nansum prod sum")  # they work in out's dtype
_subclasses_override = ContextVar("subclasses_override", default=True)


def intercept(entry: Entry, args: tuple[Any, ...], kwargs: Keywords) -> Any:
    operands = list(_operands((*args, *kwargs.values())))
    is_public = not entry.name.startswith("_") and entry.name not in _NEVER_OVERRIDDEN
    if is_public and (overriders := _overriders(operands)):
        return _call_overrides(entry, overriders, args, kwargs)
    out = _take_shared_keywords(entry, kwargs) if kwargs and is_public else None
    modes = current_modes()
    if modes[1] and out is None:
        args, kwargs = autocasting.cast_operands(entry.name, modes[1], args, kwargs)
    # A factory follows the default also if a size or its data is a tensor. `as_tensor` has a device third.
    if modes[0] and entry.name in _FACTORIES and (entry.name != "as_tensor" or len(args) < 3):
        kwargs["device"] = modes[0] if kwargs.get("device") is None else kwargs["device"]
    # The parts of an op are no part of the program: the modes do not apply to them.
    may_suspend = modes is not NO_MODES and entry.name not in autocasting.MADE_OF_PRODUCTS
    if suspended := may_suspend and any(isinstance(x, Tensor) for x in operands):
        swap_modes(NO_MODES)
    try:
        if any(map(_is_complex, operands)):
            result = _complex_rules().route(entry.name, entry.function, args, kwargs)
        else:
            result = entry.function(*args, **kwargs)
        return result if out is None else _written(entry.__name__, result, out)
    finally:
        if suspended:
            swap_modes(modes)


@cache
def _complex_rules() -> ModuleType:
    return import_module("lightgrad.ops.complex_rules")


def _operands(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from value if type(value) in (list, tuple) else (value,)


def _is_complex(value: Any) -> bool:
    kind = value.dtype if isinstance(value, Tensor) else value
    return kind.is_complex if isinstance(kind, dtypes.dtype) else isinstance(kind, complex) or kind is complex


@cache
def _parameters(entry: Entry) -> frozenset[str]:
    """Those of a function that passes its options on include a factory's."""
    found = inspect.signature(entry.function).parameters
    passes_on = any(parameter.kind is parameter.VAR_KEYWORD for parameter in found.values())
    return frozenset([*found, *("device", "dim", "keepdim") * passes_on])


def _take_shared_keywords(entry: Entry, kwargs: Keywords) -> Any:
    """Rewrites the keywords as the op itself takes them, and returns `out`."""
    own = _parameters(entry)
    for spelling, name in _NUMPY_SPELLINGS.items():
        if spelling in kwargs and spelling not in own and name in own:
            if name in kwargs:
                raise TypeError(f"{entry.__name__}: give {name} or {spelling}, not both")
            kwargs[name] = kwargs.pop(spelling)
    if "device" in own and "layout" not in own and kwargs.pop("layout", None) not in (None, layout.strided):
        raise UnsupportedError(f"{entry.__name__}: only the strided layout is supported, no sparse one")
    out = None if "out" in own or entry.name.endswith("_") else kwargs.pop("out", None)
    is_factory = entry.name in _FACTORIES or {"device", "dtype"} <= own
    if isinstance(out, Tensor) and (is_factory or entry.name in _ACCUMULATORS):
        kwargs["dtype"] = kwargs.get("dtype") or out.dtype
        if is_factory and kwargs.get("device") is None:
            kwargs["device"] = out.device
    return out


def _written(op: str, result: Any, out: Any) -> Any:
    if isinstance(out, tuple | list) and isinstance(result, tuple) and len(out) == len(result):
        parts = [_written(op, *pair) for pair in zip(result, out, strict=True)]
        return type(result)(*parts) if hasattr(result, "_fields") else tuple(parts)
    if not (isinstance(out, Tensor) and isinstance(result, Tensor)):
        raise TypeError(f"{op}: out must hold one tensor for each result, got {type(out).__name__}")
    if is_grad_enabled() and (result.requires_grad or out.requires_grad):
        raise AutogradError(f"{op}: out= records no gradient, but an argument requires one")
    if not can_cast(result.dtype, out.dtype):
        raise DTypeError(f"{op}: the result is {result.dtype}, which does not fit in out's {out.dtype}")
    if out.shape != result.shape:
        result = result.clone() if result._buffer is out._buffer else result
        out.resize_(result.shape)
    return out.copy_(result)


def _overriders(operands: list[Any]) -> list[Any]:
    """One operand of each class that has a `__torch_function__`, subclasses before their bases."""
    found: list[Any] = []
    for x in filter(overrides, operands):
        if hasattr(type(x), "__dlpack__") and not isinstance(x, Tensor):
            continue  # PyTorch's own tensors are data here, and their override would call back for ever
        if (_subclasses_override.get() or not isinstance(x, Tensor)) and type(x) not in map(type, found):
            place = next((i for i, other in enumerate(found) if isinstance(x, type(other))), len(found))
            found.insert(place, x)
    return found


def _call_overrides(entry: Any, overriders: list[Any], args: tuple[Any, ...], kwargs: Keywords) -> Any:
    types = tuple(map(type, overriders))
    for x in overriders:
        if (result := x.__torch_function__(entry, types, args, kwargs)) is not NotImplemented:
            return result
    raise TypeError(f"{entry.__name__}: the __torch_function__ of none of {types} supports it")


@contextmanager
def subclasses_as_plain_tensors() -> Iterator[None]:
    token = _subclasses_override.set(False)
    try:
        yield
    finally:
        _subclasses_override.reset(token)


def call_without_overrides(func: Any, types: Any, args: Any = (), kwargs: Keywords | None = None) -> Any:
    """A `__torch_function__` under which a subclass's instances are plain tensors."""
    with subclasses_as_plain_tensors():
        return func(*args, **kwargs or {})


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    return bool(_overriders(list(relevant_args)))


def handle_torch_function(public_api: Any, relevant_args: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
    """Lets the operands override a function of the caller's own."""
    return _call_overrides(public_api, _overriders(list(relevant_args)), args, kwargs)


@method
def _call_for_subclass(cls: Any, func: Any, types: Any, args: Any, kwargs: Keywords) -> Any:
    if not all(issubclass(cls, other) for other in types):
        return NotImplemented
    result = call_without_overrides(func, types, args, kwargs)

    def converted(x: Any) -> Any:
        return x.as_subclass(cls) if isinstance(x, Tensor) and not isinstance(x, cls) else x

    return type(result)(map(converted, result)) if type(result) in (tuple, list) else converted(result)


@method
def _route_operators(cls: Any) -> None:
    """Has a subclass's `__torch_function__` see the operators, and the methods that are no ops."""

    def route(name: str, seen_as: Any) -> None:
        def operator(*args: Any, **kwargs: Any) -> Any:
            overriders = _overriders(list(args))
            if not overriders:
                return compiled(*args, **kwargs)
            return _call_overrides(seen_as, overriders, args, kwargs)

        compiled = getattr(Tensor, name)
        if getattr(cls, name) is compiled:
            setattr(cls, name, operator)

    for name in ("to", "cpu", "cuda", "detach", "float", "double", "half", "long"):
        if name not in METHODS:
            route(name, getattr(Tensor, name))
    for name in ("add", "sub", "mul", "truediv", "pow", "matmul", "neg", "abs", "getitem", "setitem"):
        op = name.replace("truediv", "div")
        for dunder, named in ((f"__{name}__", op), (f"__i{name}__", f"{op}_"), (f"__r{name}__", "")):
            if hasattr(Tensor, dunder):
                route(dunder, METHODS.get(named) or getattr(Tensor, dunder))
