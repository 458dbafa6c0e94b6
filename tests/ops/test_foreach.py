import numpy as np
import pytest

import lightgrad
from lightgrad.errors import ShapeError


@pytest.mark.parametrize(
    "call",
    [
        lambda m, a, b: m._foreach_add(a, b, alpha=2),
        lambda m, a, b: m._foreach_mul_(a, [2, 3]),
        lambda m, a, b: m._foreach_div_(a, m.tensor(4.0)),
        lambda m, a, b: m._foreach_addcdiv_(a, b, a, m.tensor([2.0, 3.0])),
        lambda m, a, b: m._foreach_addcmul(a, b, b, value=-1),
        lambda m, a, b: m._foreach_lerp_(a, b, 0.25),
        lambda m, a, b: m._foreach_maximum_(a, 2.5),
        lambda m, a, b: m._foreach_norm(a, 1),
        lambda m, a, b: m._foreach_pow(0.5, a),
        lambda m, a, b: m._foreach_copy_(a, b),
        lambda m, a, b: m._foreach_sqrt(a),
        lambda m, a, b: m._foreach_zero_(a),
    ],
)
def test_against_pytorch(call, torch):
    def outcome(m):
        a, b = ([m.tensor([1.0, 3.0]) * k, m.tensor([[2.0], [5.0]]) + k] for k in (1, 2))
        return np.concatenate([x.flatten().numpy() for x in (*call(m, a, b), *a, *b)])

    np.testing.assert_allclose(outcome(lightgrad), outcome(torch), rtol=1e-6)


def test_lists_of_different_lengths_change_nothing():
    x = lightgrad.ones(1)
    with pytest.raises(ShapeError, match="_foreach_add_"):
        lightgrad._foreach_add_([x, x], [x])
    assert x.item() == 1 and not hasattr(lightgrad, "_foreach_view")
