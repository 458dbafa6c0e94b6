"""Layers that resize, pad or rearrange an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from lightgrad.nn import functional
from lightgrad.nn._module import Module
from lightgrad.nn.functional._interpolate import Factors
from lightgrad.nn.functional._windows import Sizes
from lightgrad.tensor import Tensor


class Upsample(Module):
    """`interpolate` with fixed settings."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.mode = size, mode
        self.scale_factor = float(scale_factor) if isinstance(scale_factor, int) else scale_factor
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        settings = self.mode, self.align_corners, self.recompute_scale_factor
        return functional.interpolate(input, self.size, self.scale_factor, *settings)

    def extra_repr(self) -> str:
        name = "size" if self.scale_factor is None else "scale_factor"
        return f"{name}={getattr(self, name)}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """`Upsample` in its default mode."""

    def __init__(self, size: Sizes | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """Bilinear `Upsample` with aligned corners."""

    def __init__(self, size: Sizes | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)


class PixelShuffle(Module):
    """Spreads groups of channels over squares of pixels."""

    _repr_attributes = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return functional.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Module):
    """The inverse of `PixelShuffle`."""

    _repr_attributes = ("downscale_factor",)

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return functional.pixel_unshuffle(input, self.downscale_factor)


class ChannelShuffle(Module):
    """Interleaves groups of channels."""

    _repr_attributes = ("groups",)

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return functional.channel_shuffle(input, self.groups)


class Unfold(Module):
    """Makes a column of each window of an image."""

    _repr_attributes = ("kernel_size", "dilation", "padding", "stride")

    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding = kernel_size, dilation, padding
        self.stride = stride

    def forward(self, input: Tensor) -> Tensor:
        return functional.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Module):
    """Adds windows, given as columns, up into an image."""

    _repr_attributes = ("output_size", "kernel_size", "dilation", "padding", "stride")

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__()
        self.output_size, self.kernel_size, self.dilation = output_size, kernel_size, dilation
        self.padding, self.stride = padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return functional.fold(
            input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride
        )


class _Pad(Module):
    _axes: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = tuple(padding) if isinstance(padding, Sequence) else (padding,) * 2 * self._axes
        if self._mode == "constant":
            self.value = 0.0

    def forward(self, input: Tensor) -> Tensor:
        return functional.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return super().extra_repr() or str(self.padding)


# Libraries that count a model's work know each family by a base of its own.
_FilledPad, _ReflectionPad, _ReplicationPad, _CircularPad = (
    type(f"_{name}Pad", (_Pad,), {}) for name in ("Filled", "Reflection", "Replication", "Circular")
)


class _ConstantPad(_FilledPad):  # type: ignore[misc, valid-type]
    _repr_attributes = ("padding", "value")

    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


def _padding_layers(name: str, base: type[_Pad], mode: str) -> list[type[_Pad]]:
    doc = f"`pad` in mode {mode!r}, by one width or by a pair for each axis, the last axis first."
    return [type(f"{name}Pad{n}d", (base,), {"_axes": n, "_mode": mode, "__doc__": doc}) for n in (1, 2, 3)]


ZeroPad1d, ZeroPad2d, ZeroPad3d = _padding_layers("Zero", _FilledPad, "constant")
ConstantPad1d, ConstantPad2d, ConstantPad3d = _padding_layers("Constant", _ConstantPad, "constant")
ReflectionPad1d, ReflectionPad2d, ReflectionPad3d = _padding_layers("Reflection", _ReflectionPad, "reflect")
ReplicationPad1d, ReplicationPad2d, ReplicationPad3d = _padding_layers(
    "Replication", _ReplicationPad, "replicate"
)
CircularPad1d, CircularPad2d, CircularPad3d = _padding_layers("Circular", _CircularPad, "circular")
