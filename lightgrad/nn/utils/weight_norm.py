"""A weight as a length and a direction, put together by a hook before each call."""

from __future__ import annotations

from typing import Any, TypeVar

from lightgrad.errors import ArgumentError
from lightgrad.nn._module import Module
from lightgrad.nn._parameter import Parameter
from lightgrad.ops.basics import widened
from lightgrad.tensor import Tensor

AnyModule = TypeVar("AnyModule", bound=Module)


def lengths_of(weight: Tensor, dim: int) -> Tensor:
    """The norm of each slice along `dim`. As in PyTorch, -1 means that of the whole tensor."""
    if dim == -1:
        return weight.norm()
    weight.size(dim)  # refuses a bad axis
    others = [axis for axis in range(weight.ndim) if axis != dim % weight.ndim]
    return weight.norm(2, others, keepdim=True) if others else weight.abs()


def with_lengths(direction: Tensor, lengths: Tensor, dim: int) -> Tensor:
    wide = widened(direction)
    return (wide * (lengths / lengths_of(wide, dim))).to(direction.dtype)


class WeightHook:
    """Sets the attribute `name`, which was a parameter, before each call."""

    name: str

    def compute_weight(self, module: Module) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    def parameter_of(self, op: str, module: Module) -> Parameter:
        if (weight := module._parameters.get(self.name)) is None:
            raise ArgumentError(f"{op}: {module._get_name()} has no parameter {self.name!r}")
        return weight

    @classmethod
    def take_off(cls, op: str, module: Module, name: str) -> Any:
        for id, hook in module._forward_pre_hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                return module._forward_pre_hooks.pop(id)
        raise ArgumentError(f"{op}: {module._get_name()} has no such norm on {name!r}")

    def restore(self, module: Module, weight: Tensor, *suffixes: str) -> None:
        for suffix in ("", *suffixes):
            delattr(module, self.name + suffix)
        module.register_parameter(self.name, Parameter(weight))


class WeightNorm(WeightHook):
    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    def compute_weight(self, module: Module) -> Tensor:
        return with_lengths(getattr(module, f"{self.name}_v"), getattr(module, f"{self.name}_g"), self.dim)


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Trains `<name>_g`, the length of each slice along `dim`, and `<name>_v`, its direction."""
    hook = WeightNorm(name, dim)
    weight = hook.parameter_of("weight_norm", module).detach()
    module.register_parameter(f"{name}_g", Parameter(lengths_of(weight, hook.dim)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    delattr(module, name)
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    hook = WeightNorm.take_off("remove_weight_norm", module, name)
    hook.restore(module, hook.compute_weight(module), "_g", "_v")
    return module
