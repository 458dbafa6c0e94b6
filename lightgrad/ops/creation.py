"""Tensors from sizes, from other tensors' shapes, and from ranges."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lightgrad._core import factories
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import current_modes, swap_default_device
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.kernels.dtypes import dtype as DType
from lightgrad._core.tape.recording import note_conversion
from lightgrad._core.tensor import formats
from lightgrad._core.tensor.base import TensorBase
from lightgrad._declaring import method, op
from lightgrad.errors import ArgumentError
from lightgrad.interop.data import DeviceLike, tensor
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.host import host_call
from lightgrad.tensor import Number, Tensor

empty = op(factories.empty, method=False)
zeros = op(factories.zeros, method=False)
ones = op(factories.ones, method=False)
full = op(factories.full, method=False)


@op(method=False)
def set_default_device(device: DeviceLike) -> None:
    """Sets where this thread's new tensors go when no device is given."""
    swap_default_device(device)


@op(method=False)
def get_default_device() -> Device:
    return current_modes()[0] or Device("cpu")


def options_like(op: str, model: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    """Creation options in which `dtype` and `device` default to the model's."""
    expect_tensor(op, model)
    if "memory_format" in options:
        options = {**options, "memory_format": formats.resolved(options["memory_format"], model)}
    return {
        **options,
        "dtype": options.get("dtype") or model.dtype,
        "device": options.get("device") or model.device,
    }


@op(method=False)
def empty_like(input: Tensor, **options: Any) -> Tensor:
    """`empty` with the input's shape, and by default its dtype and device."""
    return factories.empty(**options_like("empty_like", input, options), size=input.shape)


@op(method=False)
def zeros_like(input: Tensor, **options: Any) -> Tensor:
    """`zeros` with the input's shape, and by default its dtype and device."""
    return factories.zeros(**options_like("zeros_like", input, options), size=input.shape)


@op(method=False)
def ones_like(input: Tensor, **options: Any) -> Tensor:
    """`ones` with the input's shape, and by default its dtype and device."""
    return factories.ones(**options_like("ones_like", input, options), size=input.shape)


@op(method=False)
def full_like(input: Tensor, fill_value: Number, **options: Any) -> Tensor:
    """`full` with the input's shape, and by default its dtype and device."""
    return factories.full(
        **options_like("full_like", input, options), size=input.shape, fill_value=fill_value
    )


def _as_number(value: Any) -> Any:
    note_conversion("arange", value)
    return value.item() if isinstance(value, TensorBase | np.generic) else value  # type: ignore[union-attr]


@op(method=False)
def arange(
    start: Number = 0,
    end: Number | None = None,
    step: Number = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """start, start + step, ... up to but without `end`. `arange(n)` counts from 0."""
    start, end, step = map(_as_number, (0, start, step) if end is None else (start, end, step))
    if end is None or not all(isinstance(value, int | float) for value in (start, end, step)):
        raise TypeError(f"arange: start, end and step must be numbers, got {start!r}, {end!r} and {step!r}")
    if dtype is dtypes.int64 and all(map(math.isfinite, (start, end, step))):
        start, end, step = int(start), int(end), int(step)
    if step == 0 or not all(map(math.isfinite, (start, end, step))) or (end - start) * step < 0:
        raise ArgumentError(f"arange: cannot go from {start} to {end} in steps of {step}")
    if all(isinstance(value, int) for value in (start, end, step)):
        made = host_call(lambda xp: xp.arange(start, end, step, dtype=np.int64), dtype=dtype, device=device)
        return made.requires_grad_(requires_grad)
    count, dtype = math.ceil((end - start) / step), dtype or dtypes.get_default_dtype()
    made = host_call(lambda xp: start + step * xp.arange(count, dtype=np.float64), dtype=dtype, device=device)
    return made.requires_grad_(requires_grad)


@op(method=False)
def range(
    start: Number, end: Number, step: Number = 1, *, dtype: DType | None = None, **options: Any
) -> Tensor:
    """The old `arange`, which includes `end` and gives floats."""
    start, end, step = map(_as_number, (start, end, step))
    if step == 0 or not 0 <= (end - start) / step < math.inf:
        raise ArgumentError(f"range: cannot go from {start} to {end} in steps of {step}")
    count = math.floor((end - start) / step) + 1
    return linspace(start, start + (count - 1) * step, count, dtype=dtype, **options)


@op(method=False)
def linspace(
    start: Number,
    end: Number,
    steps: int,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    if steps < 0:
        raise ArgumentError(f"linspace: steps must not be negative, got {steps}")
    kind: type = complex if isinstance(start, complex) or isinstance(end, complex) else float
    kind = int if dtype in dtypes.INTEGERS else kind
    first, last, default = kind(start) * 1.0, kind(end) * 1.0, dtypes.get_default_dtype()
    dtype = dtype or (default.to_complex() if kind is complex else default)
    made = host_call(lambda xp: xp.linspace(first, last, steps), dtype=dtype, device="cpu")
    return made.to(device or get_default_device()).requires_grad_(requires_grad)


@op(method=False)
def logspace(
    start: Number,
    end: Number,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    requires_grad: bool = False,
    **options: Any,
) -> Tensor:
    """`base` to the powers of a `linspace`."""
    ends = [int(x) if dtype in dtypes.INTEGERS else x for x in (start, end)]
    powers = base ** linspace(ends[0], ends[1], steps, dtype=dtypes.float64, **options)
    return powers.to(dtype or dtypes.get_default_dtype()).requires_grad_(requires_grad)


@op(method=False)
def scalar_tensor(s: Number, *, dtype: DType | None = None, **options: Any) -> Tensor:
    """A tensor without axes, by default of the default dtype."""
    return factories.full((), s, dtype=dtype or dtypes.get_default_dtype(), **options)


@op(method=False)
def fill(input: Tensor, value: Number | Tensor) -> Tensor:
    """A copy after `fill_`."""
    return expect_tensor("fill", input).clone().fill_(value)


@op(method=False)
def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """An (n, m) matrix with ones on the diagonal."""
    made = factories.zeros(n, n if m is None else m, dtype=dtype, device=device)
    columns = made.shape[1]
    made.view(made.numel())[: columns * columns : columns + 1] = 1
    return made.requires_grad_(requires_grad)


@method
def new_empty(self: Tensor, *sizes: Any, **options: Any) -> Tensor:
    return factories.empty(*sizes, **options_like("new_empty", self, options))


@method
def new_zeros(self: Tensor, *sizes: Any, **options: Any) -> Tensor:
    return factories.zeros(*sizes, **options_like("new_zeros", self, options))


@method
def new_ones(self: Tensor, *sizes: Any, **options: Any) -> Tensor:
    return factories.ones(*sizes, **options_like("new_ones", self, options))


@method
def new_full(self: Tensor, size: Any, fill_value: Number, **options: Any) -> Tensor:
    return factories.full(size, fill_value, **options_like("new_full", self, options))


@method
def new_tensor(self: Tensor, data: Any, **options: Any) -> Tensor:
    return tensor(data, **options_like("new_tensor", self, options))
