from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from lightgrad._core.factories import empty
from lightgrad._core.kernels import dtypes
from lightgrad.errors import ShapeError, UnsupportedError
from lightgrad.nn import init
from lightgrad.nn._factory import Device, DType, new_parameter
from lightgrad.nn._module import Module
from lightgrad.nn._parameter import Parameter
from lightgrad.nn.functional import (
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    rms_norm,
)
from lightgrad.ops.arguments import as_tuple
from lightgrad.ops.basics import expect_tensor
from lightgrad.tensor import Tensor


class _Affine(Module):
    """An optional weight, which starts at 1, and with it an optional bias, which starts at 0."""

    weight: Parameter | None
    bias: Parameter | None

    def __init__(self, shape: Sequence[int], weight: bool, bias: bool, device: Device, dtype: DType) -> None:
        super().__init__()
        self.register_parameter("weight", new_parameter(shape, device, dtype) if weight else None)
        self.register_parameter("bias", new_parameter(shape, device, dtype) if weight and bias else None)

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class RMSNorm(_Affine):
    """Divides by the root mean square over the last axes, which have `normalized_shape`, then scales."""

    _repr_attributes = ("eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(as_tuple(normalized_shape), elementwise_affine, False, device, dtype)
        self.normalized_shape = as_tuple(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return rms_norm(input, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {super().extra_repr()}"


class LayerNorm(_Affine):
    """Standardises over the last axes, which have `normalized_shape`, then scales and shifts."""

    _repr_attributes = ("eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(as_tuple(normalized_shape), elementwise_affine, bias, device, dtype)
        self.normalized_shape = as_tuple(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {super().extra_repr()}, bias={self.bias is not None}"


class GroupNorm(_Affine):
    """Standardises each sample of (batch, channels, ...) by groups of channels, then scales and shifts."""

    _repr_attributes = ("eps", "affine")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ShapeError(f"GroupNorm: {num_channels} channels do not divide into {num_groups} groups")
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps = eps
        self.affine = affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, {super().extra_repr()}, bias={self.bias is not None}"


class _NormBase(_Affine):
    """What batch and instance normalisation share: a weight, a bias and running statistics by channel."""

    _repr_attributes = ("eps", "momentum", "affine")
    _version = 2  # as PyTorch marks the state that has num_batches_tracked
    _input_axes: ClassVar[Sequence[int]] = range(2, 13)
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__((num_features,), affine, bias, device, dtype)
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        statistics = {
            "running_mean": empty(num_features, device=device, dtype=dtype),
            "running_var": empty(num_features, device=device, dtype=dtype),
            "num_batches_tracked": empty((), device=device, dtype=dtypes.int64),
        }
        for name, buffer in statistics.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        for buffer, value in ((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)):
            if buffer is not None:
                buffer.fill_(value)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        name = type(self).__name__
        if expect_tensor(name, input).ndim not in self._input_axes:
            axes = " or ".join(map(str, self._input_axes))
            raise ShapeError(f"{name}: the input must have {axes} axes, got shape {tuple(input.shape)}")

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, {super().extra_repr()}, bias={self.bias is not None}, "
            f"track_running_stats={self.track_running_stats}"
        )


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if momentum is None:  # a plain average over all batches
                momentum = 1 / int(self.num_batches_tracked)
        from_batch = self.training or mean is None
        return batch_norm(
            input, mean, variance, self.weight, self.bias, from_batch, momentum or 0.0, self.eps
        )


class BatchNorm1d(_BatchNorm):
    """`batch_norm` of (batch, channels) or (batch, channels, length), with running statistics for `eval`."""

    _input_axes = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`batch_norm` of (batch, channels, height, width), with running statistics for `eval`."""

    _input_axes = (4,)


class BatchNorm3d(_BatchNorm):
    """`batch_norm` of (batch, channels, depth, height, width), with running statistics for `eval`."""

    _input_axes = (5,)


class SyncBatchNorm(_BatchNorm):
    """`batch_norm` of any number of axes. Training across several processes is not supported."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def forward(self, input: Tensor) -> Tensor:
        from lightgrad import distributed

        if (
            self.training
            and distributed.is_initialized()
            and distributed.get_world_size(self.process_group) > 1
        ):
            raise UnsupportedError("SyncBatchNorm: statistics are not shared among processes; use BatchNorm")
        return super().forward(input)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """The module with each BatchNorm layer replaced by one of this class, on the same tensors."""
        twin = module
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            twin = cls(module.num_features, *settings, process_group).train(module.training)
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                setattr(twin, name, getattr(module, name))
        for name, child in list(module.named_children()):
            twin.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return twin


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        x = input if input.ndim == self._input_axes[-1] else input.unsqueeze(0)
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        from_input = self.training or not self.track_running_stats
        result = instance_norm(x, *tensors, from_input, self.momentum or 0.0, self.eps)
        return result if x is input else result.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """Standardises each channel of each sample of (batch, channels, length)."""

    _input_axes = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Standardises each channel of each sample of (batch, channels, height, width)."""

    _input_axes = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Standardises each channel of each sample of (batch, channels, depth, height, width)."""

    _input_axes = (4, 5)


class LocalResponseNorm(Module):
    """Divides by a power of the mean square over `size` neighbouring channels."""

    _repr_attributes = ("alpha", "beta", "k")

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta = size, alpha, beta
        self.k = k

    def forward(self, input: Tensor) -> Tensor:
        return local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return f"{self.size}, {super().extra_repr()}"
