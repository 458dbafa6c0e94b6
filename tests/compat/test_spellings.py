"""Older and lower-level spellings give what PyTorch's give."""

import pkgutil

import numpy as np
import pytest

import lightgrad
from lightgrad.compat._helpers import assert_allclose

pytestmark = pytest.mark.filterwarnings("ignore")


def at(m, path):
    return pkgutil.resolve_name(f"{m.__name__}.{path}")


CALLS = {
    "prelu": lambda m, x: x.prelu(x[0, :, 0, 0]),
    "hardshrink": lambda m, x: x.hardshrink(0.3),
    "resize": lambda m, x: x.resize(4, 16).resize_as(x.flatten()),
    "grid_sampler": lambda m, x: m.grid_sampler(x, x.permute(0, 2, 3, 1), 2, 1, True),
    "affine_grid": lambda m, x: m.affine_grid_generator(x[0, :, :2, :3], [2, 1, 3, 3], False),
    "constant_pad_nd": lambda m, x: m.constant_pad_nd(x, (1, -1), 2),
    "norm_except_dim": lambda m, x: m.norm_except_dim(x, 3, 1) + m.norm_except_dim(x, 2, -1),
    "weight_norm": lambda m, x: m._weight_norm(x, x[:, :1, :1, :1].contiguous()),
    "softmax_backward": lambda m, x: m._softmax_backward_data(x, x.softmax(1), 1, x.dtype),
    "conv_input": lambda m, x: at(m, "nn.grad").conv2d_input((2, 2, 9, 9), x[..., :3, :3], x, stride=2),
    "conv_weight": lambda m, x: at(m, "nn.grad").conv2d_weight(x, (2, 1, 3, 3), x, 1, 1, groups=2),
    "adaptive_max_pool1d": lambda m, x: m.adaptive_max_pool1d(x[0], 2)[0],
}
ANSWERS = {
    "bytes": lambda m: m.ByteTensor(m.ByteStorage.from_buffer(b"ab")).tolist(),
    "shape": lambda m: m._shape_as_tensor(m.ones(2, 3)).tolist(),
    "return_types": lambda m: isinstance(m.ones(2).max(0), m.return_types.max),
    "indent": lambda m: at(m, "nn.modules.module")._addindent("a\nb\nc", 2),
    "repeat": lambda m: at(m, "nn.modules.utils")._reverse_repeat_tuple((1, 2), 2),
    "default": lambda m: at(m, "nn.modules.utils")._list_with_default((None, 2), [5, 6, 7]),
    "reduction": lambda m: [
        at(m, "nn._reduction").legacy_get_string(a, b) for a in (None, False) for b in (None, False)
    ],
    "anomaly": lambda m: m.is_anomaly_enabled(),
}


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(torch, name):
    def run(m):
        x = m.tensor(np.random.default_rng(0).normal(size=(2, 2, 4, 4)), requires_grad=True)
        result = CALLS[name](m, x)
        result.sin().sum().backward()
        return result.tolist(), x.grad.tolist()

    for ours, theirs in zip(run(lightgrad), run(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", ANSWERS)
def test_answers(torch, name):
    assert ANSWERS[name](lightgrad) == ANSWERS[name](torch)


def test_assert_allclose_has_the_older_tolerances(torch):
    for m, check in ((lightgrad, assert_allclose), (torch, torch.testing.assert_allclose)):
        check(m.ones(1), [1.00005])
        with pytest.raises(AssertionError):
            check(m.ones(1), [1.0002])
