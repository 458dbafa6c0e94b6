"""Random numbers: their distributions, seeds and generators."""

import math

import numpy as np
import pytest
from scipy import stats

import lightgrad
from lightgrad import Generator, manual_seed
from lightgrad.errors import ArgumentError, AutogradError, DTypeError, ShapeError

COUNT = 20_000
UNLIKELY = 1e-4  # a p-value; the seeds are fixed, so a pass is not luck
WEIGHTS = lightgrad.tensor([1.0, 0.0, 3.0, 4.0])
DRAWS = {
    "rand": lambda **options: lightgrad.rand(20, **options),
    "randn": lambda **options: lightgrad.randn(20, **options),
    "randint": lambda **options: lightgrad.randint(100, (20,), **options),
    "randperm": lambda **options: lightgrad.randperm(20, **options),
    "multinomial": lambda **options: lightgrad.multinomial(WEIGHTS, 50, True, **options),
    "uniform_": lambda **options: lightgrad.empty(20).uniform_(**options),
    "normal_": lambda **options: lightgrad.empty(20).normal_(**options),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
class TestSeeds:
    def test_the_seed_decides(self, draw):
        def twice(seed):
            manual_seed(seed)
            return draw().tolist(), draw().tolist()

        assert twice(1) == twice(1)
        assert twice(1)[0] not in (twice(1)[1], twice(2)[0])

    def test_a_generator_is_apart_from_the_default_stream(self, draw):
        manual_seed(1)
        own = draw(generator=Generator().manual_seed(1))
        assert own.tolist() == draw().tolist()

    def test_a_state_resumes_the_stream(self, draw):
        generator = Generator().manual_seed(3)
        draw(generator=generator)
        resumed = Generator().set_state(generator.get_state())
        assert draw(generator=resumed).tolist() == draw(generator=generator).tolist()
        assert resumed.initial_seed() == 3


@pytest.mark.parametrize("dtype", [lightgrad.float32, lightgrad.float64])
@pytest.mark.parametrize(
    ("fill", "distribution"),
    [
        (lightgrad.rand_like, stats.uniform()),
        (lightgrad.randn_like, stats.norm()),
        (lambda x: x.uniform_(-2, 3), stats.uniform(-2, 5)),
        (lambda x: x.normal_(5, 0.5), stats.norm(5, 0.5)),
    ],
)
def test_continuous_distributions(fill, distribution, dtype):
    drawn = fill(lightgrad.empty(2, COUNT // 2, dtype=dtype).T)
    assert (drawn.shape, drawn.dtype) == ((COUNT // 2, 2), dtype)
    assert stats.kstest(drawn.numpy().ravel(), distribution.cdf).pvalue > UNLIKELY


def test_bfloat16_draws_stay_below_one():
    drawn = lightgrad.rand(COUNT, dtype=lightgrad.bfloat16)
    assert drawn.dtype is lightgrad.bfloat16
    assert 0 <= drawn.min().item() < 0.01 < 0.99 < drawn.max().item() < 1


def assert_frequencies(drawn, probabilities):
    counts = np.bincount(drawn, minlength=len(probabilities))
    possible = np.array(probabilities) > 0
    assert not counts[~possible].any()
    assert stats.chisquare(counts[possible], np.array(probabilities)[possible] * len(drawn)).pvalue > UNLIKELY


def test_randint_covers_its_range_evenly():
    assert_frequencies(lightgrad.randint(-2, 3, (COUNT,)).numpy() + 2, [0.2] * 5)
    assert lightgrad.randint(2**62, 2**62 + 1, ()).item() == 2**62
    assert lightgrad.randint(256, (2, 3), dtype=lightgrad.uint8).dtype is lightgrad.uint8


def test_randperm_is_a_uniform_permutation():
    assert sorted(lightgrad.randperm(100).tolist()) == list(range(100))
    assert lightgrad.randperm(0).shape == (0,)
    assert_frequencies([lightgrad.randperm(4)[0].item() for _ in range(1000)], [0.25] * 4)


def test_multinomial_follows_the_weights_of_each_row():
    first, second = lightgrad.stack([WEIGHTS, WEIGHTS.flip(0)]).multinomial(COUNT, replacement=True).numpy()
    assert_frequencies(first, [1 / 8, 0, 3 / 8, 4 / 8])
    assert_frequencies(second, [4 / 8, 3 / 8, 0, 1 / 8])


def test_multinomial_without_replacement_takes_weights_of_zero_last():
    assert WEIGHTS[lightgrad.multinomial(WEIGHTS, 4)].bool().tolist() == [True, True, True, False]


def test_multinomial_without_replacement_draws_in_order_of_chance():
    drawn = lightgrad.multinomial(WEIGHTS.expand(1000, 4), 3).numpy()
    assert (np.sort(drawn) == [0, 2, 3]).all()
    assert_frequencies(drawn[:, 0], [1 / 8, 0, 3 / 8, 4 / 8])


def test_a_draw_can_be_a_leaf_and_can_fill_one_without_gradients():
    x = lightgrad.randn(3, requires_grad=True)
    assert x.is_leaf and x.requires_grad
    with pytest.raises(AutogradError, match="leaf"):
        x.uniform_()
    with lightgrad.no_grad():
        assert x.uniform_(5, 6) is x
    assert x.min().item() >= 5


def test_filling_part_of_a_result_cuts_its_gradient_there():
    x = lightgrad.ones(3, requires_grad=True)
    y = x * 2
    y[1:].normal_()
    y.sum().backward()
    assert x.grad.tolist() == [2, 0, 0]


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: lightgrad.rand(2, dtype=lightgrad.int64), DTypeError, "rand"),
        (lambda: lightgrad.randn(2, generator=5), TypeError, "generator"),
        (lambda: lightgrad.randint(3, 3, (1,)), ArgumentError, "randint"),
        (lambda: lightgrad.randint(3, 5), TypeError, "randint"),
        (lambda: lightgrad.randint(256, 300, (9,), dtype=lightgrad.uint8), DTypeError, "randint"),
        (lambda: lightgrad.randperm(-1), ArgumentError, "randperm"),
        (lambda: lightgrad.empty(2).uniform_(1, 0), ArgumentError, "uniform_"),
        (lambda: lightgrad.empty(2).normal_(0, -1), ArgumentError, "normal_"),
        (lambda: lightgrad.multinomial(WEIGHTS, 5), ArgumentError, "multinomial"),
        (lambda: lightgrad.multinomial(-WEIGHTS, 1), ArgumentError, "multinomial"),
        (lambda: lightgrad.multinomial(WEIGHTS / 0, 1), ArgumentError, "multinomial"),
        (lambda: lightgrad.multinomial(WEIGHTS[None, None], 1), ShapeError, "multinomial"),
        (lambda: Generator().set_state(WEIGHTS), ArgumentError, "set_state"),
    ],
)
def test_bad_arguments(call, error, says):
    with pytest.raises(error, match=says):
        call()


def test_bernoulli():
    chances = lightgrad.tensor([0.0, 0.2, 0.9, 1.0]).expand(10_000, 4)
    for draws in (lightgrad.bernoulli(chances), lightgrad.empty(10_000, 4).bernoulli_(chances)):
        assert set(draws.flatten().tolist()) == {0, 1}
        assert draws.mean(0).tolist() == [0, pytest.approx(0.2, abs=0.02), pytest.approx(0.9, abs=0.02), 1]
    assert lightgrad.empty(10_000, dtype=lightgrad.bool).bernoulli_(0.3).sum().item() == pytest.approx(
        3000, abs=200
    )
    assert lightgrad.bernoulli(lightgrad.tensor(1.0)).tolist() == 1
    for bad in (-0.1, 1.5, math.nan):
        with pytest.raises(ArgumentError, match="bernoulli"):
            lightgrad.bernoulli(lightgrad.tensor([bad]))


def test_normal():
    means, spreads = lightgrad.tensor([-5.0, 5.0]), lightgrad.full((10_000, 2), 3.0)
    for draws, mean in (
        (lightgrad.normal(2, 3, (10_000, 2)), [2, 2]),
        (lightgrad.normal(means, spreads), [-5, 5]),
    ):
        assert draws.mean(0).tolist() == pytest.approx(mean, abs=0.15)
        assert draws.std(0).tolist() == pytest.approx([3, 3], abs=0.1)
    with pytest.raises(ArgumentError, match="std"):
        lightgrad.normal(means, -1.0)


@pytest.mark.parametrize(("count", "replacement"), [(1, False), (2, False), (2, True)])
def test_multinomial_follows_the_weights(count, replacement):
    weights = lightgrad.tensor([0.0, 1.0, 3.0, 0.0, 4.0, 0.0]).expand(4000, 6)
    draws = lightgrad.multinomial(weights, count, replacement).numpy()
    assert set(draws.flat) == {1, 2, 4}
    assert np.bincount(draws[:, 0])[[1, 2, 4]] / 4000 == pytest.approx([1 / 8, 3 / 8, 4 / 8], abs=0.03)
    if count == 2:
        assert (draws[:, 0] == draws[:, 1]).mean() == (pytest.approx(26 / 64, abs=0.03) if replacement else 0)
