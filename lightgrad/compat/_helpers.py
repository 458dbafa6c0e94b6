"""Small helpers that PyTorch does not document, but that its libraries have come to import."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from lightgrad.compat._table import offer
from lightgrad.tensor import Tensor


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    return lambda x: tuple(x) if isinstance(x, Iterable) else (x,) * n


def _check_with(error_type: type[Exception], cond: Any, message: Any = None) -> None:
    if not (cond.all() if isinstance(cond, Tensor) else cond):
        raise error_type(message() if callable(message) else message or "a check has failed")


def _override(value: object) -> Any:
    found = getattr(value, "__torch_function__", None)
    inherited = getattr(Tensor, "__torch_function__", None)
    return None if getattr(found, "__func__", found) is getattr(inherited, "__func__", inherited) else found


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    return any(map(_override, relevant_args))


def handle_torch_function(public_api: Any, relevant_args: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
    """Asks the first argument of each type that has an override, subclasses before their bases."""
    asked: dict[type, Any] = {}
    for value in filter(_override, relevant_args):
        asked.setdefault(type(value), value)
    for kind in sorted(asked, key=lambda kind: -sum(issubclass(kind, other) for other in asked)):
        if (result := _override(asked[kind])(public_api, tuple(asked), args, kwargs)) is not NotImplemented:
            return result
    raise TypeError(f"{public_api.__name__}: no __torch_function__ of {list(asked)} implements it")


offer("nn.modules.utils", _ntuple=_ntuple, _single=_ntuple(1), _pair=_ntuple(2), _triple=_ntuple(3))
offer("nn.modules.utils", _quadruple=_ntuple(4))
offer("", _check_with=_check_with, _check=partial(_check_with, RuntimeError))
offer("", _check_tensor_all_with=_check_with, _check_tensor_all=partial(_check_with, RuntimeError))
offer("", _assert=partial(_check_with, AssertionError))
offer(
    "overrides",
    handle_torch_function=handle_torch_function,
    has_torch_function=has_torch_function,
    has_torch_function_unary=lambda value: has_torch_function([value]),
    has_torch_function_variadic=lambda *values: has_torch_function(values),
    is_tensor_like=lambda value: isinstance(value, Tensor) or hasattr(value, "__torch_function__"),
)
