"""Making a layer's parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from lightgrad._core.factories import empty
from lightgrad._core.kernels import devices, dtypes
from lightgrad.nn import init
from lightgrad.nn._parameter import Parameter
from lightgrad.tensor import Tensor

Device: TypeAlias = devices.device | str | None
DType: TypeAlias = dtypes.dtype | None


def new_parameter(shape: Sequence[int], device: Device, dtype: DType) -> Parameter:
    """An uninitialised parameter, for `reset_parameters` to fill."""
    return Parameter(empty(shape, device=device, dtype=dtype))


def fill_for_fan_in(fan_in: int, *parameters: Tensor | None) -> None:
    """PyTorch's default for weights and biases: uniform within 1 / sqrt(fan_in)."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    for parameter in parameters:
        if parameter is not None:
            init.uniform_(parameter, -bound, bound)
