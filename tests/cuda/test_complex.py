"""Complex tensors on a GPU give what they give on the CPU."""

import pytest

import lightgrad
from tests.ops.test_complex import CASES, assert_same, outcome


@pytest.mark.parametrize("code", CASES)
def test_values_and_gradients(code):
    found, expected = (outcome(lightgrad, code, orders=1, device=device) for device in ("cuda", "cpu"))
    assert_same(found, expected, 1e-6, code)
