"""Fits Lotka and Volterra's equations to noisy counts, and samples the posterior of their rates.

Both loops are compiled whole: a step of Adam with the solver and its gradient, and a move of Hamiltonian
Monte Carlo with all its leapfrog steps. Give a file name, such as posterior.png, to plot the result.
"""

import sys

import lightgrad as torch

TRUE_RATES = torch.tensor([1.0, 0.5, 1.2, 0.4])  # growth, predation, death, conversion
START, DT, STEPS, NOISE = torch.tensor([4.0, 1.0]), 0.25, 40, 0.1
SIGNS = torch.tensor([1.0, -1.0])


def solve(rates):
    """The logarithms of the prey and the predators, by Runge and Kutta's method."""
    own, mutual = rates[0::2] * SIGNS, rates[1::2] * -SIGNS

    def slope(logs):
        return own + mutual * logs.flip(0).exp()

    path = [START.log()]
    for _ in range(STEPS):
        k1 = slope(path[-1])
        k2 = slope(path[-1] + DT / 2 * k1)
        k3 = slope(path[-1] + DT / 2 * k2)
        k4 = slope(path[-1] + DT * k3)
        path.append(path[-1] + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4))
    return torch.stack(path)


def energy(log_rates):
    """The negative logarithm of the posterior, with a standard normal prior."""
    errors = (solve(log_rates.exp()) - observed) / NOISE
    return (errors.square().sum() + log_rates.square().sum()) / 2


torch.manual_seed(0)
observed = solve(TRUE_RATES) + NOISE * torch.randn(STEPS + 1, 2)
estimate = torch.tensor([0.8, 0.6, 1.0, 0.5]).log().requires_grad_()
optimizer = torch.optim.Adam([estimate], lr=0.02)


@torch.compile
def descend():
    optimizer.zero_grad()
    energy(estimate).backward()
    optimizer.step()


for _ in range(1000):
    descend()
best = estimate.detach()
# Moves are scaled by the curvature at the optimum, under which the posterior is nearly round.
scale = torch.linalg.cholesky(torch.linalg.inv(torch.func.hessian(energy)(best)))


@torch.compile
def move(position, step=0.4):
    force = torch.func.grad(energy)
    proposal, momentum = position, torch.randn(4)
    before = energy(position) + momentum.square().sum() / 2
    for weight in (0.5, 1, 1, 1):
        momentum = momentum - weight * step * force(proposal) @ scale
        proposal = proposal + step * scale @ momentum
    momentum = momentum - 0.5 * step * force(proposal) @ scale
    after = energy(proposal) + momentum.square().sum() / 2
    return torch.where(torch.rand(()).log() < before - after, proposal, position)


chain = [best]
for _ in range(2000):
    chain.append(move(chain[-1]))
samples = torch.stack(chain).exp()
for truth, mean, spread in zip(TRUE_RATES, samples.mean(0), samples.std(0), strict=True):
    print(f"true {truth:.2f}, posterior {mean:.3f} ± {spread:.3f}")
print(torch.compile.explain(move))

if len(sys.argv) > 1:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(5, 3))
    times = DT * torch.arange(STEPS + 1)
    curves = torch.stack([solve(rates).exp() for rates in samples[::50]])
    for kind, (name, color) in enumerate([("prey", "tab:blue"), ("predators", "tab:orange")]):
        left.plot(times, curves[:, :, kind].T, color=color, alpha=0.1, linewidth=1)
        left.plot(times, observed[:, kind].exp(), ".", color=color, label=name)
    left.set(xlabel="time", ylabel="count", title="Observations, and curves from the posterior")
    left.legend(frameon=False, ncols=2, loc="upper center")
    left.margins(y=0.2)
    right.plot(samples[:, 0], samples[:, 2], ".", color="0.4", markersize=2, alpha=0.4)
    right.plot(TRUE_RATES[0], TRUE_RATES[2], "+", color="tab:red", markersize=14, label="true")
    right.set(xlabel="growth of prey", ylabel="death of predators", title="Samples")
    right.legend(frameon=False)
    figure.savefig(sys.argv[1])
