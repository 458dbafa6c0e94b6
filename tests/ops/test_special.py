"""The accuracy of the special functions."""

import math

import numpy as np

import lightgrad


def test_lgamma_to_nearly_the_last_digit():
    points = np.concatenate([np.linspace(-20.1, 20.1, 404), np.logspace(-300, 300, 61), [1, 2]])
    expected = [math.lgamma(point) for point in points]
    np.testing.assert_allclose(lightgrad.tensor(points).lgamma().numpy(), expected, rtol=1e-14, atol=2e-14)
    assert lightgrad.tensor([1.0, 2.0]).lgamma().tolist() == [0, 0]
