"""Gradient clipping, whose kernels take many tensors at once."""

import numpy as np
import pytest

import lightgrad
from lightgrad.nn.utils import clip_grad_norm_
from tests.op_table.running import assert_close

from .comparing import host, normal


def with_gradients(arrays, skip=0):
    parameters = [lightgrad.tensor(x, device="cuda")[skip:].requires_grad_() for x in arrays]
    for parameter, x in zip(parameters, arrays, strict=True):
        parameter.grad = lightgrad.tensor(x, device="cuda")[skip:]
    return parameters


@pytest.mark.parametrize("skip", [0, 1])
@pytest.mark.parametrize("max_norm", [0.5, 1e6])
def test_any_number_of_tensors_of_any_types(max_norm, skip):
    sizes, kinds = [20_003, 0, 8192, 1, *range(130)], ["float32", "bfloat16", "float64", "float16"]
    arrays = [normal(size, dtype=kinds[position % 4]) for position, size in enumerate(sizes)]
    parameters = with_gradients(arrays, skip)
    expected = np.sqrt(sum(np.sum(x[skip:].astype(float) ** 2) for x in arrays))
    assert clip_grad_norm_(parameters, max_norm).item() == pytest.approx(expected, rel=1e-12)
    for parameter, x in zip(parameters, arrays, strict=True):
        scaled = x[skip:].astype(float) * min(max_norm / (expected + 1e-6), 1)
        assert_close(host(parameter.grad), scaled.astype(x.dtype), "a gradient")


def test_a_nan_spreads():
    parameters = with_gradients([np.float32([1, np.nan]), np.float32([2])])
    assert clip_grad_norm_(parameters, 1.0).isnan() and parameters[1].grad.isnan().all()


def test_it_takes_three_launches_and_no_wait(activity):
    parameters = with_gradients([normal(size) for size in range(1, 40)])
    activity.launches.clear()
    clip_grad_norm_(parameters, 1.0)
    assert activity.launches.total() == 3 and activity.synchronizations == 0
