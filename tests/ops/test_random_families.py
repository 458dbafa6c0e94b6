"""Draws other than uniform and normal ones follow SciPy's distributions."""

import numpy as np
import pytest

import lightgrad
from lightgrad.errors import LightgradError

stats = pytest.importorskip("scipy.stats")

DRAWS = {
    "exponential_": (lambda x, **g: x.exponential_(2, **g), stats.expon(scale=0.5)),
    "cauchy_": (lambda x, **g: x.cauchy_(1, 3, **g), stats.cauchy(1, 3)),
    "log_normal_": (lambda x, **g: x.log_normal_(1, 0.5, **g), stats.lognorm(0.5, scale=np.e)),
    "geometric_": (lambda x, **g: x.geometric_(0.3, **g), stats.geom(0.3)),
    "random_": (lambda x, **g: x.random_(-2, 5, **g), stats.randint(-2, 5)),
    "random_ with an end": (lambda x, **g: x.random_(5, **g), stats.randint(0, 5)),
    "random_ of all": (lambda x, **g: x.char().random_(**g).float(), stats.randint(0, 128)),
    "randint_like": (lambda x, **g: lightgrad.randint_like(x, 4, **g), stats.randint(0, 4)),
    "poisson": (lambda x, **g: lightgrad.poisson(x + 3.5, **g), stats.poisson(3.5)),
    "binomial": (lambda x, **g: lightgrad.binomial(x + 9, x + 0.3, **g), stats.binom(9, 0.3)),
}


@pytest.mark.parametrize("name", DRAWS)
def test_distribution_and_generator(name):
    draw, expected = DRAWS[name]
    first, again = (
        draw(lightgrad.zeros(20_000), generator=lightgrad.Generator().manual_seed(1)) for _ in "12"
    )
    assert first.dtype is lightgrad.float32 and first.equal(again)
    points = expected.ppf(np.linspace(0.01, 0.99, 25))
    # Five standard errors at the median.
    np.testing.assert_allclose((first.numpy()[:, None] <= points).mean(0), expected.cdf(points), atol=0.018)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("exponential_", [0]),
        ("cauchy_", [0, -1]),
        ("log_normal_", [0, 0]),
        ("geometric_", [1]),
        ("random_", [0]),
    ],
)
def test_a_bad_parameter_raises(name, arguments):
    with pytest.raises(LightgradError, match=name):
        getattr(lightgrad.zeros(2), name)(*arguments)


def test_a_negative_rate_raises():
    with pytest.raises(LightgradError, match="poisson"):
        lightgrad.poisson(-lightgrad.ones(2))
