from __future__ import annotations

import math
from collections.abc import Callable
from typing import ClassVar

from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn._factory import Device, DType, fill_for_fan_in, new_parameter
from lightgrad.nn._module import Module
from lightgrad.nn._parameter import Parameter
from lightgrad.nn.functional import conv1d, conv2d, pad
from lightgrad.nn.functional._conv import padding_pairs
from lightgrad.nn.functional._windows import Sizes, per_axis
from lightgrad.tensor import Tensor

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _Convolution(Module):
    _axes: ClassVar[int]
    _convolve: Callable[..., Tensor]
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ShapeError(f"{name}: {in_channels} and {out_channels} channels do not make {groups} groups")
        if padding_mode not in _PADDING_MODES:
            raise ArgumentError(f"{name}: padding_mode must be one of {_PADDING_MODES}, got {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, self._axes, 1)
        self.stride = per_axis(name, "stride", stride, self._axes, 1)
        self.dilation = per_axis(name, "dilation", dilation, self._axes, 1)
        self.padding = (
            padding if isinstance(padding, str) else per_axis(name, "padding", padding, self._axes, 0)
        )
        self.padding_mode = padding_mode
        self._padding_widths()  # refuses a bad string now
        self.weight = new_parameter((out_channels, in_channels // groups, *self.kernel_size), device, dtype)
        self.register_parameter("bias", new_parameter((out_channels,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_for_fan_in(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def _padding_widths(self) -> list[int]:
        pairs = padding_pairs(type(self).__name__, self.padding, self.kernel_size, self.stride, self.dilation)
        return [width for pair in reversed(pairs) for width in pair]

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """With other weights than the layer's, as subclasses that adapt them need."""
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            input, padding = pad(input, self._padding_widths(), self.padding_mode), 0
        return self._convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        settings = {
            "padding": (self.padding, (0,) * self._axes),
            "dilation": (self.dilation, (1,) * self._axes),
            "groups": (self.groups, 1),
            "bias": (self.bias is not None, True),
            "padding_mode": (self.padding_mode, "zeros"),
        }
        unusual = "".join(f", {key}={value}" for key, (value, usual) in settings.items() if value != usual)
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{channels}, kernel_size={self.kernel_size}, stride={self.stride}{unusual}"


class Conv1d(_Convolution):
    """`conv1d` with learned filters, from (batch, in_channels, length) to (batch, out_channels, length')."""

    _axes = 1
    _convolve = staticmethod(conv1d)


class Conv2d(_Convolution):
    """`conv2d` with learned filters, from (batch, in_channels, h, w) to (batch, out_channels, h', w')."""

    _axes = 2
    _convolve = staticmethod(conv2d)
