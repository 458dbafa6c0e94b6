"""The accuracy of the special functions."""

import math
import sys

import numpy as np
import pytest
import scipy.special

import lightgrad


@pytest.fixture(autouse=True)
def without_scipy(monkeypatch):
    """The op table tests what runs with it."""
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    monkeypatch.setattr("lightgrad.ops.special._has_scipy", lambda: False)


def test_lgamma_to_nearly_the_last_digit():
    points = np.concatenate([np.linspace(-20.1, 20.1, 404), np.logspace(-300, 300, 61), [1, 2]])
    expected = [math.lgamma(point) for point in points]
    np.testing.assert_allclose(lightgrad.tensor(points).lgamma().numpy(), expected, rtol=1e-14, atol=2e-14)
    assert lightgrad.tensor([1.0, 2.0]).lgamma().tolist() == [0, 0]


BOTH_SIGNS = np.concatenate([np.linspace(-26.03, 26, 200), np.logspace(-20, 20, 41), [0, -1, np.inf, np.nan]])
SHARES = np.concatenate(
    [np.logspace(-300, -1, 100), np.linspace(0.002, 0.998, 200), 1 - np.logspace(-16, -2, 30)]
)
WITHOUT_SCIPY = {
    "digamma": BOTH_SIGNS,
    "erfc": BOTH_SIGNS,
    "erfcx": BOTH_SIGNS,
    "log_ndtr": BOTH_SIGNS,
    "ndtr": BOTH_SIGNS,
    "erfinv": np.concatenate([SHARES, -SHARES]),
    "ndtri": SHARES,
}


@pytest.mark.parametrize("name", WITHOUT_SCIPY)
def test_everyday_functions_are_accurate_without_scipy(name):
    expected = getattr(scipy.special, name)(WITHOUT_SCIPY[name])
    found = getattr(lightgrad.special, name)(lightgrad.tensor(WITHOUT_SCIPY[name]))
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-12)


def test_zeta_over_many_orders():
    s, q = np.logspace(0.01, 2, 20)[:, None], np.logspace(-2, 2, 20)
    found = lightgrad.special.zeta(lightgrad.tensor(s), lightgrad.tensor(q))
    np.testing.assert_allclose(found.numpy(), scipy.special.zeta(s, q), rtol=1e-13)


def test_the_others_name_the_extra():
    with pytest.raises(ModuleNotFoundError, match=r"lightgrad\[science\]"):
        lightgrad.ones(1).i0()
