"""Take and put at sizes and layouts that reach both the packs and the single elements."""

import numpy as np
import pytest

import lightgrad

ROWS, OTHERS = [3, -1, 0, 3, 3], [[1], [2]]
INDICES = [(ROWS,), (slice(None), ROWS), (ROWS, OTHERS), (ROWS, slice(None), OTHERS), (..., ROWS)]


@pytest.mark.parametrize("dtype", [lightgrad.float32, lightgrad.float16, lightgrad.int32])
@pytest.mark.parametrize("width", [7, 16])
def test_reading_writing_and_adding_agree_with_the_cpu(width, dtype):
    def results(device, index):
        rng = np.random.default_rng(0)
        x = lightgrad.tensor(rng.integers(9, size=(4, 5, width))).to(device, dtype)
        written = x.clone()
        written[index] = lightgrad.tensor(rng.integers(9, size=x[index].shape)).to(device, dtype)
        rows = lightgrad.tensor([1, 3, 1, 1, 0], device=device)
        return [y.tolist() for y in (x[index], written, x.index_add(1, rows, written))]

    for index in INDICES:
        assert results("cuda", index) == results("cpu", index), index
