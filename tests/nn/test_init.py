import math

import numpy as np
import pytest
from scipy import stats

import lightgrad
from lightgrad import nn
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn import init


def filled(lib, name, *arguments, shape=(40, 25, 3), **options):
    parameter = lib.nn.Parameter(lib.empty(shape, dtype=lib.float64))
    generator = lib.Generator().manual_seed(0)
    assert getattr(lib.nn.init, name)(parameter, *arguments, generator=generator, **options) is parameter
    assert parameter.is_leaf
    return parameter.detach().numpy()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", {"a": -1, "b": 3}),
        ("normal_", {"mean": 1, "std": 2}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": math.sqrt(5)}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
        ("orthogonal_", {"gain": 2}),
    ],
)
def test_draws_are_distributed_as_pytorchs(torch, name, options):
    ours, theirs = (filled(lib, name, **options).ravel() for lib in (lightgrad, torch))
    assert stats.ks_2samp(ours, theirs).pvalue > 1e-3
    assert ours.std() == pytest.approx(theirs.std(), rel=0.06)


@pytest.mark.parametrize(
    ("mean", "std", "a", "b"), [(0, 0.02, -2, 2), (1, 2, 0, 4), (0, 1, 0.1, 0.2), (0, 1, 6, math.inf)]
)
def test_truncated_normal(mean, std, a, b):
    draws = filled(lightgrad, "trunc_normal_", mean, std, a, b).ravel()
    assert a <= draws.min() and draws.max() <= b
    assert (
        stats.kstest(draws, stats.truncnorm((a - mean) / std, (b - mean) / std, mean, std).cdf).pvalue > 1e-3
    )


@pytest.mark.parametrize("shape", [(3, 2, 4), (8, 3)])
def test_orthogonal(shape):
    matrix = filled(lightgrad, "orthogonal_", 2, shape=shape).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), [2, 2, 2])


def test_constants():
    x = nn.Parameter(lightgrad.empty(2, 3))
    assert nn.init.eye_(x).tolist() == [[1, 0, 0], [0, 1, 0]]
    assert nn.init.constant_(x, 2.5).tolist() == [[2.5] * 3] * 2
    assert nn.init.ones_(x).sum() == 6 and not nn.init.zeros_(x).any()


@pytest.mark.parametrize("name", ["linear", "conv2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"])
def test_gains(torch, name):
    assert nn.init.calculate_gain(name) == pytest.approx(torch.nn.init.calculate_gain(name))


def test_bad_arguments():
    with pytest.raises(ShapeError, match=r"xavier_normal_: .*\(3,\)"):
        nn.init.xavier_normal_(lightgrad.empty(3))
    with pytest.raises(ArgumentError, match="'fan'"):
        nn.init.kaiming_normal_(lightgrad.empty(3, 3), mode="fan")
    with pytest.raises(ArgumentError, match="'gelu'"):
        nn.init.calculate_gain("gelu")
    with pytest.raises(ArgumentError, match=r"\[1, 0\]"):
        nn.init.trunc_normal_(lightgrad.empty(3), a=1, b=0)


@pytest.mark.parametrize(("shape", "groups"), [((3, 2, 4), 1), ((4, 3, 3, 2), 2), ((2, 2, 1, 2, 3), 1)])
def test_dirac(torch, shape, groups):
    expected = torch.nn.init.dirac_(torch.ones(shape), groups)
    assert init.dirac_(lightgrad.ones(shape), groups).tolist() == expected.tolist()


def test_sparse_has_as_many_zeros_in_each_column():
    zeros = init.sparse_(lightgrad.empty(10, 50), 0.25) == 0
    assert zeros.sum(0).tolist() == [3] * 50 and zeros.any(1).all()


def test_a_function_works_while_the_others_are_replaced(monkeypatch):
    for name in ("uniform_", "normal_", "constant_"):
        monkeypatch.setattr(init, name, None)
    for fill in (
        init.ones_,
        init.trunc_normal_,
        init.orthogonal_,
        init.xavier_normal_,
        init.kaiming_uniform_,
    ):
        assert fill(lightgrad.zeros(2, 2)).all()
