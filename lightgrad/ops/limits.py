"""The ranges and precisions of the dtypes."""

from __future__ import annotations

import numpy as np

from lightgrad._core import dtypes
from lightgrad.errors import DTypeError

# Bits of fraction, largest exponent and whole decimal digits.
_FORMATS = {dtypes.bfloat16: (7, 127, 2), dtypes.float32: (23, 127, 6), dtypes.float64: (52, 1023, 15)}


class finfo:
    """`bits`, `eps`, `max`, `min`, `tiny` and `resolution` of a floating dtype, or of the default one."""

    def __init__(self, type: dtypes.dtype | None = None) -> None:
        dtype = dtypes.get_default_dtype() if type is None else type
        if dtype not in _FORMATS:
            raise DTypeError(f"finfo: needs a floating-point dtype, got {dtype!r}; use iinfo for integers")
        fraction_bits, largest_exponent, digits = _FORMATS[dtype]
        self.dtype = str(dtype).rpartition(".")[2]
        self.bits = 8 * dtype.itemsize
        self.eps = 2.0**-fraction_bits
        self.max = (2 - self.eps) * 2.0**largest_exponent
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - largest_exponent)
        self.resolution = 10.0**-digits

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, eps={self.eps:g}, dtype={self.dtype})"


class iinfo:
    """`bits`, `max` and `min` of an integer dtype."""

    def __init__(self, type: dtypes.dtype) -> None:
        if type not in (dtypes.uint8, dtypes.int32, dtypes.int64):
            raise DTypeError(f"iinfo: needs an integer dtype, got {type!r}")
        self.dtype = str(type).rpartition(".")[2]
        limits = np.iinfo(self.dtype)
        self.bits, self.min, self.max = limits.bits, limits.min, limits.max

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"
