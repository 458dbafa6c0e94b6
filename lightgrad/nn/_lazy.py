"""Layers that take the size of their input from the first call, or from a state dict."""

from __future__ import annotations

from typing import Any, ClassVar

from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn import _convolution, _normalization
from lightgrad.nn._layers import Linear
from lightgrad.nn._loading import stored_tensors
from lightgrad.nn._module import Module
from lightgrad.nn._parameter import UninitializedBuffer, UninitializedParameter, is_lazy
from lightgrad.tensor import Tensor


class LazyModuleMixin(Module):
    """Calls `initialize_parameters` with the first call's arguments, and then turns into `cls_to_become`."""

    cls_to_become: ClassVar[type[Module] | None] = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._load_hook = self.register_load_state_dict_pre_hook(_take_shapes_from_state)
        self._initialize_hook = self.register_forward_pre_hook(_initialize, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} defines no initialize_parameters method")

    def has_uninitialized_params(self) -> bool:
        return any(map(is_lazy, (*self._parameters.values(), *self._buffers.values())))


def _take_shapes_from_state(module: Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    tensors: dict[str, Any] = stored_tensors(module)
    for name, tensor in tensors.items():
        if is_lazy(tensor) and isinstance(source := state.get(prefix + name), Tensor) and not is_lazy(source):
            tensor.materialize(source.shape)


def _initialize(module: LazyModuleMixin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise ArgumentError(f"{module._get_name()}: initialize_parameters has left a tensor uninitialised")
    for name in ("_load_hook", "_initialize_hook"):
        vars(module).pop(name).remove()
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become  # type: ignore[assignment]


class _LazyLayer(LazyModuleMixin):
    """Takes its layer's arguments without the first, which is the size `_size_name` of the input."""

    _size_name: ClassVar[str]
    _size_axis: int = 1

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        for kind, tensors in (UninitializedParameter, self._parameters), (UninitializedBuffer, self._buffers):
            for name, x in list(tensors.items()):
                if x is not None and x.ndim:
                    setattr(self, name, kind(device=x.device, dtype=x.dtype))

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        if not -input.ndim <= self._size_axis < input.ndim:
            raise ShapeError(f"{self._get_name()}: an input of shape {tuple(input.shape)} has too few axes")
        size = input.shape[self._size_axis]
        tensors: dict[str, Any] = {name: x for name, x in stored_tensors(self).items() if is_lazy(x)}
        for name, tensor in tensors.items():
            tensor.materialize(self._shape_of(name, size))
        setattr(self, self._size_name, size)
        if tensors:
            self.reset_parameters()

    def _shape_of(self: Any, name: str, size: int) -> tuple[int, ...]:
        return (size,)


class LazyLinear(_LazyLayer, Linear):
    """`Linear` without `in_features`."""

    cls_to_become, _size_name, _size_axis = Linear, "in_features", -1

    def _shape_of(self, name: str, size: int) -> tuple[int, ...]:
        return (self.out_features, size) if name == "weight" else (self.out_features,)


class _LazyConvolution(_LazyLayer):
    _size_name = "in_channels"
    _size_axis: Any = property(lambda self: -1 - len(self.kernel_size))

    def _shape_of(self: Any, name: str, size: int) -> tuple[int, ...]:
        if size % self.groups:
            raise ShapeError(f"{self._get_name()}: {size} channels do not make {self.groups} groups")
        outer, inner = (size, self.out_channels) if self.transposed else (self.out_channels, size)
        return (outer, inner // self.groups, *self.kernel_size) if name == "weight" else (self.out_channels,)


class _LazyNorm(_LazyLayer):
    _size_name = "num_features"


class _LazyInstanceNorm(_LazyNorm):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, *args, **kwargs)  # PyTorch's defaults


def _lazy(base: type[_LazyLayer], layer: type[Module]) -> type[LazyModuleMixin]:
    doc = f"`{layer.__name__}` without `{base._size_name}`."
    return type(f"Lazy{layer.__name__}", (base, layer), {"cls_to_become": layer, "__doc__": doc})


LazyConv1d = _lazy(_LazyConvolution, _convolution.Conv1d)
LazyConv2d = _lazy(_LazyConvolution, _convolution.Conv2d)
LazyConv3d = _lazy(_LazyConvolution, _convolution.Conv3d)
LazyConvTranspose1d = _lazy(_LazyConvolution, _convolution.ConvTranspose1d)
LazyConvTranspose2d = _lazy(_LazyConvolution, _convolution.ConvTranspose2d)
LazyConvTranspose3d = _lazy(_LazyConvolution, _convolution.ConvTranspose3d)
LazyBatchNorm1d = _lazy(_LazyNorm, _normalization.BatchNorm1d)
LazyBatchNorm2d = _lazy(_LazyNorm, _normalization.BatchNorm2d)
LazyBatchNorm3d = _lazy(_LazyNorm, _normalization.BatchNorm3d)
LazyInstanceNorm1d = _lazy(_LazyInstanceNorm, _normalization.InstanceNorm1d)
LazyInstanceNorm2d = _lazy(_LazyInstanceNorm, _normalization.InstanceNorm2d)
LazyInstanceNorm3d = _lazy(_LazyInstanceNorm, _normalization.InstanceNorm3d)
