import pytest

from lightgrad.cuda import _conv
from lightgrad.nn import functional as F

from .comparing import FLOATS, assert_agrees, normal


@pytest.mark.parametrize("dtype", FLOATS)
def test_pixels_in_several_runs(dtype, monkeypatch):
    monkeypatch.setattr(_conv, "MOST_COLUMN_ELEMENTS", 500)
    operands = (normal(*shape, dtype=dtype) for shape in [(3, 4, 7, 6), (6, 2, 3, 2), (6,)])
    assert_agrees(lambda *tensors: F.conv2d(*tensors, stride=(2, 1), padding=1, groups=2), *operands)
