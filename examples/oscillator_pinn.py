"""Solves a damped oscillator, u'' + 2 d u' + w² u = 0 with u(0) = 1 and u'(0) = 0, with a neural network.

The network never sees the solution. Its loss is the equation itself, so it needs its own second derivative,
and the gradient of that. Give a file name, such as oscillator.png, to plot it against the exact solution.
"""

import math
import sys

import lightgrad as torch
from lightgrad import nn

DAMPING, FREQUENCY = 2.0, 15.0
STEPS = 5000

torch.manual_seed(0)
network = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))


def solution(t):
    return network(8 * t - 4)  # spread over the range in which tanh bends


def exact(t):
    rate = math.sqrt(FREQUENCY**2 - DAMPING**2)
    return (-DAMPING * t).exp() * ((rate * t).cos() + DAMPING / rate * (rate * t).sin())


def derivative(y, t):
    return torch.autograd.grad(y.sum(), t, create_graph=True)[0]


optimizer = torch.optim.Adam(network.parameters(), lr=1e-2)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
t = torch.linspace(0, 1, 64).unsqueeze(1).requires_grad_()
for step in range(1, STEPS + 1):
    u = solution(t)
    velocity = derivative(u, t)
    residual = (derivative(velocity, t) + 2 * DAMPING * velocity) / FREQUENCY**2 + u
    start = (u[0] - 1).square() + (velocity[0] / FREQUENCY).square()
    loss = residual.square().mean() + 0.1 * start.sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    if step % 500 == 0:
        print(f"step {step:4}: loss {loss.item():.2e}")

with torch.no_grad():
    times = torch.linspace(0, 1, 400).unsqueeze(1)
    learned, expected = solution(times), exact(times)
print(f"largest error {(learned - expected).abs().max().item():.4f}")

if len(sys.argv) > 1:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    axes.plot(times, expected, color="0.75", linewidth=5, label="exact")
    axes.plot(times, learned, color="tab:blue", linestyle="--", label="network")
    axes.set(xlabel="time t", ylabel="displacement u", title="A damped oscillator, learned from its equation")
    axes.legend(frameon=False)
    figure.savefig(sys.argv[1])
