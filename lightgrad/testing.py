"""Comparing results in tests."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from lightgrad._core.interop import from_numpy
from lightgrad.errors import ArgumentError
from lightgrad.tensor import Tensor

__all__ = ["assert_close"]

# (rtol, atol). Other dtypes must be equal.
_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    **dict.fromkeys(("float32", "complex64"), (1.3e-6, 1e-5)),
    **dict.fromkeys(("float64", "complex128"), (1e-7, 1e-7)),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raises AssertionError unless |actual - expected| <= atol + rtol * |expected| everywhere.

    Takes tensors, arrays, numbers, and sequences and mappings of them. The tolerances follow the dtype.
    """
    if (rtol is None) != (atol is None):
        raise ArgumentError("assert_close: give both rtol and atol, or neither")
    checks = {"shape": True, "device": check_device, "dtype": check_dtype, "stride": check_stride}
    try:
        for place, a, b in _pairs(actual, expected, ""):
            if a is None and b is None:
                continue
            x, y = _as_tensors(a, b, allow_subclasses, place)
            for name in filter(checks.get, checks):
                ours, theirs = (v.stride() if name == "stride" else getattr(v, name) for v in (x, y))
                if ours != theirs:
                    raise AssertionError(f"The {name} differs{place}: {ours} != {theirs}")
            defaults = [_TOLERANCES.get(str(v.dtype).partition(".")[2], (0, 0)) for v in (x, y)]
            relative, absolute = map(max, *defaults) if rtol is None or atol is None else (rtol, atol)
            _compare(x, y, relative, absolute, equal_nan, place)
    except AssertionError as error:
        raise AssertionError(msg(str(error)) if callable(msg) else msg or str(error)) from None


def _pairs(actual: Any, expected: Any, place: str) -> Iterator[tuple[str, Any, Any]]:
    keys: Any
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if odd := (keys := actual.keys()) ^ expected.keys():
            raise AssertionError(f"Only one of the mappings{place} has the keys {odd}")
    elif all(isinstance(x, Sequence) and not isinstance(x, str) for x in (actual, expected)):
        if len(keys := range(len(actual))) != len(expected):
            raise AssertionError(f"The length differs{place}: {len(actual)} != {len(expected)}")
    else:
        yield place, actual, expected
        return
    for key in keys:
        yield from _pairs(actual[key], expected[key], f"{place or ' at '}[{key!r}]")


def _as_tensors(a: Any, b: Any, allow_subclasses: bool, place: str) -> list[Tensor]:
    numbers = isinstance(a, Number | np.bool_) and isinstance(b, Number | np.bool_)
    related = isinstance(a, type(b)) or isinstance(b, type(a)) if allow_subclasses else type(a) is type(b)
    if not numbers and not (related and isinstance(a, Tensor | np.ndarray)):
        raise TypeError(f"assert_close: cannot compare {type(a).__name__} with {type(b).__name__}{place}")
    return [x.detach() if isinstance(x, Tensor) else from_numpy(np.array(x)) for x in (a, b)]


def _compare(x: Tensor, y: Tensor, rtol: float, atol: float, equal_nan: bool, place: str) -> None:
    if x.device.type == "meta" or y.device.type == "meta":
        return
    a, b = ((v.double() if v.is_floating_point() else v).numpy(force=True) for v in (x, y))
    # Large integers do not survive a conversion to floats.
    exact = not (rtol or atol or a.dtype.kind in "fc")
    close = a == b if exact else np.isclose(a, b, rtol, atol, equal_nan)
    if not close.all():
        with np.errstate(all="ignore"):
            gaps = np.where(close, -1, np.abs(a * 1.0 - b))
        worst = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
        raise AssertionError(
            f"{close.size - close.sum()} of {close.size} values{place} are not close ({rtol=}, {atol=}). "
            f"The furthest is at {worst}: {a[worst]} where {b[worst]} is expected"
        )
