"""Fits a Gaussian process to scikit-learn's diabetes data, with SciPy's L-BFGS and lightgrad's gradients.

The twelve parameters are a length scale for each feature, an amplitude and the noise, all as logarithms.
"""

import math

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_diabetes

import lightgrad
from lightgrad.func import value_and_grad

TRAINING = 300

features, progression = (
    lightgrad.tensor((values - values[:TRAINING].mean(0)) / values[:TRAINING].std(0))
    for values in load_diabetes(return_X_y=True)
)
x, y = features[:TRAINING], progression[:TRAINING]


def kernel(a, b, parameters):
    a, b = a / parameters[:-2].exp(), b / parameters[:-2].exp()
    squared_distances = a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T
    return (parameters[-2] - squared_distances / 2).exp()


def covariance(parameters):
    return kernel(x, x, parameters) + parameters[-1].exp() * lightgrad.eye(len(x))


def negative_log_likelihood(parameters):
    factor = lightgrad.linalg.cholesky(covariance(parameters))
    whitened = lightgrad.linalg.solve_triangular(factor, y.unsqueeze(1), upper=False)
    return whitened.square().sum() / 2 + factor.diagonal().log().sum() + len(y) / 2 * math.log(2 * math.pi)


# Given an ndarray, value_and_grad answers with ndarrays, which is what SciPy wants.
start = np.array([1.0] * x.shape[1] + [0.0, 0.0])
fit = minimize(value_and_grad(negative_log_likelihood), start, jac=True, bounds=[(-5, 5)] * len(start))
print(f"negative log likelihood {fit.fun:.3f} after {fit.nfev} evaluations")

best = lightgrad.tensor(fit.x)
predicted = kernel(features[TRAINING:], x, best) @ lightgrad.linalg.solve(covariance(best), y)
held_out = progression[TRAINING:]
print(f"held-out R² {1 - (predicted - held_out).square().mean() / held_out.var(correction=0):.3f}")
