from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from lightgrad.nn import functional
from lightgrad.nn._module import Module
from lightgrad.nn.functional._pooling import Bins, Sizes
from lightgrad.nn.functional._windows import per_axis
from lightgrad.tensor import Tensor


class _Pool(Module):
    _repr_attributes: ClassVar[tuple[str, ...]] = ("kernel_size", "stride", "padding")

    def __init__(self, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode


class _MaxPool(_Pool):
    _repr_attributes = (*_Pool._repr_attributes, "dilation", "ceil_mode")
    _pool: Callable[..., Any]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation = dilation
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        geometry = (self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)
        return self._pool(input, *geometry, self.return_indices)


class MaxPool1d(_MaxPool):
    """The maximum of each window of (batch, channels, length)."""

    _pool = staticmethod(functional.max_pool1d)


class MaxPool2d(_MaxPool):
    """The maximum of each window of (batch, channels, height, width)."""

    _pool = staticmethod(functional.max_pool2d)


class MaxPool3d(_MaxPool):
    """The maximum of each window of (batch, channels, depth, height, width)."""

    _pool = staticmethod(functional.max_pool3d)


class AvgPool1d(_Pool):
    """The mean of each window of (batch, channels, length)."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad

    def forward(self, input: Tensor) -> Tensor:
        geometry = (self.kernel_size, self.stride, self.padding, self.ceil_mode)
        return functional.avg_pool1d(input, *geometry, self.count_include_pad)


class _AvgPool(_Pool):
    _pool: Callable[..., Tensor]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        geometry = (self.kernel_size, self.stride, self.padding, self.ceil_mode)
        return self._pool(input, *geometry, self.count_include_pad, self.divisor_override)


class AvgPool2d(_AvgPool):
    """The mean of each window of (batch, channels, height, width)."""

    _pool = staticmethod(functional.avg_pool2d)


class AvgPool3d(_AvgPool):
    """The mean of each window of (batch, channels, depth, height, width)."""

    _pool = staticmethod(functional.avg_pool3d)


class _AdaptiveAvgPool(Module):
    _repr_attributes = ("output_size",)
    _pool: Callable[..., Tensor]

    def __init__(self, output_size: Bins) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return self._pool(input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """The means over `output_size` bins of (batch, channels, length)."""

    _pool = staticmethod(functional.adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """The means over `output_size` bins of (batch, channels, height, width)."""

    _pool = staticmethod(functional.adaptive_avg_pool2d)


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """The means over `output_size` bins of (batch, channels, depth, height, width)."""

    _pool = staticmethod(functional.adaptive_avg_pool3d)


class _AdaptiveMaxPool(Module):
    _repr_attributes = ("output_size",)
    _pool: Callable[..., Any]

    def __init__(self, output_size: Bins, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return self._pool(input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The maxima over `output_size` bins of (batch, channels, length)."""

    _pool = staticmethod(functional.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The maxima over `output_size` bins of (batch, channels, height, width)."""

    _pool = staticmethod(functional.adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The maxima over `output_size` bins of (batch, channels, depth, height, width)."""

    _pool = staticmethod(functional.adaptive_max_pool3d)


class _LPPool(Module):
    _repr_attributes = ("norm_type", "kernel_size", "stride", "ceil_mode")
    _pool: Callable[..., Tensor]

    def __init__(
        self, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size, self.stride, self.ceil_mode = (
            norm_type,
            kernel_size,
            stride,
            ceil_mode,
        )

    def forward(self, input: Tensor) -> Tensor:
        return self._pool(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool1d(_LPPool):
    """The norm of each window of (batch, channels, length)."""

    _pool = staticmethod(functional.lp_pool1d)


class LPPool2d(_LPPool):
    """The norm of each window of (batch, channels, height, width)."""

    _pool = staticmethod(functional.lp_pool2d)


class LPPool3d(_LPPool):
    """The norm of each window of (batch, channels, depth, height, width)."""

    _pool = staticmethod(functional.lp_pool3d)


class _MaxUnpool(Module):
    _repr_attributes = _Pool._repr_attributes
    _axes: ClassVar[int]

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        name = type(self).__name__
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, self._axes, 1)
        self.stride = per_axis(name, "stride", stride or kernel_size, self._axes, 1)
        self.padding = per_axis(name, "padding", padding, self._axes, 0)

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        unpool = (functional.max_unpool1d, functional.max_unpool2d, functional.max_unpool3d)[self._axes - 1]
        return unpool(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpool):
    """Puts the maxima of `MaxPool1d` back at their indices, among zeros."""

    _axes = 1


class MaxUnpool2d(_MaxUnpool):
    """Puts the maxima of `MaxPool2d` back at their indices, among zeros."""

    _axes = 2


class MaxUnpool3d(_MaxUnpool):
    """Puts the maxima of `MaxPool3d` back at their indices, among zeros."""

    _axes = 3
