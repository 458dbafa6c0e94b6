"""A small batch of each family, for either library."""

import numpy as np


def leaves(library, dtype="float64", device="cpu"):
    """Parameters of each kind, of shapes that broadcast to a batch of (2, 3)."""
    rng = np.random.default_rng(0)
    root = np.tril(rng.normal(size=(3, 4, 4)), -1) + 1.5 * np.eye(4)
    arrays = {
        "real": rng.normal(size=(2, 3)),
        "a": np.array([[0.4, 1.5, 2.5], [3.5, 6.0, 30.0]]),
        "b": np.array([0.7, 2.5, 5.0]),
        "p": rng.uniform(0.1, 0.9, (2, 3)),
        "vector": rng.normal(size=(2, 3, 4)),
        "weights": rng.uniform(0.5, 3, (2, 3, 4)),
        "root": root,
    }
    options = {"dtype": getattr(library, dtype), "device": device, "requires_grad": True}
    return type("Leaves", (), {name: library.tensor(x, **options) for name, x in arrays.items()})


def squared(root):
    return root @ root.mT


FAMILIES = {
    "Bernoulli": lambda D, x: D.Bernoulli(x.p),
    "Bernoulli-logits": lambda D, x: D.Bernoulli(logits=x.real),
    "Beta": lambda D, x: D.Beta(x.a, x.b),
    "Binomial": lambda D, x: D.Binomial(7, x.p),
    "Categorical": lambda D, x: D.Categorical(x.weights),
    "Categorical-logits": lambda D, x: D.Categorical(logits=x.vector),
    "Cauchy": lambda D, x: D.Cauchy(x.real, x.b),
    "Chi2": lambda D, x: D.Chi2(x.a),
    "ContinuousBernoulli": lambda D, x: D.ContinuousBernoulli(x.p),
    "Dirichlet": lambda D, x: D.Dirichlet(x.weights),
    "Exponential": lambda D, x: D.Exponential(x.a),
    "FisherSnedecor": lambda D, x: D.FisherSnedecor(x.b, x.a),
    "Gamma": lambda D, x: D.Gamma(x.a, x.b),
    "Geometric": lambda D, x: D.Geometric(logits=x.real),
    "Gumbel": lambda D, x: D.Gumbel(x.real, x.b),
    "HalfCauchy": lambda D, x: D.HalfCauchy(x.a),
    "HalfNormal": lambda D, x: D.HalfNormal(x.a),
    "Independent": lambda D, x: D.Independent(D.Normal(x.vector, x.weights), 1),
    "InverseGamma": lambda D, x: D.InverseGamma(x.a, x.b),
    "Kumaraswamy": lambda D, x: D.Kumaraswamy(x.a, x.b),
    "Laplace": lambda D, x: D.Laplace(x.real, x.b),
    "LKJCholesky": lambda D, x: D.LKJCholesky(4, x.a),
    "LogisticNormal": lambda D, x: D.LogisticNormal(x.vector, 0.5),
    "LogNormal": lambda D, x: D.LogNormal(x.real, x.p),
    "LowRank": lambda D, x: D.LowRankMultivariateNormal(x.vector, x.root[..., :2], x.weights[0]),
    "Mixture": lambda D, x: D.MixtureSameFamily(D.Categorical(x.weights), D.Normal(x.vector, 0.5)),
    "Mixture-vectors": lambda D, x: D.MixtureSameFamily(D.Categorical(x.p), D.Dirichlet(x.weights)),
    "Multinomial": lambda D, x: D.Multinomial(5, logits=x.vector),
    "MultivariateNormal": lambda D, x: D.MultivariateNormal(x.vector, squared(x.root)),
    "MultivariateNormal-precision": lambda D, x: D.MultivariateNormal(x.vector, None, squared(x.root)),
    "MultivariateNormal-factor": lambda D, x: D.MultivariateNormal(x.vector[0, 0], scale_tril=x.root.tril()),
    "NegativeBinomial": lambda D, x: D.NegativeBinomial(x.b, x.p),
    "Normal": lambda D, x: D.Normal(x.real, x.b),
    "OneHot": lambda D, x: D.OneHotCategorical(logits=x.vector),
    "OneHot-straight": lambda D, x: D.OneHotCategoricalStraightThrough(x.weights),
    "Pareto": lambda D, x: D.Pareto(x.b, x.a),
    "Poisson": lambda D, x: D.Poisson(x.a),
    "RelaxedBernoulli": lambda D, x: D.RelaxedBernoulli(x.b[0], x.p),
    "RelaxedOneHot": lambda D, x: D.RelaxedOneHotCategorical(x.b[0], logits=x.vector),
    "StudentT": lambda D, x: D.StudentT(x.a, x.real, x.b),
    "Transformed": lambda D, x: D.TransformedDistribution(
        D.Normal(x.real[0], 1), [D.TanhTransform(), D.AffineTransform(x.real, -x.b)], validate_args=False
    ),
    "Uniform": lambda D, x: D.Uniform(x.p - 0.5, x.b),
    "VonMises": lambda D, x: D.VonMises(x.real, x.b),
    "Weibull": lambda D, x: D.Weibull(x.a, x.b),
    "Wishart": lambda D, x: D.Wishart(x.a + 4.5, squared(x.root)),
}
