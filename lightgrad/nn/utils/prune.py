"""Pruning: `weight` becomes `weight_orig * weight_mask`, put together by a hook before each call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from lightgrad._core.ops.slicing import cat
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn._module import Module
from lightgrad.nn.utils.weight_norm import lengths_of
from lightgrad.tensor import Tensor


class BasePruningMethod:
    """A subclass defines `compute_mask`, and a `PRUNING_TYPE` of "unstructured", "structured" or "global"."""

    PRUNING_TYPE: str
    _tensor_name: str
    dim: int

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        raise NotImplementedError

    def apply_mask(self, module: Module) -> Tensor:
        whole: Tensor = getattr(module, f"{self._tensor_name}_orig")
        mask: Tensor = getattr(module, f"{self._tensor_name}_mask")
        return whole * mask.to(whole.dtype)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Any = None, **kwargs: Any
    ) -> Any:
        method: Any = cls(*args, **kwargs)
        method._tensor_name, weight, earlier = name, getattr(module, name), _hook_id(module, name)
        if earlier is not None:
            method = PruningContainer(module._forward_pre_hooks[earlier], method)
        elif name not in module._parameters:
            raise ArgumentError(f"prune: {module._get_name()} has no parameter {name!r}")
        mask = method.compute_mask(_scores(weight, importance_scores), _mask_of(module, name))
        if earlier is None:
            module.register_parameter(f"{name}_orig", module._parameters.pop(name))
        else:
            del module._forward_pre_hooks[earlier]
        module.register_buffer(f"{name}_mask", mask)
        method(module, ())
        module.register_forward_pre_hook(method)
        return method

    def prune(self, t: Tensor, default_mask: Any = None, importance_scores: Any = None) -> Tensor:
        mask = t.new_ones(t.shape) if default_mask is None else default_mask
        return t * self.compute_mask(_scores(t, importance_scores), mask)

    def remove(self, module: Module) -> None:
        name = self._tensor_name
        weight = getattr(module, f"{name}_orig")
        weight.data = self.apply_mask(module).detach()
        for suffix in ("", "_orig", "_mask"):
            delattr(module, name + suffix)
        module.register_parameter(name, weight)


class PruningContainer(BasePruningMethod):
    """Successive prunings. The last chooses among what the others have left."""

    def __init__(self, *methods: Any) -> None:
        self._pruning_methods = [m for x in methods for m in getattr(x, "_pruning_methods", [x])]
        self._tensor_name = getattr(methods[-1], "_tensor_name", "")

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __getitem__(self, index: int) -> Any:
        return self._pruning_methods[index]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        method, mask = self[-1], default_mask.clone()
        left: Any = mask == 1 if method.PRUNING_TYPE == "unstructured" else ...
        if method.PRUNING_TYPE == "structured":
            dim = method.dim % t.ndim
            left = (*[slice(None)] * dim, lengths_of(mask, dim).flatten() != 0)
        mask[left] = method.compute_mask(t[left], mask[left]).to(mask.dtype)
        return mask


class CustomFromMask(BasePruningMethod):
    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * _scores(t, self.mask).to(default_mask.dtype)


class Identity(BasePruningMethod):
    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class L1Unstructured(BasePruningMethod):
    """Drops the smallest entries. `amount` is their number, or as a float their share."""

    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        self.amount = amount

    def _worth(self, t: Tensor) -> Tensor:
        return t.abs()

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        worth, is_count = self._worth(t), isinstance(self.amount, Integral)
        size = worth.numel()
        if not 0 <= self.amount <= (size if is_count else 1):
            raise ArgumentError(f"prune: amount must be a share, or a count up to {size}, got {self.amount}")
        kept = default_mask.new_ones(size)
        kept[worth.flatten().argsort()[: round(self.amount * (1 if is_count else size))]] = 0
        return default_mask * kept.view(worth.shape)


class RandomUnstructured(L1Unstructured):
    def _worth(self, t: Tensor) -> Tensor:
        return t.new_empty(t.shape).float().uniform_()


class LnStructured(L1Unstructured):
    """Drops the slices along `dim` whose n-norms are smallest."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: Any, dim: int = -1) -> None:
        self.amount, self.n, self.dim = amount, n, dim

    def _worth(self, t: Tensor) -> Tensor:
        if t.ndim < 2 or not -t.ndim <= self.dim < t.ndim:
            raise ShapeError(f"prune: shape {tuple(t.shape)} has no slices along dim {self.dim}")
        return t.norm(self.n, [axis for axis in range(t.ndim) if axis != self.dim % t.ndim], keepdim=True)


class RandomStructured(LnStructured):
    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount, 1, dim)

    def _worth(self, t: Tensor) -> Tensor:
        return super()._worth(t).float().uniform_()


def _hook_id(module: Module, name: str) -> int | None:
    hooks = module._forward_pre_hooks.items()
    return next((id for id, hook in hooks if getattr(hook, "_tensor_name", None) == name), None)


def _mask_of(module: Module, name: str) -> Any:
    weight = getattr(module, name)
    return getattr(module, f"{name}_mask", weight.new_ones(weight.shape))


def _scores(weight: Tensor, given: Tensor | None) -> Tensor:
    if given is not None and given.shape != weight.shape:
        raise ShapeError(f"prune: needs scores or a mask of shape {weight.shape}, got {given.shape}")
    return (weight if given is None else given).detach()


def _function(method: type[BasePruningMethod]) -> Any:
    def prune(module: Module, name: str, *args: Any, **kwargs: Any) -> Module:
        """Prunes the parameter `name`. The other arguments are the method's, and `importance_scores`."""
        method.apply(module, name, *args, **kwargs)
        return module

    return prune


identity, custom_from_mask = _function(Identity), _function(CustomFromMask)
l1_unstructured, random_unstructured = _function(L1Unstructured), _function(RandomUnstructured)
ln_structured, random_structured = _function(LnStructured), _function(RandomStructured)


def global_unstructured(
    parameters: Iterable[Sequence[Any]],
    pruning_method: Any,
    importance_scores: Mapping[Any, Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Ranks the entries of all the (module, name) pairs together."""
    pairs, given, method = list(parameters), importance_scores or {}, pruning_method(**kwargs)
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured: the method is {method.PRUNING_TYPE}, not unstructured")
    scores = [_scores(getattr(module, name), given.get((module, name))) for module, name in pairs]
    masks = cat([_mask_of(*pair).flatten() for pair in pairs])
    masks = PruningContainer(method).compute_mask(cat([x.flatten() for x in scores]), masks)
    for pair, x, mask in zip(pairs, scores, masks.split([x.numel() for x in scores]), strict=True):
        custom_from_mask(*pair, mask.view(x.shape))


def remove(module: Module, name: str) -> Module:
    """Makes the pruning permanent: `name` is a plain parameter again."""
    if (id := _hook_id(module, name)) is None:
        raise ArgumentError(f"prune.remove: {name!r} of {module._get_name()} is not pruned")
    hook: Any = module._forward_pre_hooks.pop(id)
    hook.remove(module)
    return module


def is_pruned(module: Module) -> bool:
    hooks = (hook for part in module.modules() for hook in part._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)
