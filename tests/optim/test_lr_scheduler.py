import numpy as np
import pytest

import lightgrad
from lightgrad.errors import ArgumentError
from lightgrad.optim import lr_scheduler


class Decay:
    def __init__(self, rate):
        self.rate = rate

    def __call__(self, epoch):
        return self.rate**epoch


def warm_up_then_cosine(s, optimizer):
    stages = [
        s.LinearLR(optimizer, 0.1, total_iters=3),
        s.CosineAnnealingLR(optimizer, 6),
        s.StepLR(optimizer, 2),
    ]
    return [s.SequentialLR(optimizer, stages, [3, 8])]


SCHEDULES = {
    "lambda": lambda s, optimizer: [s.LambdaLR(optimizer, lambda epoch: 1 / (1 + epoch))],
    "lambda per group": lambda s, optimizer: [s.LambdaLR(optimizer, [Decay(0.9), Decay(0.5)])],
    "step": lambda s, optimizer: [s.StepLR(optimizer, 3, 0.5)],
    "multi-step": lambda s, optimizer: [s.MultiStepLR(optimizer, [7, 0, 3, 7], 0.5)],
    "exponential": lambda s, optimizer: [s.ExponentialLR(optimizer, 0.8)],
    "linear": lambda s, optimizer: [s.LinearLR(optimizer)],
    "linear to zero": lambda s, optimizer: [s.LinearLR(optimizer, 1.0, 0.0, 7)],
    "cosine past its end": lambda s, optimizer: [s.CosineAnnealingLR(optimizer, 4, 0.01)],
    "two at once": lambda s, optimizer: [s.LinearLR(optimizer), s.CosineAnnealingLR(optimizer, 20)],
    "sequential": warm_up_then_cosine,
    "constant": lambda s, optimizer: [s.ConstantLR(optimizer, 0.5, 7)],
    "polynomial": lambda s, optimizer: [s.PolynomialLR(optimizer, 9, 2.5)],
    "multiplicative": lambda s, optimizer: [s.MultiplicativeLR(optimizer, Decay(0.9))],
    "chained": lambda s, optimizer: [s.ChainedScheduler([s.ConstantLR(optimizer), s.StepLR(optimizer, 3)])],
    "restarts": lambda s, optimizer: [s.CosineAnnealingWarmRestarts(optimizer, 2, 2, 0.01)],
    "restarts after a warm-up": lambda s, optimizer: [
        s.SequentialLR(optimizer, [s.ConstantLR(optimizer), s.CosineAnnealingWarmRestarts(optimizer, 4)], [3])
    ],
    "cyclic": lambda s, optimizer: [s.CyclicLR(optimizer, 0.01, [0.1, 0.2], 2, 3, "triangular2")],
    "cyclic by step": lambda s, optimizer: [s.CyclicLR(optimizer, 0.01, 0.1, 3, mode="exp_range", gamma=0.9)],
    "cyclic by function": lambda s, optimizer: [s.CyclicLR(optimizer, 0.01, 0.1, 3, scale_fn=Decay(0.5))],
    "one cycle": lambda s, optimizer: [s.OneCycleLR(optimizer, [0.1, 0.2], 14)],
    "three phases": lambda s, optimizer: [
        s.OneCycleLR(optimizer, 0.1, None, 3, 5, 0.25, "linear", three_phase=True)
    ],
}


def new_optimizer(lib=lightgrad):
    first, second = (lib.zeros(1, requires_grad=True) for _ in range(2))
    return lib.optim.SGD([{"params": [first]}, {"params": [second], "lr": 0.3}], lr=0.1)


def start(lib, name):
    optimizer = new_optimizer(lib)
    return optimizer, SCHEDULES[name](lib.optim.lr_scheduler, optimizer)


def rates(optimizer, schedulers, epochs):
    history = []
    for _ in range(epochs):
        history.append(
            [group[key] for group in optimizer.param_groups for key in ("lr", "momentum")]
            + schedulers[-1].get_last_lr()
        )
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
    return history


@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_match_pytorch(torch, name):
    ours, theirs = (rates(*start(lib, name), 14) for lib in (lightgrad, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-15, equal_nan=False)


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_resumed_schedule_goes_on_unchanged(name, tmp_path):
    optimizer, schedulers = start(lightgrad, name)
    rates(optimizer, schedulers, 5)
    lightgrad.save([part.state_dict() for part in (optimizer, *schedulers)], tmp_path / "state")
    resumed_optimizer, resumed = start(lightgrad, name)
    for part, state in zip((resumed_optimizer, *resumed), lightgrad.load(tmp_path / "state"), strict=True):
        part.load_state_dict(state)
    assert rates(resumed_optimizer, resumed, 9) == rates(optimizer, schedulers, 9)


@pytest.mark.parametrize("name", SCHEDULES)
def test_pytorchs_state_loads(torch, name):
    their_optimizer, theirs = start(torch, name)
    rates(their_optimizer, theirs, 5)
    optimizer, ours = start(lightgrad, name)
    for part, source in zip((optimizer, *ours), (their_optimizer, *theirs), strict=True):
        part.load_state_dict(source.state_dict())
    np.testing.assert_allclose(rates(optimizer, ours, 9), rates(their_optimizer, theirs, 9), 1e-12, 1e-15)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("StepLR", [2]),
        ("MultiStepLR", [[2, 4]]),
        ("ExponentialLR", [0.8]),
        ("LinearLR", []),
        ("ConstantLR", []),
        ("PolynomialLR", []),
        ("MultiplicativeLR", [Decay(0.9)]),
        ("CosineAnnealingWarmRestarts", [3, 2]),
        ("CyclicLR", [0.1, 0.9, 2]),
        ("CosineAnnealingLR", [9]),
        ("LambdaLR", [Decay(0.9)]),
    ],
)
def test_starting_from_last_epoch_matches_pytorch(torch, name, arguments):
    histories = []
    for lib in (lightgrad, torch):
        optimizer = new_optimizer(lib)
        for group in optimizer.param_groups:
            group["initial_lr"] = 0.5
        scheduler = getattr(lib.optim.lr_scheduler, name)(optimizer, *arguments, last_epoch=1)
        histories.append(rates(optimizer, [scheduler], 6))
    np.testing.assert_allclose(*histories, rtol=1e-12, equal_nan=False)


@pytest.mark.parametrize(
    "settings",
    [
        {"patience": 1},
        {"patience": 0, "cooldown": 2, "factor": 0.5, "min_lr": [0.03, 0], "threshold": 0.1},
        {"patience": 1, "mode": "max", "threshold": 0.3, "threshold_mode": "abs", "eps": 1e-3},
        {"patience": 2, "mode": "max", "min_lr": 0.02},
    ],
)
def test_reducing_on_a_plateau_matches_pytorch_across_a_resume(torch, settings, tmp_path):
    metrics = [2.0, 1.9, 2.1, 2.2, 1.0, 1.0, np.nan, 0.95, 3.0, 1.0, -1.0, -1.0, -1.05, 3.1, 1.0, 1.0]
    ours, theirs = (
        lib.optim.lr_scheduler.ReduceLROnPlateau(new_optimizer(lib), **settings) for lib in (lightgrad, torch)
    )
    for metric in metrics:
        lightgrad.save(ours.state_dict(), tmp_path / "state")
        ours = lr_scheduler.ReduceLROnPlateau(ours.optimizer)
        ours.load_state_dict(lightgrad.load(tmp_path / "state"))
        ours.step(lightgrad.tensor(metric, lightgrad.float64, requires_grad=True))
        theirs.step(metric)
        assert [group["lr"] for group in ours.optimizer.param_groups] == theirs.get_last_lr()
        assert ours.get_last_lr() == theirs.get_last_lr()
    assert ours.get_last_lr()[0] < 0.1


def test_a_warm_up_of_no_epochs_is_skipped():
    optimizer = new_optimizer()
    stages = [lr_scheduler.LinearLR(optimizer, total_iters=0), lr_scheduler.StepLR(optimizer, 1, 0.5)]
    history = rates(optimizer, [lr_scheduler.SequentialLR(optimizer, stages, [0])], 3)
    assert [epoch[0] for epoch in history] == [0.1, 0.05, 0.025]


def test_a_sequence_can_start_in_a_later_stage():
    optimizer = new_optimizer()
    stages = [lr_scheduler.LinearLR(optimizer), lr_scheduler.StepLR(optimizer, 1, 0.5)]
    history = rates(optimizer, [lr_scheduler.SequentialLR(optimizer, stages, [2], last_epoch=2)], 2)
    assert [epoch[0] for epoch in history] == [0.05, 0.025]


def test_a_callable_objects_attributes_are_restored():
    saved = lr_scheduler.LambdaLR(new_optimizer(), Decay(0.5)).state_dict()
    decay = Decay(0.9)
    lr_scheduler.LambdaLR(new_optimizer(), decay).load_state_dict(saved)
    assert decay.rate == 0.5


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda s, optimizer: s.StepLR(optimizer, 0), ArgumentError, "StepLR: step_size"),
        (lambda s, optimizer: s.StepLR(None, 1), TypeError, "StepLR: .*NoneType"),
        (lambda s, optimizer: s.StepLR(optimizer, 1, last_epoch=3), KeyError, "initial_lr"),
        (lambda s, optimizer: s.LinearLR(optimizer, 0), ArgumentError, "LinearLR: start_factor"),
        (lambda s, optimizer: s.CosineAnnealingLR(optimizer, 0), ArgumentError, "T_max"),
        (lambda s, optimizer: s.LambdaLR(optimizer, [abs]), ArgumentError, "2 groups"),
        (lambda s, optimizer: s.ReduceLROnPlateau(optimizer, "low"), ArgumentError, "'low'"),
        (lambda s, optimizer: s.ReduceLROnPlateau(optimizer, factor=1), ArgumentError, "factor"),
        (lambda s, optimizer: s.ReduceLROnPlateau(optimizer, min_lr=[0]), ArgumentError, "2 groups"),
        (
            lambda s, optimizer: s.SequentialLR(optimizer, [s.ReduceLROnPlateau(optimizer)], []),
            ArgumentError,
            "metric",
        ),
        (
            lambda s, optimizer: s.SequentialLR(optimizer, [s.LinearLR(optimizer)], [1]),
            ArgumentError,
            "milestone",
        ),
        (
            lambda s, optimizer: s.SequentialLR(optimizer, [s.LinearLR(new_optimizer())], []),
            ArgumentError,
            "belong",
        ),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make(lr_scheduler, new_optimizer())


@pytest.mark.parametrize("name", SCHEDULES)
def test_pytorch_goes_on_from_our_state(torch, name):
    (optimizer, ours), (their_optimizer, theirs) = start(lightgrad, name), start(torch, name)
    rates(optimizer, ours, 5)
    for part, source in zip((their_optimizer, *theirs), (optimizer, *ours), strict=True):
        part.load_state_dict(source.state_dict())
    np.testing.assert_allclose(rates(optimizer, ours, 9), rates(their_optimizer, theirs, 9), 1e-12, 1e-15)


@pytest.mark.parametrize("growth", [1, 2])
def test_restarts_at_fractional_epochs_match_pytorch(torch, growth):
    def history(lib):
        scheduler = lib.optim.lr_scheduler.CosineAnnealingWarmRestarts(new_optimizer(lib), 2, growth)
        return [
            scheduler.step(epoch) or scheduler.get_last_lr() for epoch in (0.5, 2, 5.75, None, None, 20.5)
        ]

    np.testing.assert_allclose(history(lightgrad), history(torch), rtol=1e-12)


def test_one_cycle_moves_adams_first_beta_and_ends():
    optimizer = lightgrad.optim.Adam([lightgrad.zeros(1, requires_grad=True)])
    scheduler = lr_scheduler.OneCycleLR(optimizer, 0.1, 4, pct_start=0.5)
    betas = [scheduler.step() or optimizer.param_groups[0]["betas"] for _ in range(4)]
    np.testing.assert_allclose(betas, [(beta, 0.999) for beta in (0.85, 0.9, 0.95, 0.9)])
    with pytest.raises(ArgumentError, match="total_steps is 4"):
        scheduler.step()
