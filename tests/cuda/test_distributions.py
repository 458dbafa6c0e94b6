"""Distributions and the optimizers that are written in tensor ops give the CPU's numbers on a GPU."""

import pytest

import lightgrad
from tests.distributions.families import FAMILIES, leaves


def on_both(compute):
    results = []
    for device in ("cpu", "cuda"):
        lightgrad.manual_seed(0)
        results.append(compute(device))
        assert results[-1].device.type == device
    assert results[0].allclose(results[1].cpu(), 1e-7, 1e-9)


@pytest.mark.parametrize("name", ["Normal", "Categorical", "Beta", "Binomial", "MultivariateNormal"])
def test_draws_scores_and_gradients(name):
    def compute(device):
        x = leaves(lightgrad, device=device)
        made = FAMILIES[name](lightgrad.distributions, x)
        score = made.log_prob(made.rsample() if made.has_rsample else made.sample())
        score.sum().backward()
        grads = [leaf.grad for leaf in vars(x).values() if getattr(leaf, "grad", None) is not None]
        return lightgrad.cat([part.flatten() for part in (score, *grads)])

    on_both(compute)


@pytest.mark.parametrize("name", ["NAdam", "ASGD", "Rprop", "LBFGS"])
def test_steps(name):
    def compute(device):
        x = leaves(lightgrad, device=device).real
        optimizer = getattr(lightgrad.optim, name)([x], **({"max_iter": 2} if name == "LBFGS" else {}))

        def closure():
            optimizer.zero_grad()
            (loss := x.cosh().sum()).backward()
            return loss

        for _ in range(2):
            optimizer.step(closure)
            optimizer.load_state_dict(optimizer.state_dict())
        return x

    on_both(compute)
