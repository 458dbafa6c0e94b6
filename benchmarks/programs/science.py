"""Scientific programs."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.programs.training import Program


class GaussianProcess(nn.Module):
    """With a squared exponential kernel, and a length scale for each input."""

    def __init__(self, inputs):
        super().__init__()
        self.log_lengths = nn.Parameter(torch.zeros(inputs))
        self.log_variance = nn.Parameter(torch.tensor(0.0))
        self.log_noise = nn.Parameter(torch.tensor(-2.0))

    def forward(self, x, y):
        """The negative log of the marginal likelihood."""
        scaled = x / self.log_lengths.exp()
        distances = (scaled[:, None, :] - scaled[None, :, :]).pow(2).sum(-1)
        kernel = self.log_variance.exp() * torch.exp(-0.5 * distances)
        factor = torch.linalg.cholesky(kernel + self.log_noise.exp() * torch.eye(len(x)))
        whitened = torch.linalg.solve_triangular(factor, y[:, None], upper=False)
        return (
            0.5 * whitened.pow(2).sum() + factor.diagonal().log().sum() + 0.5 * len(x) * math.log(2 * math.pi)
        )


def gaussian_process(points=400, inputs=4):
    model = GaussianProcess(inputs)

    def observations(rng):
        x = rng.uniform(-2, 2, (points, inputs))
        return x, np.sin(x).sum(1) + 0.3 * rng.normal(size=points)

    # A third for the factor, and one each for the product and the two solves of its gradient.
    return Program(model, model, observations, other_flops=(1 / 3 + 3) * points**3)


def tanh_network(inputs, hidden, layers, outputs):
    modules = [nn.Linear(inputs, hidden), nn.Tanh()]
    for _ in range(layers - 1):
        modules += [nn.Linear(hidden, hidden), nn.Tanh()]
    return nn.Sequential(*modules, nn.Linear(hidden, outputs))


def derivative(u, x):
    return torch.autograd.grad(u, x, torch.ones_like(u), create_graph=True)[0]


def pinn(points=2000, known=200, hidden=64, layers=4):
    """Burgers' equation."""
    model = tanh_network(2, hidden, layers, 1)

    def loss(x, t, boundary, values):
        x, t = x.clone().requires_grad_(), t.clone().requires_grad_()
        u = model(torch.cat([x, t], dim=1))
        u_t, u_x = derivative(u, t), derivative(u, x)
        residual = u_t + u * u_x - 0.01 / math.pi * derivative(u_x, x)
        return residual.pow(2).mean() + F.mse_loss(model(boundary), values)

    def samples(rng):
        x = rng.uniform(-1, 1, (known, 1))
        inside = rng.uniform(-1, 1, (points, 1)), rng.random((points, 1))
        return *inside, np.hstack([x, np.zeros_like(x)]), -np.sin(np.pi * x)

    # The derivatives take four more passes through the network, each with two products in backward.
    return Program(model, loss, samples, other_flops=4 * 3 * 2 * points * (layers - 1) * hidden**2)


def neural_ode(batch=64, states=2, hidden=64, steps=25, dt=0.05):
    """Fits trajectories, by differentiating through the steps of Runge and Kutta's method."""
    field = tanh_network(states, hidden, 1, states)

    def loss(y, observed):
        path = []
        for _ in range(steps):
            k1 = field(y)
            k2 = field(y + dt / 2 * k1)
            k3 = field(y + dt / 2 * k2)
            k4 = field(y + dt * k3)
            y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            path.append(y)
        return (torch.stack(path) - observed).abs().mean()

    def trajectories(rng):
        return rng.normal(size=(batch, states)), rng.normal(size=(steps, batch, states))

    return Program(field, loss, trajectories)
