import math

import numpy as np
import pytest

import lightgrad as lg
from lightgrad import optim
from lightgrad.errors import ArgumentError, AutogradError, ShapeError, UnsupportedError
from lightgrad.optim._optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from lightgrad.optim._settings import required

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.5, "maximize": True, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.8), "eps": 0.1, "weight_decay": 0.2, "maximize": True}),
    ("Adam", {"weight_decay": 0.2, "decoupled_weight_decay": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.3, "maximize": True, "foreach": False}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "eps": 0.1, "momentum": 0.5, "centered": True}),
    ("RMSprop", {"weight_decay": 0.2, "maximize": True}),
    ("Adam", {"amsgrad": True, "betas": (0.5, 0.3), "weight_decay": 0.2}),
    ("AdamW", {"amsgrad": True, "maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.2, "initial_accumulator_value": 0.5, "maximize": True}),
    ("Adadelta", {"rho": 0.7, "eps": 0.01, "weight_decay": 0.2, "maximize": True}),
    ("Adamax", {"betas": (0.5, 0.8), "eps": 0.1, "weight_decay": 0.2}),
    ("NAdam", {"momentum_decay": 0.5, "weight_decay": 0.2, "decoupled_weight_decay": True}),
    ("RAdam", {"weight_decay": 0.2}),
    ("RAdam", {"betas": (0.5, 0.9), "eps": 0.1, "weight_decay": 0.2, "decoupled_weight_decay": True}),
    ("ASGD", {"lambd": 0.1, "t0": 2, "weight_decay": 0.2}),
    ("Rprop", {"etas": (0.4, 1.5), "step_sizes": (0.03, 0.2), "maximize": True}),
]
STATEFUL = [
    ("Adam", {"amsgrad": True}),
    ("ASGD", {"t0": 1}),
    *((name, {}) for name in ("Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam", "Rprop")),
    ("SGD", {"momentum": 0.9}),
    ("AdamW", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True}),
]


def start(lib, name, settings, dtype="float32"):
    """Two groups, with a transposed parameter and a scalar."""
    rng = np.random.default_rng(0)
    matrix, vector, scalar = (
        lib.tensor(rng.standard_normal(shape).astype(dtype)) for shape in [(3, 5), 37, ()]
    )
    params = [lib.nn.Parameter(x) for x in (matrix.T, vector, scalar)]
    groups = [{"params": params[:2]}, {"params": params[2], "lr": 0.02}]
    return params, getattr(lib.optim, name)(groups, lr=0.1, **settings)


def train(lib, params, optimizer, steps):
    for step in steps:
        rng = np.random.default_rng(step)
        optimizer.zero_grad()
        for index, param in enumerate(params):
            if (step, index) != (1, 1):  # this parameter misses a step
                param.grad = lib.tensor(rng.standard_normal(tuple(param.shape)), dtype=param.dtype)
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.9
    return np.concatenate([param.detach().numpy().ravel() for param in params])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-13)])
@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_steps_match_pytorch(name, settings, dtype, tolerance):
    torch = pytest.importorskip("torch")
    ours, theirs = (train(lib, *start(lib, name, settings, dtype), range(6)) for lib in (lg, torch))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=False)


@pytest.mark.parametrize(("eps", "first_grad"), [(1e-8, 1.0), (0.0, 1e-18)])
def test_adam_drops_denormal_moments_only_where_eps_hides_them(eps, first_grad, isa):
    torch = pytest.importorskip("torch")

    def after_the_gradient_dies(lib):
        param = lib.nn.Parameter(lib.ones(19))
        optimizer = lib.optim.Adam([param], lr=0.1, betas=(0.6, 0.7), eps=eps)
        for step in range(300 if eps else 15):
            param.grad = lib.full((19,), 0.0 if step else first_grad)
            optimizer.step()
        return param.detach().numpy(), [optimizer.state[param][key] for key in ("exp_avg", "exp_avg_sq")]

    (ours, moments), (theirs, _) = map(after_the_gradient_dies, (lg, torch))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-6, equal_nan=False)
    assert [bool(moment.any()) for moment in moments] == [not eps] * 2


@pytest.mark.parametrize(("name", "settings"), STATEFUL)
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(name, settings, tmp_path):
    params, optimizer = start(lg, name, settings)
    train(lg, params, optimizer, range(3))
    lg.save({"params": params, "optimizer": optimizer.state_dict()}, tmp_path / "checkpoint")
    saved = lg.load(tmp_path / "checkpoint")
    copies = [lg.nn.Parameter(value) for value in saved["params"]]
    resumed = getattr(optim, name)([{"params": copies[:2]}, {"params": copies[2:]}])
    resumed.load_state_dict(saved["optimizer"])
    assert (
        train(lg, copies, resumed, range(3, 6)).tolist() == train(lg, params, optimizer, range(3, 6)).tolist()
    )


@pytest.mark.parametrize(("name", "settings"), STATEFUL)
def test_pytorchs_state_loads(name, settings):
    torch = pytest.importorskip("torch")
    their_params, theirs = start(torch, name, settings)
    train(torch, their_params, theirs, range(3))
    saved = theirs.state_dict()
    saved["state"] = {
        number: {key: lg.from_numpy(value.numpy()) for key, value in state.items()}
        for number, state in saved["state"].items()
    }
    params = [lg.nn.Parameter(lg.tensor(param.detach().numpy())) for param in their_params]
    ours = getattr(optim, name)([{"params": params[:2]}, {"params": params[2:]}])
    ours.load_state_dict(saved)  # from PyTorch's own memory, which the steps below must leave alone
    np.testing.assert_allclose(
        train(lg, params, ours, range(3, 6)), train(torch, their_params, theirs, range(3, 6)), atol=2e-6
    )


@pytest.mark.parametrize(("name", "settings"), STATEFUL)
def test_pytorch_has_the_same_state_and_goes_on_from_ours(torch, name, settings, tmp_path):
    (params, ours), (their_params, theirs) = (start(lib, name, settings) for lib in (lg, torch))
    train(lg, params, ours, range(3))
    train(torch, their_params, theirs, range(3))
    lg.save(ours.state_dict(), tmp_path / "state.pt")
    saved, expected = torch.load(tmp_path / "state.pt"), theirs.state_dict()
    torch.testing.assert_close(saved["state"], expected["state"])
    assert saved["param_groups"] == expected["param_groups"]
    theirs.load_state_dict(saved)
    for group in theirs.param_groups:
        group["foreach"] = True  # as on a GPU
    np.testing.assert_allclose(
        train(lg, params, ours, range(3, 6)), train(torch, their_params, theirs, range(3, 6)), atol=2e-6
    )


@pytest.mark.parametrize("settings", [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}])
def test_muon_matches_pytorch(torch, settings):
    def moved(lib):
        params = [lib.nn.Parameter(lib.ones(shape)) for shape in [(3, 8), (9, 4)]]
        return train(lib, params, lib.optim.Muon(params, lr=0.1, **settings), range(4))

    # Its steps are computed in bfloat16, and one different rounding grows through the iteration.
    np.testing.assert_allclose(moved(lg), moved(torch), rtol=0, atol=0.1 * 2**-4)


def test_global_hooks_surround_an_optimizers_own():
    log, optimizer = [], optim.SGD([lg.ones(1, requires_grad=True)])
    optimizer.register_step_pre_hook(lambda *_: log.append(2))
    optimizer.register_step_post_hook(lambda *_: log.append(3))
    with (
        register_optimizer_step_pre_hook(lambda *_: log.append(1)),
        register_optimizer_step_post_hook(lambda *_: log.append(4)),
    ):
        optimizer.step()
    optimizer.step()
    assert log == [1, 2, 3, 4, 2, 3]


@pytest.mark.parametrize(("name", "settings"), STATEFUL)
def test_complex_parameters_match_pytorch(torch, name, settings):
    def moved(lib):
        x = lib.tensor([1 + 2j, -0.5j], requires_grad=True)
        optimizer = getattr(lib.optim, name)([x], lr=0.1, **settings)
        for _ in range(3):
            x.grad = lib.tensor([z * z for z in x.tolist()])
            optimizer.step()
        return x.tolist()

    np.testing.assert_allclose(moved(lg), moved(torch), rtol=0, atol=2e-6)


def test_a_state_that_does_not_fit_changes_nothing():
    params, optimizer = start(lg, "Adam", {})
    train(lg, params, optimizer, range(1))
    other = optim.Adam([{"params": params[1:]}, {"params": params[:1]}], lr=7)
    with pytest.raises(ShapeError, match=r"parameter 0 needs exp_avg of shape \(37,\), got \(5, 3\)"):
        other.load_state_dict(optimizer.state_dict())
    assert not other.state and other.param_groups[0]["lr"] == 7
    with pytest.raises(ArgumentError, match=r"sizes \[3\], got \[2, 1\]"):
        optim.Adam(params).load_state_dict(optimizer.state_dict())


def test_closure_and_zero_grad():
    x = lg.tensor([3.0], requires_grad=True)
    optimizer = optim.SGD([x], lr=0.25)

    def closure():
        loss = (x * x).sum()
        loss.backward()
        return loss

    with lg.no_grad():
        assert optimizer.step(closure).item() == 9
    assert (x.tolist(), x.grad.tolist()) == ([1.5], [6])
    optimizer.zero_grad(set_to_none=False)
    assert x.grad.tolist() == [0]
    optimizer.zero_grad()
    assert x.grad is None


@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW])
def test_a_step_between_forward_and_backward_is_caught(kind):
    x = lg.tensor([3.0], requires_grad=True)
    x.grad = lg.ones(1)
    loss = (x * x).sum()
    kind([x]).step()
    with pytest.raises(AutogradError):
        loss.backward()


def test_a_users_own_optimizer():
    class Counting(optim.Optimizer):
        def step(self):
            for param in self.param_groups[0]["params"]:
                self.state[param]["calls"] = self.state[param].get("calls", 0) + 1

    optimizer = Counting([lg.ones(2, requires_grad=True)], {"lr": 1})
    optimizer.step()
    optimizer.step()
    assert optimizer.state_dict() == {"state": {0: {"calls": 2}}, "param_groups": [{"lr": 1, "params": [0]}]}


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda p: optim.SGD([p, p]), ArgumentError, "listed twice"),
        (lambda p: optim.Adam([{"params": [p]}, {"params": [p]}]), ArgumentError, "listed twice"),
        (lambda p: optim.SGD([]), ArgumentError, "empty"),
        (lambda p: optim.SGD(p), TypeError, "got a Tensor"),
        (lambda p: optim.SGD({p}), TypeError, "got a set"),
        (lambda p: optim.SGD([1.0]), TypeError, "got float"),
        (lambda p: optim.SGD([p * 2]), ArgumentError, "not a leaf"),
        (lambda p: optim.SGD([p], nesterov=True), ArgumentError, "nesterov needs a momentum"),
        (lambda p: optim.SGD([{"params": [p], "lr": -1}]), ArgumentError, "lr must be at least 0, got -1"),
        (lambda p: optim.AdamW([p], lr=math.nan), ArgumentError, "lr must be at least 0, got nan"),
        (lambda p: optim.AdamW([p], betas=(0.9, 1)), ArgumentError, "betas"),
        (lambda p: optim.NAdam([p], differentiable=True), UnsupportedError, "differentiable"),
        (lambda p: optim.Adadelta([p], rho=2), ArgumentError, "rho"),
        (lambda p: optim.Rprop([p], etas=(1.2, 0.5)), ArgumentError, "etas"),
        (lambda p: optim.Muon([("name", p)]), ArgumentError, "only real matrices"),
        (lambda p: optim.LBFGS([{"params": [p]}, {"params": []}]), ArgumentError, "only one parameter group"),
        (lambda p: optim.LBFGS([p], line_search_fn="armijo"), ArgumentError, "strong_wolfe"),
        (lambda p: optim.Optimizer([p], {"lr": required}), ArgumentError, "must give lr"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make(lg.ones(2, requires_grad=True))


def test_a_model_in_place_of_its_parameters_is_named_as_the_mistake():
    with pytest.raises(TypeError, match=r"model\.parameters"):
        lg.optim.SGD(lg.nn.Linear(2, 2), lr=0.1)


@pytest.mark.parametrize("name", ["add", "add_", "sub", "sub_", "addcmul", "addcmul_", "addcdiv", "addcdiv_"])
def test_old_optimizers_may_give_the_factor_first(name):
    operands, key = (
        ([lg.tensor([2.0, 3])] * 2, "value") if "addc" in name else ([lg.tensor([2.0, 3])], "alpha")
    )
    expected = getattr(lg.ones(2), name)(*operands, **{key: -0.5})
    assert getattr(lg.ones(2), name)(-0.5, *operands).equal(expected)
    with pytest.raises(TypeError, match=r"takes|alpha must be a number"):
        getattr(lg.ones(2), name)(operands[0], *operands)
