"""The one way from an op to NumPy, LAPACK or CuPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lightgrad._core.interop import call_on_arrays
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.ops.views import convert, detach
from lightgrad.ops.basics import widened
from lightgrad.tensor import Tensor


def host_results(
    function: Callable[..., tuple[Any, ...]], *inputs: Tensor, device: Device | str | None = None
) -> tuple[Tensor, ...]:
    """The arrays that `function(xp, *arrays)` gives, as new row-major tensors. Nothing is recorded.

    `xp` is NumPy or CuPy, and the arrays hold the inputs, with 16-bit floats widened. The function reads no
    other tensor and writes to none of its arrays. `device` is for a call without inputs.
    """
    operands = tuple([widened(detach(x)) for x in inputs])
    return call_on_arrays(inputs[0].device if inputs else device, function, operands)


def host_call(
    function: Callable[..., Any],
    *inputs: Tensor,
    dtype: dtypes.dtype | None = None,
    device: Device | str | None = None,
) -> Tensor:
    """`host_results` for a function that gives one array, which is converted to `dtype`."""
    (result,) = host_results(lambda *arguments: (function(*arguments),), *inputs, device=device)
    return convert(result, dtype)
