from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn._factory import Device, DType, fill_for_fan_in, new_parameter
from lightgrad.nn._module import Module
from lightgrad.nn._parameter import Parameter
from lightgrad.nn.functional import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    pad,
)
from lightgrad.nn.functional._conv import padding_pairs
from lightgrad.nn.functional._windows import Sizes, as_batch, per_axis
from lightgrad.tensor import Tensor

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    """Any convolution's settings and parameters. Libraries subclass it, so its arguments are PyTorch's."""

    bias: Parameter | None
    transposed = False  # for stored layers that lack it

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sequence[int],
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes,
        transposed: bool,
        output_padding: Sizes,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        name, axes = type(self).__name__, len(kernel_size)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ShapeError(f"{name}: {in_channels} and {out_channels} channels do not make {groups} groups")
        if padding_mode not in _PADDING_MODES:
            raise ArgumentError(f"{name}: padding_mode must be one of {_PADDING_MODES}, got {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, axes, 1)
        self.stride = per_axis(name, "stride", stride, axes, 1)
        self.dilation = per_axis(name, "dilation", dilation, axes, 1)
        self.padding = padding if isinstance(padding, str) else per_axis(name, "padding", padding, axes, 0)
        self.output_padding = per_axis(name, "output_padding", output_padding, axes, 0)
        self.transposed, self.padding_mode = transposed, padding_mode
        self._reversed_padding_repeated_twice = self._padding_widths()  # refuses a bad string now
        outer, inner = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = new_parameter((outer, inner // groups, *self.kernel_size), device, dtype)
        self.register_parameter("bias", new_parameter((out_channels,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_for_fan_in(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def _padding_widths(self) -> list[int]:
        pairs = padding_pairs(type(self).__name__, self.padding, self.kernel_size, self.stride, self.dilation)
        return [width for pair in reversed(pairs) for width in pair]

    def extra_repr(self) -> str:
        axes = len(self.kernel_size)
        settings = {
            "padding": (self.padding, (0,) * axes),
            "dilation": (self.dilation, (1,) * axes),
            "output_padding": (self.output_padding, (0,) * axes),
            "groups": (self.groups, 1),
            "bias": (self.bias is not None, True),
            "padding_mode": (self.padding_mode, "zeros"),
        }
        unusual = "".join(f", {key}={value}" for key, (value, usual) in settings.items() if value != usual)
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{channels}, kernel_size={self.kernel_size}, stride={self.stride}{unusual}"


class _Convolution(_ConvNd):
    _axes: ClassVar[int]
    _convolve: Callable[..., Tensor]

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
        kernel = per_axis(type(self).__name__, "kernel_size", kernel_size, self._axes, 1)
        sizes = in_channels, out_channels, kernel, stride, padding, dilation
        super().__init__(*sizes, False, 0, groups, bias, padding_mode, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """With other weights than the layer's, as subclasses that adapt them need."""
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            input, padding = pad(input, self._padding_widths(), self.padding_mode), 0
        return self._convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)


class Conv1d(_Convolution):
    """`conv1d` with learned filters, from (batch, in_channels, length) to (batch, out_channels, length')."""

    _axes, output_padding = 1, (0,)
    _convolve = staticmethod(conv1d)


class Conv2d(_Convolution):
    """`conv2d` with learned filters, from (batch, in_channels, h, w) to (batch, out_channels, h', w')."""

    _axes, output_padding = 2, (0, 0)
    _convolve = staticmethod(conv2d)


class Conv3d(_Convolution):
    """`conv3d` with learned filters, on (batch, in_channels, depth, height, width)."""

    _axes, output_padding = 3, (0, 0, 0)
    _convolve = staticmethod(conv3d)


class _ConvTransposeNd(_ConvNd):
    transposed = True
    padding: tuple[int, ...]

    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Sequence[int],
        padding: Sequence[int],
        kernel_size: Sequence[int],
        num_spatial_dims: int,
        dilation: Sequence[int] | None = None,
    ) -> tuple[int, ...]:
        """The `output_padding` that gives `output_size`."""
        if output_size is None:
            return self.output_padding
        name, axes = type(self).__name__, num_spatial_dims
        lengths = as_batch(name, input, axes).shape[2:]
        if len(output_size) not in (axes, input.ndim):
            raise ArgumentError(
                f"{name}: output_size must have {axes} or {input.ndim} sizes, got {tuple(output_size)}"
            )
        geometry = zip(lengths, kernel_size, stride, padding, dilation or (1,) * axes, strict=True)
        least = tuple((n - 1) * hop + step * (k - 1) + 1 - 2 * width for n, k, hop, width, step in geometry)
        wanted = tuple(output_size)[-axes:]
        extras = tuple(size - smallest for size, smallest in zip(wanted, least, strict=True))
        if not all(0 <= extra < hop for extra, hop in zip(extras, stride, strict=True)):
            most = tuple(smallest + hop - 1 for smallest, hop in zip(least, stride, strict=True))
            raise ArgumentError(f"{name}: output_size must be from {least} to {most}, got {wanted}")
        return extras


class _TransposedConvolution(_ConvTransposeNd):
    _axes: ClassVar[int]
    _convolve: Callable[..., Tensor]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        name = type(self).__name__
        if padding_mode != "zeros":
            raise ArgumentError(f"{name}: padding_mode must be 'zeros', got {padding_mode!r}")
        if isinstance(padding, str):
            raise ArgumentError(f"{name}: padding must be integers, got {padding!r}")
        kernel = per_axis(name, "kernel_size", kernel_size, self._axes, 1)
        sizes = in_channels, out_channels, kernel, stride, padding, dilation
        super().__init__(*sizes, True, output_padding, groups, bias, padding_mode, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` chooses among the sizes that a stride leaves open, in place of `output_padding`."""
        geometry = self.stride, self.padding, self.kernel_size, self._axes, self.dilation
        extras = self._output_padding(input, output_size, *geometry)
        settings = self.stride, self.padding, extras, self.groups, self.dilation
        return self._convolve(input, self.weight, self.bias, *settings)


class ConvTranspose1d(_TransposedConvolution):
    """`conv_transpose1d` with learned filters, on (batch, in_channels, length)."""

    _axes = 1
    _convolve = staticmethod(conv_transpose1d)


class ConvTranspose2d(_TransposedConvolution):
    """`conv_transpose2d` with learned filters, on (batch, in_channels, height, width)."""

    _axes = 2
    _convolve = staticmethod(conv_transpose2d)


class ConvTranspose3d(_TransposedConvolution):
    """`conv_transpose3d` with learned filters, on (batch, in_channels, depth, height, width)."""

    _axes = 3
    _convolve = staticmethod(conv_transpose3d)
