"""Validation, subclassing, and what is checked against a definition because PyTorch departs from it."""

import math

import pytest

import lightgrad
from lightgrad import distributions as D
from lightgrad import eye, ones, tensor, zeros
from lightgrad.distributions import constraints
from lightgrad.errors import ArgumentError


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: D.Normal(0, 0), "Normal: scale must satisfy GreaterThan"),
        (lambda: D.Normal(math.nan, 1), "loc must satisfy Real"),
        (lambda: D.Normal([0], 1), "tensors and numbers"),
        (lambda: D.Normal(zeros(2), ones(3)), "do not broadcast"),
        (lambda: D.Normal(zeros(2), 1).log_prob(zeros(3)), "do not broadcast"),
        (lambda: D.Normal(0, 1).log_prob(0.5), "must be a Tensor"),
        (lambda: D.Uniform(1, 1), "low must satisfy LessThan"),
        (lambda: D.Beta(0, 1), "concentration1"),
        (lambda: D.Geometric(0), "probs"),
        (lambda: D.Bernoulli(), "either probs or logits"),
        (lambda: D.Bernoulli(0.5).log_prob(tensor(0.5)), "Boolean"),
        (lambda: D.Categorical(tensor([-1.0, 2])), "Simplex"),
        (lambda: D.Categorical(tensor(1.0)), "axis of classes"),
        (lambda: D.Categorical(ones(3)).log_prob(tensor(3)), "IntegerInterval"),
        (lambda: D.Categorical(zeros(3), validate_args=False).sample(), "weights"),
        (lambda: D.RelaxedOneHotCategorical(tensor(1.0), -eye(2) + 0.4), "Simplex"),
        (lambda: D.Dirichlet(ones(3)).log_prob(ones(2) / 2), r"must end in \(3,\)"),
        (lambda: D.MultivariateNormal(zeros(2), ones(2, 2)), "PositiveDefinite"),
        (lambda: D.MultivariateNormal(zeros(2)), "give one of"),
        (lambda: D.Wishart(0.5, eye(2)), "df"),
        (lambda: D.Independent(D.Normal(0, 1), 1), "cannot take 1 axes"),
        (lambda: D.MixtureSameFamily(D.Categorical(ones(2)), D.Normal(zeros(3), 1)), "do not fit"),
        (lambda: D.TransformedDistribution(D.Normal(0, 1), lightgrad.exp), "expected a Transform"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()


def test_validation_can_be_turned_off(monkeypatch):
    assert D.Normal(0, -1, validate_args=False).expand((2,)).log_prob(zeros(2)).isnan().all()
    monkeypatch.setattr(D.Distribution, "_validate_args", True)
    D.Distribution.set_default_validate_args(False)
    assert D.HalfNormal(1).log_prob(tensor(-1.0)) == -math.inf
    with pytest.raises(ArgumentError):
        D.Normal(0, -1, validate_args=True)


def test_a_derived_parameter_is_recorded_even_if_first_used_in_a_draw():
    logits = tensor([0.0, 1.0, -math.inf], requires_grad=True)
    policy = D.Categorical(logits=logits)
    with lightgrad.no_grad():
        assert policy.sample((50,)).max() == 1
    policy.entropy().backward()
    slope = math.e / (1 + math.e) ** 2
    assert logits.grad.tolist() == pytest.approx([slope, -slope, 0])


class Shifted(D.Normal):
    def __init__(self, shift):
        self.shift = shift
        super().__init__(shift + 1, 1)


def test_a_subclass_with_its_own_constructor_must_say_how_it_expands():
    with pytest.raises(NotImplementedError, match="must define expand"):
        Shifted(zeros(2)).expand((3, 2))
    new = Shifted.__new__(Shifted)
    new.shift = zeros(3, 2)
    assert Shifted(zeros(2)).expand((3, 2), new).shift.shape == new.sample().shape == (3, 2)


class Waiting(D.ExponentialFamily):
    arg_constraints, _mean_carrier_measure = {"rate": constraints.positive}, 0
    _natural_params = property(lambda self: (-self.rate,))

    def __init__(self, rate):
        self.rate = rate
        super().__init__(rate.shape)

    def _log_normalizer(self, x):
        return -(-x).log()


def test_an_exponential_family_gets_its_entropy_and_divergence():
    rate = tensor([0.5, 3.0], requires_grad=True)
    entropy = Waiting(rate).entropy()
    assert entropy.allclose(1 - rate.log())
    assert lightgrad.autograd.grad(entropy.sum(), rate)[0].allclose(-1 / rate)
    assert D.kl_divergence(Waiting(rate), Waiting(ones(2))).allclose(rate.log() + 1 / rate - 1)
    with pytest.raises(NotImplementedError, match="defines no expand"):
        Waiting(rate).expand((3, 2))


def test_the_nearest_rule_is_used_and_a_new_one_counts_at_once():
    class Own(D.Normal):
        pass

    assert D.kl_divergence(Own(0, 1), Own(1, 1)) == 0.5
    D.register_kl(Own, D.Normal)(lambda p, q: "own")
    assert D.kl_divergence(Own(0, 1), Own(1, 1)) == "own"
    with pytest.raises(NotImplementedError, match="Own and Poisson"):
        D.kl_divergence(Own(0, 1), D.Poisson(1))


def test_a_cached_transform_inverts_a_saturated_draw():
    squashed = D.TransformedDistribution(D.Normal(30, 1), D.TanhTransform(cache_size=1))
    draw = squashed.rsample()
    assert draw == 1 and squashed.log_prob(draw).isfinite()


@pytest.mark.parametrize("diag", [-2, -1, 0, 1])
def test_a_triangle_comes_back_from_its_vector(diag):
    matrix = lightgrad.rand(2, 4, 4).tril(diag)
    assert D.utils.vec_to_tril_matrix(D.utils.tril_matrix_to_vec(matrix, diag), diag).equal(matrix)


def test_wishart_divergence_is_the_mean_log_ratio():
    p, q = D.Wishart(tensor([4.0, 6.0]), eye(2)), D.Wishart(5, eye(2) + 0.5)
    draws = p.sample((5000,))
    assert D.kl_divergence(p, q).allclose((p.log_prob(draws) - q.log_prob(draws)).mean(0), atol=0.05)


def test_kumaraswamy_mode_is_where_the_density_peaks():
    made, grid = D.Kumaraswamy(2.5, 4), lightgrad.linspace(0.01, 0.99, 99)
    assert (made.mode - grid[made.log_prob(grid).argmax()]).abs() < 0.01


def test_multinomial_entropy_is_the_mean_surprise():
    made = D.Multinomial(3, tensor([0.25, 0.75]))
    log_probs = made.log_prob(tensor([[0.0, 3], [1, 2], [2, 1], [3, 0]]))
    assert made.entropy().allclose(-(log_probs.exp() * log_probs).sum())


def test_each_member_of_a_mixture_chooses_its_own_component():
    parts = D.Normal(tensor([0.0, 10]).expand(50, 2), 0.1)
    assert 10 < (D.MixtureSameFamily(D.Categorical(ones(2)), parts).sample() > 5).sum() < 40
