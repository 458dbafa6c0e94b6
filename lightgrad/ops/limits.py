"""The ranges and precisions of the dtypes, as Python numbers."""

from __future__ import annotations

from importlib import import_module

import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad._declaring import op
from lightgrad.errors import DTypeError

_PYTHON_TYPES: dict[object, dtypes.dtype] = {
    int: dtypes.int64,
    float: dtypes.float64,
    complex: dtypes.complex128,
}


class finfo:
    """`bits`, `eps`, `max`, `min`, `tiny` and `resolution` of a floating dtype, or of the default one."""

    def __init__(self, type: dtypes.dtype | None = None) -> None:
        dtype = dtypes.get_default_dtype() if type is None else _PYTHON_TYPES.get(type, type)
        if isinstance(dtype, dtypes.dtype) and (dtype := dtype.to_real()).is_floating_point:
            self.dtype = str(dtype).rpartition(".")[2]
        elif getattr(dtype, "__name__", "").startswith("float8_"):  # no tensor has one, but libraries ask
            self.dtype = dtype.__name__  # type: ignore[attr-defined]
        else:
            raise DTypeError(f"finfo: needs a floating-point dtype, got {dtype!r}; use iinfo for integers")
        in_numpy = self.dtype in ("float16", "float32", "float64")
        limits = (np if in_numpy else import_module("ml_dtypes")).finfo(self.dtype)
        self.bits, self.eps = int(limits.bits), float(limits.eps)
        self.min, self.max = float(limits.min), float(limits.max)
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.resolution = 10.0 ** -int(limits.precision)

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, eps={self.eps:g}, dtype={self.dtype})"


class iinfo:
    """`bits`, `max` and `min` of an integer dtype."""

    def __init__(self, type: dtypes.dtype) -> None:
        if (type := _PYTHON_TYPES.get(type, type)) not in dtypes.INTEGERS:
            raise DTypeError(f"iinfo: needs an integer dtype, got {type!r}")
        self.dtype = str(type).rpartition(".")[2]
        limits = np.iinfo(self.dtype)
        self.bits, self.min, self.max = limits.bits, limits.min, limits.max

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"


def _kind(dtype: dtypes.dtype) -> tuple[bool, ...]:
    return dtype.is_complex, dtype.is_floating_point, dtype is not dtypes.bool_


@op(method=False)
def can_cast(from_: dtypes.dtype, to: dtypes.dtype) -> bool:
    """Whether a result of one dtype may be written into a tensor of another."""
    return _kind(from_) <= _kind(to)
