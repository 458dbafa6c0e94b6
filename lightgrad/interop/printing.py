"""How a tensor is shown."""

from __future__ import annotations

import sys

import numpy as np

from lightgrad._core.interop import numpy_view
from lightgrad._core.kernels import dtypes
from lightgrad._core.tape.actions import describe
from lightgrad._declaring import method
from lightgrad.tensor import Tensor

_PREFIX = "tensor("
_SUMMARISE_ABOVE = 1000  # elements
_EDGE = 3  # elements shown at each end of an axis of a summary


def _corners(x: Tensor) -> Tensor:
    """The ends of each long axis and one element between, which is all that a summary reads."""
    for axis, size in enumerate(x.shape):
        if size > 2 * _EDGE + 1:
            x = x[(slice(None),) * axis + ([*range(_EDGE + 1), *range(-_EDGE, 0)],)]
    return x


@method(name="__repr__")
def tensor_repr(x: Tensor) -> str:
    summarised = x.numel() > _SUMMARISE_ABOVE
    shown = (_corners(x.detach()) if summarised else x.detach()).cpu()
    values = numpy_view(shown.float() if x.dtype in dtypes.NARROW_FLOATS else shown)
    is_inexact = values.dtype.kind in "fc"
    whole_numbers = not is_inexact or bool((values == values.round())[np.isfinite(values)].all())
    text = np.array2string(
        values,
        max_line_width=80,
        precision=4,
        floatmode="maxprec" if whole_numbers else "fixed",
        separator=", ",
        prefix=_PREFIX,
        threshold=0 if summarised else sys.maxsize,
        edgeitems=_EDGE,
    )
    parts = [text]
    if x.device.type != "cpu":
        parts.append(f"device='{x.device}'")
    if x.numel() == 0 and x.ndim != 1:
        parts.append(f"size={tuple(x.shape)}")
    implied = (dtypes.get_default_dtype(), *((dtypes.int64, dtypes.bool_) if x.numel() else ()))
    if x.dtype.to_real() not in implied:
        parts.append(f"dtype={x.dtype}")
    if x.grad_fn is not None:
        parts.append(f"grad_fn=<{describe(x.grad_fn)[0]}>")
    elif x.requires_grad:
        parts.append("requires_grad=True")
    return f"{_PREFIX}{', '.join(parts)})"
