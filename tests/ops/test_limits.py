"""Constants, and the limits of each dtype."""

import math

import pytest

import lightgrad
from lightgrad.errors import DTypeError


def test_constants():
    assert (lightgrad.pi, lightgrad.e, lightgrad.inf) == (math.pi, math.e, math.inf)
    assert math.isnan(lightgrad.nan)


def test_limits(torch):
    for name in ("bfloat16", "float32", "float64"):
        ours, theirs = lightgrad.finfo(getattr(lightgrad, name)), torch.finfo(getattr(torch, name))
        for field in ("bits", "eps", "max", "min", "tiny", "smallest_normal", "resolution", "dtype"):
            assert getattr(ours, field) == getattr(theirs, field), (name, field)
    for name in ("uint8", "int32", "int64"):
        ours, theirs = lightgrad.iinfo(getattr(lightgrad, name)), torch.iinfo(getattr(torch, name))
        assert (ours.bits, ours.min, ours.max) == (theirs.bits, theirs.min, theirs.max)
    assert lightgrad.finfo().bits == 32
    with pytest.raises(DTypeError, match="iinfo"):
        lightgrad.finfo(lightgrad.int64)


def test_can_cast(torch):
    names = ("bool", "uint8", "int64", "bfloat16", "float64", "complex64")
    ours, theirs = (
        [m.can_cast(getattr(m, a), getattr(m, b)) for a in names for b in names] for m in (lightgrad, torch)
    )
    assert ours == theirs


def test_pythons_types_stand_for_the_widest_dtypes():
    assert lightgrad.finfo(float).eps == 2.0**-52 and lightgrad.iinfo(int).max == 2**63 - 1
