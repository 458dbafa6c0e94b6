import numpy as np
import pytest

import lightgrad
from lightgrad.ops.host import host_call, host_results


def test_results_are_new_row_major_tensors_off_the_tape():
    x = lightgrad.arange(6.0).reshape(2, 3).requires_grad_()
    same, turned, total = host_results(lambda xp, a: (a, a.T, xp.sum(a)), x)
    same.zero_()
    assert (x.sum().item(), total.item(), turned.tolist()) == (15, 15, [[0, 3], [1, 4], [2, 5]])
    assert turned.is_contiguous() and not turned.requires_grad


@pytest.mark.parametrize("dtype", [lightgrad.bfloat16, lightgrad.float16])
def test_narrow_floats_are_rounded_once(dtype):
    total = host_call(lambda xp, a: xp.cumsum(a)[-1], lightgrad.ones(4096, dtype=dtype), dtype=dtype)
    assert (total.dtype, total.item()) == (dtype, 4096)


@pytest.mark.filterwarnings("error")
def test_numpy_does_not_warn():
    assert host_call(lambda xp, a: xp.log(a), lightgrad.zeros(())).item() == -np.inf
