"""How a tensor is shown."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from lightgrad._core.interop import numpy_view
from lightgrad._core.kernels import dtypes
from lightgrad._core.tape.actions import describe
from lightgrad._declaring import method, op
from lightgrad.tensor import Tensor

_PREFIX = "tensor("
_DEFAULTS = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80}
_PROFILES: dict[str, dict[str, Any]] = {
    "default": _DEFAULTS,
    "short": {**_DEFAULTS, "precision": 2, "edgeitems": 2},
    "full": {**_DEFAULTS, "threshold": float("inf")},
}
_options: dict[str, Any] = {**_PROFILES["default"], "sci_mode": None}


@op(method=False)
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Of a tensor with more than `threshold` elements, `edgeitems` are shown at each end of an axis."""
    given = zip(_DEFAULTS, (precision, threshold, edgeitems, linewidth), strict=True)
    # PyTorch passes over a profile that it does not know, and programs name such.
    _options.update(_PROFILES.get(profile or "", {}), sci_mode=sci_mode)
    _options.update((name, value) for name, value in given if value is not None)


def _corners(x: Tensor) -> Tensor:
    """The ends of each long axis and one element between, which is all that a summary reads."""
    edge = _options["edgeitems"]
    for axis, size in enumerate(x.shape):
        if size > 2 * edge + 1:
            x = x[(slice(None),) * axis + ([*range(edge + 1), *range(-edge, 0)],)]
    return x


@method(name="__repr__")
def tensor_repr(x: Tensor) -> str:
    if x.is_meta:
        return f"{_PREFIX}..., device='meta', size={tuple(x.shape)}, dtype={x.dtype})"
    summarised = x.numel() > _options["threshold"]
    shown = (_corners(x.detach()) if summarised else x.detach()).cpu()
    values = numpy_view(shown.float() if x.dtype in dtypes.NARROW_FLOATS else shown)
    is_inexact = values.dtype.kind in "fc"
    whole_numbers = not is_inexact or bool((values == values.round())[np.isfinite(values)].all())
    scientific = f"{{:.{_options['precision']}e}}"
    text = np.array2string(
        values,
        max_line_width=_options["linewidth"],
        precision=_options["precision"],
        floatmode="maxprec" if whole_numbers else "fixed",
        separator=", ",
        prefix=_PREFIX,
        threshold=0 if summarised else sys.maxsize,
        edgeitems=_options["edgeitems"],
        suppress_small=_options["sci_mode"] is False,
        formatter={"float_kind": scientific.format} if _options["sci_mode"] else None,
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
