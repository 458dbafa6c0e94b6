"""gpytorch: exact regression by Cholesky and by conjugate gradients with Lanczos, and variational models."""

import itertools

import gpytorch
import torch
from gpytorch import kernels, likelihoods, mlls, settings, variational

from tests.ecosystem.recording import draws, record

# The probe vectors of the iterative methods, and the first variational mean, must be the same in both runs.
seeds = itertools.count(10)


def randn(*shape, dtype=None, device=None):
    return draws(*torch.empty(*shape).shape, seed=next(seeds)).to(dtype)


torch.randn, torch.randn_like = randn, lambda x: randn(x.shape, dtype=x.dtype)


class Prior:
    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


class Exact(Prior, gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel):
        super().__init__(x, y, likelihoods.GaussianLikelihood())
        self.mean, self.kernel = gpytorch.means.ConstantMean(), kernels.ScaleKernel(kernel)


class Variational(Prior, gpytorch.models.ApproximateGP):
    def __init__(self, points, likelihood):
        distribution = variational.CholeskyVariationalDistribution(len(points))
        super().__init__(variational.VariationalStrategy(self, points, distribution))
        self.mean, self.kernel = gpytorch.means.ZeroMean(), kernels.ScaleKernel(kernels.RBFKernel())
        self.likelihood = likelihood


def fit(name, model, objective, x, y, tolerance):
    optimizer, losses = torch.optim.Adam(model.to(x.dtype).parameters(), 0.1), []
    for _ in range(5):
        optimizer.zero_grad()
        losses.append(-objective(model(x), y))
        losses[-1].backward()
        optimizer.step()
    record(f"{name}: losses", torch.stack(losses), tolerance)
    with torch.no_grad():
        prediction = model.likelihood(model.eval()(draws(7, 2, seed=2).to(x.dtype)))
        record(f"{name}: mean", prediction.mean, tolerance)
        record(f"{name}: variance", prediction.variance, tolerance)


def fit_exact(name, kernel, x, y, tolerance):
    model = Exact(x, y, kernel)
    fit(name, model, mlls.ExactMarginalLogLikelihood(model.likelihood, model), x, y, tolerance)


x = draws(60, 2)
y = (2 * x).sin().sum(1) + 0.1 * draws(60, seed=1)
fit_exact("Cholesky", kernels.RBFKernel(ard_num_dims=2), x, y, 1e-4)
with settings.max_cholesky_size(0), settings.min_preconditioning_size(0), settings.fast_pred_var():
    fit_exact("iterative", kernels.MaternKernel(), x.double(), y.double(), 1e-4)
for likelihood, targets in (
    (likelihoods.GaussianLikelihood(), y),
    (likelihoods.BernoulliLikelihood(), y > 0),
):
    model = Variational(x[:10], likelihood)
    objective = mlls.VariationalELBO(likelihood, model, len(x))
    fit(type(likelihood).__name__, model, objective, x, targets.float(), 1e-4)
