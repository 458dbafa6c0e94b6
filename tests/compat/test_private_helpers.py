"""Parts of PyTorch that it does not document, but that scientific libraries import."""

from importlib import import_module

import pytest

import lightgrad
from lightgrad.errors import UnsupportedError


@pytest.mark.parametrize("c2", [0.9, 0.01])
def test_the_line_search_takes_pytorchs_steps(torch, c2):
    def search(library):
        def objective(x, t, d):
            return float((x + t * d).pow(4).sum()), 4 * (x + t * d).pow(3)

        x = library.tensor([1.0, -2.0], dtype=library.float64)
        loss, grad = objective(x, 0, x)
        private = import_module(f"{library.__name__}.optim.lbfgs")
        loss, _, t, count = private._strong_wolfe(objective, x, 1.0, -grad, loss, grad, -grad @ grad, c2=c2)
        least = private._cubic_interpolate(0, 1, x[1], 1, 3, x[0] * 9)
        return loss, float(t), count, float(least)

    assert search(lightgrad) == pytest.approx(search(torch))


def test_flattening_is_undone():
    parts = [lightgrad.arange(6.0).view(2, 3).T, lightgrad.tensor(7.0)]
    flat = lightgrad._utils._flatten_dense_tensors(parts)
    assert flat.tolist() == [0, 3, 1, 4, 2, 5, 7]
    assert all(map(lightgrad.equal, lightgrad._utils._unflatten_dense_tensors(flat, parts), parts))


def test_the_dispatchers_ops_are_keys_that_refuse_to_run():
    aten = import_module("lightgrad.ops.aten")
    assert len({aten.sort.default, aten.sort.stable, aten.sort.default}) == 2
    with pytest.raises(UnsupportedError, match="dispatcher"):
        aten.clone.default(lightgrad.ones(1))


def test_a_mirror_lists_its_classes():
    assert vars(import_module("lightgrad.nn.modules.activation"))["Tanh"] is lightgrad.nn.Tanh
