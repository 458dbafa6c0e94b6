"""Optimizers and schedulers as libraries subclass, wrap and inspect them."""

import copy
import pickle
from collections import defaultdict

import numpy as np
import pytest

import lightgrad as lg
from lightgrad.errors import ArgumentError, ShapeError, UnsupportedError
from lightgrad.optim import lr_scheduler
from tests.optim.test_lr_scheduler import SCHEDULES, rates, start

KINDS = {"SGD": {"momentum": 0.5}, "Adam": {}, "AdamW": {}, "RMSprop": {"momentum": 0.5}}
each_kind = pytest.mark.parametrize("kind", KINDS)


def parameters(lib, count=2):
    return [lib.nn.Parameter(lib.tensor([1.0 + i, -2.0], dtype=lib.float64)) for i in range(count)]


def descend(optimizer, steps=2):
    params = [x for group in optimizer.param_groups for x in group["params"]]
    for _ in range(steps):
        optimizer.zero_grad()
        sum((x * x).sum() for x in params).backward()
        optimizer.step()
    return [value for x in params for value in x.tolist()]


def assert_same_numbers(torch, tell):
    np.testing.assert_allclose(tell(lg), tell(torch), rtol=1e-12, equal_nan=False)


@each_kind
def test_the_keys_are_pytorchs(torch, kind):
    def tell(lib):
        optimizer = getattr(lib.optim, kind)(lib.nn.Linear(1, 1).named_parameters(), **KINDS[kind])
        descend(optimizer)
        saved = optimizer.state_dict()
        states = {key: sorted(state) for key, state in saved["state"].items()}
        return optimizer.defaults, saved["param_groups"], states, sorted(optimizer.__getstate__())

    assert tell(lg) == tell(torch)


@each_kind
def test_the_callers_dicts_are_the_groups(torch, kind):
    def tell(lib):
        groups = [{"params": iter(parameters(lib))}]
        first, second = (getattr(lib.optim, kind)(groups, lr=0.1, **KINDS[kind]) for _ in range(2))
        groups[0]["lr"] = 0.3
        return descend(first) + descend(second)

    assert_same_numbers(torch, tell)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("SGD", {"momentum": 0.5, "dampening": 0.25, "weight_decay": 0.125}),
        ("SGD", {"momentum": 0.5, "nesterov": True}),
        ("Adam", {"betas": (0.5, 0.75), "eps": 0.25, "weight_decay": 0.125}),
        ("AdamW", {"weight_decay": 0.125}),
        ("RMSprop", {"alpha": 0.5, "eps": 0.25, "momentum": 0.5, "weight_decay": 0.125, "centered": True}),
    ],
)
@pytest.mark.parametrize("shape", [(), (1,)])
def test_any_setting_may_be_a_tensor(kind, settings, shape):
    def wrapped(value):
        return tuple(map(wrapped, value)) if isinstance(value, tuple) else lg.full(shape, value)

    tensors = {key: wrapped(value) for key, value in {"lr": 0.25, **settings}.items()}
    make = getattr(lg.optim, kind)
    assert descend(make(parameters(lg), **tensors)) == descend(make(parameters(lg), lr=0.25, **settings))
    with pytest.raises(ShapeError, match="lr must be one number"):
        make(parameters(lg), lr=lg.ones(2))


@each_kind
def test_loading_keeps_what_callers_hold(kind):
    make = getattr(lg.optim, kind)
    source = make([{"params": x, "lr": lr} for x, lr in zip(parameters(lg), (0.5, 0.25), strict=True)])
    descend(source)
    lr = lg.tensor(1.0)
    groups = [
        {"params": lg.nn.Parameter(group["params"][0].detach().clone())} for group in source.param_groups
    ]
    optimizer = make(groups, lr=lr)
    held, state = optimizer.param_groups, optimizer.state
    optimizer.load_state_dict(source.state_dict())
    assert optimizer.param_groups is held and optimizer.state is state and held[1] is groups[1]
    assert held[0]["lr"] is lr and lr.item() == 0.5
    assert descend(optimizer) == descend(source)


@each_kind
def test_a_subclass_extends_its_state(torch, kind):
    def tell(lib):
        class Averaging(getattr(lib.optim, kind)):
            def __setstate__(self, state):
                super().__setstate__(state)
                for group in self.param_groups:
                    group["lr"] /= 2

            def step(self):
                super().step()
                self.state["calls"] = self.state.get("calls", 0) + 1
                for x in self.param_groups[0]["params"]:
                    self.state[x].setdefault("history", []).append(x.detach().clone())

        optimizer = Averaging(parameters(lib), lr=0.1)
        descend(optimizer)
        other = Averaging(parameters(lib))
        other.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        other = copy.deepcopy(other)
        history = other.state[other.param_groups[0]["params"][0]]["history"]
        return [*descend(other), other.state["calls"], *(x[0].item() for x in history)]

    assert_same_numbers(torch, tell)


def test_a_wrapper_that_skips_the_constructor(torch):
    def tell(lib):
        class Slowed(lib.optim.Optimizer):
            def __init__(self, inner):
                self.inner, self.state = inner, defaultdict(dict)
                self.param_groups, self.defaults = inner.param_groups, inner.defaults

            def zero_grad(self):
                self.inner.zero_grad()

            @lib.no_grad()
            def step(self):
                self.inner.step()
                for x in self.param_groups[0]["params"]:
                    x.copy_(self.state[x].setdefault("slow", x.clone()).lerp_(x, 0.5))

        optimizer = Slowed(lib.optim.Adam(parameters(lib), lr=0.1))
        scheduler = lib.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        descend(optimizer)
        scheduler.step()
        return descend(optimizer)

    assert_same_numbers(torch, tell)


def test_hooks_act_as_in_pytorch(torch):
    def tell(lib):
        log, optimizer = [], lib.optim.SGD(parameters(lib), lr=0.1)
        handle = optimizer.register_step_pre_hook(lambda o, args, kwargs: (args, {"closure": lambda: 7}))
        optimizer.register_step_post_hook(lambda o, args, kwargs: log.append((args == (o,), list(kwargs))))
        log.append(optimizer.step())
        handle.remove()
        log.append(optimizer.step(closure=lambda: 8))
        optimizer.register_state_dict_pre_hook(lambda o: log.append("second"))
        optimizer.register_state_dict_pre_hook(lambda o: log.append("first"), prepend=True)
        optimizer.register_state_dict_post_hook(lambda o, state: {"inside": state})
        optimizer.register_load_state_dict_pre_hook(lambda o, state: state.pop("inside"))
        optimizer.register_load_state_dict_post_hook(lambda o: log.append("loaded"))
        optimizer.load_state_dict(saved := optimizer.state_dict())
        pickle.loads(pickle.dumps(optimizer)).step()
        return log, list(saved)

    assert tell(lg) == tell(torch)


def test_step_hooks_run_once_around_a_subclasss_step():
    class Logging(lg.optim.SGD):
        def step(self):
            log.append("step")
            super().step()

    log, optimizer = [], Logging(parameters(lg))
    optimizer.register_step_pre_hook(lambda *_: log.append("before"))
    optimizer.register_step_post_hook(lambda *_: log.append("after"))
    descend(optimizer)
    assert log == ["before", "step", "after"] * 2


def test_a_copy_keeps_attributes_and_steps_its_own_parameters():
    optimizer = lg.optim.SGD(parameters(lg), lr=0.25)
    step = optimizer.step
    optimizer.note, optimizer.step = "kept", lambda: step()
    other = copy.deepcopy(optimizer)
    assert (other.note, descend(other, 1), descend(optimizer, 0)) == (
        "kept",
        [0.5, -1, 1, -1],
        [1, -2, 2, -2],
    )


def test_a_precise_copy_of_a_bfloat16_parameter_is_not_rounded_on_loading():
    x = lg.nn.Parameter(lg.ones(1, dtype=lg.bfloat16))
    optimizer = lg.optim.Optimizer([x], {})
    optimizer.state[x] = {"master": lg.tensor([1 + 2**-20]), "seen": lg.tensor(2**40 + 1)}
    optimizer.load_state_dict(optimizer.state_dict())
    assert [value.item() for value in optimizer.state[x].values()] == [1 + 2**-20, 2**40 + 1]


@each_kind
def test_reloading_brings_the_state_along_after_a_conversion(torch, kind):
    def tell(lib):
        model = lib.nn.ParameterList(parameters(lib)).float()
        optimizer = getattr(lib.optim, kind)(model.parameters(), lr=0.1, **KINDS[kind])
        descend(optimizer)
        model.double()
        optimizer.load_state_dict(optimizer.state_dict())
        assert all(x.dtype is lib.float64 for key, x in optimizer.state[model[0]].items() if key != "step")
        return descend(optimizer)

    np.testing.assert_allclose(tell(lg), tell(torch), rtol=0, atol=2e-6, equal_nan=False)


def test_refusals_lose_nothing():
    optimizer = lg.optim.Adam(parameters(lg))
    group = {"params": iter(parameters(lg)), "lr": -1}
    with pytest.raises(ArgumentError, match="lr"):
        optimizer.add_param_group(group)
    assert len(group["params"]) == 2 and len(optimizer.param_groups) == 1
    with pytest.raises(ArgumentError, match="names to all"):
        optimizer.add_param_group({"params": [("w", parameters(lg)[0])]})
    with pytest.raises(UnsupportedError, match="differentiable"):
        lg.optim.SGD(parameters(lg), differentiable=True)
    descend(optimizer)
    with pytest.raises(ShapeError, match="momentum_buffer"):
        lg.optim.SGD(parameters(lg), momentum=0.9).load_state_dict(optimizer.state_dict())


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_scheduler_fills_a_tensor_rate_that_groups_share(name):
    histories, lr = [], lg.tensor(0.1, lg.float64)
    for given in (lr, 0.1):
        optimizer = lg.optim.SGD([{"params": x} for x in parameters(lg)], lr=given)
        schedulers = SCHEDULES[name](lr_scheduler, optimizer)
        steps = [[float(rate) for rate in rates(optimizer, schedulers, 1)[0][-2:]] for _ in range(12)]
        histories.append((steps, [float(group["lr"]) for group in optimizer.param_groups]))
    assert histories[0] == histories[1]
    assert lr.item() == histories[1][1][0]


def test_a_plateau_fills_a_tensor_rate():
    lr = lg.tensor(1.0)
    scheduler = lr_scheduler.ReduceLROnPlateau(lg.optim.SGD(parameters(lg), lr=lr), factor=0.5, patience=0)
    for _ in range(3):
        scheduler.step(1.0)
    assert lr.item() == 0.25 and "initial_lr" not in scheduler.optimizer.param_groups[0]


@pytest.mark.parametrize("epochs", [0, 2, 5])
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_scheduler_may_be_made_after_the_optimizer_is_loaded(name, epochs):
    optimizer, schedulers = start(lg, name)
    rates(optimizer, schedulers, epochs)
    other = lg.optim.SGD([{"params": x} for x in parameters(lg)])
    other.load_state_dict(optimizer.state_dict())
    resumed = SCHEDULES[name](lr_scheduler, other)
    for new, old in zip(resumed, schedulers, strict=True):
        new.load_state_dict(old.state_dict())
    assert rates(other, resumed, 6) == rates(optimizer, schedulers, 6)


def test_a_rate_set_by_hand_after_loading_stays():
    optimizer, (scheduler,) = start(lg, "linear")
    optimizer.load_state_dict(optimizer.state_dict())
    new = lr_scheduler.LinearLR(optimizer)
    optimizer.param_groups[0]["lr"] = 7
    new.load_state_dict(scheduler.state_dict())
    assert optimizer.param_groups[0]["lr"] == 7


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name", sorted(SCHEDULES.keys() - {"sequential", "chained", "restarts after a warm-up"})
)
def test_a_step_may_name_its_epoch(torch, name):
    def tell(lib):
        scheduler = start(lib, name)[1][0]
        return [scheduler.step(epoch) or scheduler.get_last_lr() for epoch in (3, None, 9, 1, None)]

    np.testing.assert_allclose(tell(lg), tell(torch), rtol=1e-12, atol=1e-15, equal_nan=False)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_subclass_sees_pytorchs_flags(torch):
    def tell(lib):
        class Own(lib.optim.lr_scheduler._LRScheduler):
            def get_lr(self):
                log.append(
                    (self._step_count, self.last_epoch, self._is_initial, self._get_lr_called_within_step)
                )
                return self.base_lrs

        log = []
        scheduler = Own(lib.optim.SGD(parameters(lib)))
        scheduler.step()
        scheduler.get_lr()
        return log, scheduler.state_dict()

    assert tell(lg) == tell(torch)


@pytest.mark.parametrize("last_epoch", [2**62, -2])
def test_the_start_of_a_sequence_has_a_limit(last_epoch):
    optimizer, stages = start(lg, "linear")
    with pytest.raises(ArgumentError, match="from -1 to 10000000"):
        lr_scheduler.SequentialLR(optimizer, stages, [], last_epoch)


@each_kind
def test_a_state_dict_that_is_held_before_the_first_step_is_the_one_that_is_filled(kind):
    weight = lg.ones(2, requires_grad=True)
    optimizer = getattr(lg.optim, kind)([weight], lr=0.1, **KINDS[kind])
    held = optimizer.state[weight]
    weight.sum().backward()
    optimizer.step()
    assert held and held is optimizer.state[weight]


@pytest.mark.parametrize("kind", ["Adam", "RMSprop"])
def test_the_step_count_is_a_tensor_that_a_wrapper_may_reset(kind):
    (weight,) = parameters(lg, 1)
    optimizer = getattr(lg.optim, kind)([weight])
    weight.sum().backward()
    optimizer.step()
    count = optimizer.state[weight]["step"]
    optimizer.step()
    assert count.item() == 2
    count.zero_()
    optimizer.step()
    assert optimizer.state[weight]["step"].item() == 1


@each_kind
def test_a_subclass_with_its_own_step_needs_none_of_the_stock_settings(kind):
    class Own(getattr(lg.optim, kind)):
        def __init__(self, params):
            lg.optim.Optimizer.__init__(self, params, {"lr": 0.1})

        def _init_group(self): ...

        def step(self): ...

    assert list(Own(parameters(lg)).param_groups[0]) == ["params", "lr"]
    with pytest.raises(UnsupportedError, match="_init_group"):
        type("Ignored", (getattr(lg.optim, kind),), {"_init_group": Own._init_group})
