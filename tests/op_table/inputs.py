"""Descriptions of the tensors that a row is called with."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

NARROW_FLOATS = ("bfloat16", "float16")
FLOATS = ("float64", "float32", *NARROW_FLOATS)
INTEGERS = ("int64", "int32", "int16", "int8", "uint8", "bool")
ALL = FLOATS + INTEGERS


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    draw: Callable  # (rng, shape) -> array
    dtype: str | None = None  # None follows the dtype under test
    differentiable: bool = True
    resizable: bool = True

    def sample(self, rng, dtype):
        values = np.asarray(self.draw(rng, self.shape))
        dtype = self.dtype or dtype
        if dtype in INTEGERS and values.dtype.kind == "f":
            values = np.round(3 * np.nan_to_num(values).clip(-40, 40))
            values = {"bool": values % 2, "uint8": abs(values)}.get(dtype, values)
        with np.errstate(over="ignore"):
            return np.array(values).astype(numpy_dtype(dtype))


def normal(*shape, scale=1.0, dtype=None):
    return Input(shape, lambda rng, shape: scale * rng.standard_normal(shape), dtype)


def uniform(low, high, *shape, dtype=None):
    return Input(shape, lambda rng, shape: rng.uniform(low, high, shape), dtype)


def positive(*shape, dtype=None):
    return uniform(0.5, 2.5, *shape, dtype=dtype)


def indices(count, *shape, dtype="int64"):
    """Integers from 0 to `count` - 1, with repeats."""
    return Input(shape, lambda rng, shape: rng.integers(0, count, shape), dtype)


def mask(*shape):
    return Input(shape, lambda rng, shape: rng.random(shape) < 0.6, "bool")


def given(values, dtype=None):
    """Exactly these values. Floats follow the dtype under test; integers and bools keep their type."""
    values = np.asarray(values)
    if dtype is None and values.dtype.kind != "f":
        dtype = values.dtype.name
    return Input(values.shape, lambda rng, shape: values, dtype, resizable=False)


def constant(input):
    """The same input, or a normal one of this shape, but without a gradient."""
    return replace(normal(*input) if isinstance(input, tuple) else input, differentiable=False)
