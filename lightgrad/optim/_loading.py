"""Turning a saved state dict into an optimizer's settings and state."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, Protocol

from lightgrad._core.kernels import dtypes
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.optim._settings import Group, new_count, set_setting
from lightgrad.tensor import Tensor


class _Recipient(Protocol):
    """What loading needs to know of an optimizer."""

    defaults: Group
    param_groups: list[Group]

    def _check_param_group(self, group: Group) -> None: ...
    def _param_state_keys(self, group: Group, state: Mapping[str, Any]) -> list[str]: ...


def read(
    optimizer: _Recipient, state_dict: Mapping[str, Any], has_stock_step: bool
) -> tuple[list[Group], dict[Any, Any]]:
    """Checked copies of the groups and the state. Only for a stock step is it known what the state needs."""
    caller = f"{type(optimizer).__name__}.load_state_dict"
    if not {"state", "param_groups"} <= state_dict.keys():
        raise ArgumentError(f"{caller}: needs a dict with the keys 'state' and 'param_groups'")
    saved_groups = state_dict["param_groups"]
    sizes = [len(group["params"]) for group in optimizer.param_groups]
    saved_sizes = [len(group["params"]) for group in saved_groups]
    if saved_sizes != sizes:
        raise ArgumentError(f"{caller}: needs parameter groups of sizes {sizes}, got {saved_sizes}")

    groups = []
    places: dict[Any, tuple[Tensor, Group]] = {}
    for held, saved in zip(optimizer.param_groups, saved_groups, strict=True):
        names = {"param_names": held["param_names"]} if "param_names" in held else {}
        group = {**optimizer.defaults, **names, **_copied(dict(saved)), "params": held["params"]}
        optimizer._check_param_group(group)
        groups.append(group)
        places |= {key: (x, group) for key, x in zip(saved["params"], held["params"], strict=True)}

    state: dict[Any, Any] = {}
    for key, saved in state_dict["state"].items():
        if key not in places:
            if has_stock_step and isinstance(key, int):
                raise ArgumentError(f"{caller}: has state for parameter {key!r}, which is in no group")
            state[key] = _copied(saved)
            continue
        parameter, group = places[key]
        state[parameter] = entry = _copied(saved, parameter)
        for name in optimizer._param_state_keys(group, entry) if entry else ():
            value = entry.get(name)
            if value is None and not has_stock_step:
                continue
            if name == "step":
                if value is None:
                    raise ArgumentError(f"{caller}: parameter {key} has no step count")
                entry[name] = new_count(int(value)) if has_stock_step else value
            elif (found := tuple(value.shape) if isinstance(value, Tensor) else None) != parameter.shape:
                raise ShapeError(
                    f"{caller}: parameter {key} needs {name} of shape {tuple(parameter.shape)}, got {found}"
                )
            elif (parameter.dtype, value.dtype) != (dtypes.float16, dtypes.float32):
                entry[name] = value.to(parameter.dtype)
    return groups, state


def _copied(value: Any, parameter: Tensor | None = None) -> Any:
    """A deep copy, with tensors where the parameter is and in its dtype, as in PyTorch.

    Counts and integers keep their dtype, and so does the precise copy of a 16-bit parameter.
    """
    if isinstance(value, Tensor):
        if parameter is None:
            return value.detach().clone()
        follows = value.is_floating_point() and parameter.dtype in (dtypes.float32, dtypes.float64)
        return value.detach().to(parameter.device, parameter.dtype if follows else value.dtype, copy=True)
    if isinstance(value, dict):
        copied = copy.copy(value)
        for key, part in value.items():
            copied[key] = _copied(part, None if key == "step" else parameter)
        return copied
    if type(value) in (list, tuple):
        return type(value)(_copied(part, parameter) for part in value)
    return copy.deepcopy(value)


def refill(held_groups: list[Group], groups: list[Group]) -> None:
    """Gives the dicts, and the tensors in them, the loaded settings: wrappers and callers hold them."""
    filled: dict[int, float] = {}
    for held, new in zip(held_groups, groups, strict=True):
        for key in held.keys() - new.keys():
            del held[key]
        for key, value in new.items():
            set_setting(held, key, value, filled)
