"""Runs the examples that train a model, and checks what they learn."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

from tests.replay.twins import replays

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch):
    def variables_after(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return variables_after


def test_the_digit_classifier_is_right_on_97_percent_of_unseen_digits(run):
    pytest.importorskip("sklearn")
    example = run("digits_cnn.py")
    assert not set(example["training"].indices) & set(example["held_out"].indices)
    assert example["correct"] >= 0.97 * len(example["held_out"]) > 400


def test_the_physics_informed_network_solves_its_equation(run, tmp_path):
    pytest.importorskip("matplotlib")
    example = run("oscillator_pinn.py", tmp_path / "plot.png")
    times = example["times"].numpy().ravel()
    system = np.array([[0, 1], [-(example["FREQUENCY"] ** 2), -2 * example["DAMPING"]]])
    integrated = solve_ivp(lambda _, state: system @ state, (0, 1), [1, 0], t_eval=times, rtol=1e-8).y[0]
    assert abs(example["expected"].numpy().ravel() - integrated).max() < 1e-4
    assert abs(example["learned"].numpy().ravel() - integrated).max() < 0.02
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_gaussian_process_is_at_an_optimum_of_scikit_learns_likelihood(run):
    gp = pytest.importorskip("sklearn.gaussian_process")
    example = run("scipy_gaussian_process.py")
    fit = example["fit"]
    kernel = gp.kernels.RBF(np.ones(10)) * gp.kernels.ConstantKernel() + gp.kernels.WhiteKernel()
    peer = gp.GaussianProcessRegressor(kernel, optimizer=None).fit(example["x"].numpy(), example["y"].numpy())
    likelihood, slope = peer.log_marginal_likelihood(fit.x, eval_gradient=True)
    assert fit.success
    assert fit.fun == pytest.approx(-likelihood, rel=1e-8)
    assert abs(slope[abs(fit.x) < 5]).max() < 0.05


def test_the_posterior_of_the_ode_agrees_with_scipys_fit_and_its_curvature(run, tmp_path):
    pytest.importorskip("matplotlib")
    example = run("ode_posterior.py", tmp_path / "plot.png")
    observed, times = example["observed"].numpy(), example["times"].numpy()

    def residuals(log_rates):
        a, b, c, d = np.exp(log_rates)

        def slope(_, y):
            return [y[0] * (a - b * y[1]), y[1] * (d * y[0] - c)]

        path = solve_ivp(slope, (0, times[-1]), [4, 1], t_eval=times, rtol=1e-9, atol=1e-9).y.T
        return np.append((np.log(path) - observed) / example["NOISE"], log_rates)

    fit = least_squares(residuals, np.log([1, 0.5, 1.2, 0.4]), diff_step=1e-4)
    spread = np.sqrt(np.linalg.inv(fit.jac.T @ fit.jac).diagonal())
    samples = example["samples"].log().numpy()
    assert (abs(samples.mean(0) - fit.x) < 0.2 * spread).all()
    np.testing.assert_allclose(samples.std(0), spread, rtol=0.2)
    assert replays(example["move"]) > 1990
