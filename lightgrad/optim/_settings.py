"""Reading and writing the settings of parameter groups, any of which may be a tensor of one element."""

from typing import Any, TypeAlias, TypeGuard

from lightgrad._core.factories import full
from lightgrad._core.kernels.dtypes import float32
from lightgrad.errors import ArgumentError, ShapeError, UnsupportedError
from lightgrad.tensor import Tensor

Group: TypeAlias = dict[str, Any]


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"

    def __reduce__(self) -> str:
        return "required"


required = _Required()  # as a default, a setting that each group must give


def settings_among(arguments: dict[str, Any]) -> Group:
    """The defaults, from the `locals()` of a constructor."""
    return {key: value for key, value in arguments.items() if key not in ("self", "params", "__class__")}


def new_count(steps: float) -> Tensor:
    """In float32, without which PyTorch's GPU optimizers could not go on from a saved state."""
    return full((), steps, dtype=float32, device="cpu")


def number(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value


def own_copy(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, Tensor) else value


def set_setting(group: Group, key: str, value: Any, filled: dict[int, float]) -> None:
    """A tensor in the group is filled, since the caller may hold it.

    Groups share the optimizer's default tensor. `filled` notes what those before have put in theirs, and a
    group that needs another value gets a tensor of its own.
    """
    held, plain = group.get(key), number(value) if _is_single(value) else value
    if not (_is_single(held) and held.is_floating_point() and isinstance(plain, int | float)):
        group[key] = own_copy(value)
        return
    if filled.setdefault(id(held), plain) != plain:
        held = group[key] = own_copy(held)
    held.detach().fill_(plain)


def _is_single(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.numel() == 1


def check_settings(owner: object, group: Group, *not_negative: str) -> None:
    name = type(owner).__name__
    for key in filter(group.__contains__, not_negative):  # a subclass with its own step may have fewer
        if isinstance(value := group[key], Tensor) and value.numel() != 1:
            raise ShapeError(f"{name}: {key} must be one number, got a tensor of shape {tuple(value.shape)}")
        if not number(value) >= 0:
            raise ArgumentError(f"{name}: {key} must be at least 0, got {number(value)}")
    if "betas" in group and (len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"])):
        raise ArgumentError(f"{name}: betas must be two numbers in [0, 1), got {group['betas']}")
    if group.get("differentiable"):
        raise UnsupportedError(f"{name}: differentiable is not supported")


def descent_gradient(parameter: Tensor, grad: Tensor, group: Group) -> Tensor:
    """The gradient, with the settings "maximize" and "weight_decay" applied."""
    grad = -grad if group["maximize"] else grad
    return grad.add(parameter, alpha=number(group["weight_decay"])) if group["weight_decay"] else grad
