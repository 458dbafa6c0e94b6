"""What the op table cannot say about running sums and products."""

import pytest

import lightgrad


def test_a_long_running_sum_does_not_drift():
    assert lightgrad.full((200_000,), 0.1).cumsum(0)[-1].item() == pytest.approx(20_000, rel=1e-7)


def test_a_product_that_underflows_still_has_its_gradient():
    for last_product in (lambda x: x.prod(), lambda x: x.cumprod(0)[-1]):
        x = lightgrad.tensor([2.0**-100, 2.0**-90], requires_grad=True)
        last_product(x).backward()
        assert x.grad.tolist() == [2.0**-90, 2.0**-100]
