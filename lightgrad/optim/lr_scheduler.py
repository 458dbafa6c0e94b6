"""Schedules for the learning rate. Call a scheduler's `step` after the optimizer's, each epoch or each step.

All but LambdaLR and the cyclic ones change the current rate by a factor, so several can act on one optimizer.
"""

from __future__ import annotations

import bisect
import inspect
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, SupportsFloat

from lightgrad.errors import ArgumentError
from lightgrad.optim._optimizer import Optimizer
from lightgrad.optim._settings import number, own_copy, set_setting

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

_LATEST_START = 10_000_000  # of a SequentialLR, which walks there one epoch at a time


def _rates(scheduler: LRScheduler) -> list[float]:
    return [number(group["lr"]) for group in scheduler.optimizer.param_groups]


def _held_rates(scheduler: LRScheduler) -> list[Any]:
    """As the groups hold them: numbers, or copies of tensors."""
    return [own_copy(group["lr"]) for group in scheduler.optimizer.param_groups]


def _set_rates(scheduler: LRScheduler, rates: Iterable[Any]) -> None:
    groups = scheduler.optimizer.param_groups
    filled: dict[int, float] = {}
    for group, rate in zip(groups, list(map(own_copy, rates)), strict=False):  # later groups keep theirs
        set_setting(group, "lr", rate, filled)
    scheduler._last_lr = _held_rates(scheduler)


def _expect_optimizer(scheduler: LRScheduler, optimizer: Optimizer) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{type(scheduler).__name__}: expected an Optimizer, got {type(optimizer).__name__}")
    return optimizer


class LRScheduler:
    """The base of all schedulers. A subclass defines `get_lr`, from `last_epoch` and `base_lrs`.

    To resume, make the scheduler as at first, and load the optimizer's state and the scheduler's.
    """

    _get_lr_called_within_step = False
    _is_initial = False  # true during the step that making the scheduler takes
    _step_count: int
    _last_lr: list[Any]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = _expect_optimizer(self, optimizer)
        for position, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", own_copy(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: last_epoch={last_epoch} needs 'initial_lr' in group {position}"
                )
        self.base_lrs: list[Any] = [own_copy(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        resumed, before = optimizer._resumed_rates, _rates(self)
        self._initial_step()
        if resumed is not None:
            optimizer._resumed_rates = resumed[0] if before == resumed[1] else before, _rates(self)

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def get_lr(self) -> list[float]:
        """The rate of each group for `last_epoch`, given that the groups hold those of the epoch before."""
        raise NotImplementedError(f"{type(self).__name__} defines no get_lr method")

    def get_last_lr(self) -> list[float]:
        """The rates that the latest step set."""
        return list(self._last_lr)

    def step(self, epoch: int | None = None) -> None:
        """Moves on by one epoch, or jumps to `epoch`."""
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        compute = self.get_lr if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr)
        self._get_lr_called_within_step = True
        try:
            _set_rates(self, compute())
        finally:
            self._get_lr_called_within_step = False
        self.optimizer._resumed_rates = None

    def state_dict(self) -> dict[str, Any]:
        """Everything but the optimizer."""
        return {key: value for key, value in vars(self).items() if key != "optimizer"}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes saved settings and progress. The current rates are part of the optimizer's state.

        If that was loaded before this scheduler was made, the first step's change to them is undone.
        """
        if (resumed := self.optimizer._resumed_rates) and resumed[0] != resumed[1] == _rates(self):
            _set_rates(self, resumed[0])
        vars(self).update(state_dict)


_LRScheduler = LRScheduler  # the name under which many libraries subclass it


def _expect_positive(scheduler: str, name: str, value: float) -> None:
    if not value > 0:
        raise ArgumentError(f"{scheduler}: {name} must be positive, got {value}")


def _paired(scheduler: LRScheduler, own: list[Any], saved: list[Any], what: str) -> list[tuple[Any, Any]]:
    if len(own) != len(saved):
        name = type(scheduler).__name__
        raise ArgumentError(f"{name}.load_state_dict: needs the state of {len(own)} {what}, got {len(saved)}")
    return list(zip(own, saved, strict=True))


def _decayed(rates: list[float], gamma: float, times: int) -> list[float]:
    return [rate * float(gamma) ** times for rate in rates]


def _for_each_group(scheduler: LRScheduler, optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    groups = len(_expect_optimizer(scheduler, optimizer).param_groups)
    values = list(value) if isinstance(value, Sequence) else [value] * groups
    if len(values) != groups:
        raise ArgumentError(
            f"{type(scheduler).__name__}: {groups} groups need as many {name}, got {len(values)}"
        )
    return values


def _annealing(scheduler: LRScheduler, strategy: str) -> Callable[[float], float]:
    """How much of the way is left, as a function of progress from 0 to 1."""
    if strategy not in ("cos", "linear"):
        name = type(scheduler).__name__
        raise ArgumentError(f"{name}: anneal_strategy must be 'cos' or 'linear', got {strategy!r}")
    return lambda progress: (1 + math.cos(math.pi * progress)) / 2 if strategy == "cos" else 1 - progress


def _attributes_of(function: Any) -> dict[str, Any] | None:
    """Functions are not saved, but the attributes of callable objects are."""
    return (
        None if function is None or inspect.isroutine(function) else dict(getattr(function, "__dict__", {}))
    )


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(epoch)`: one function, or one for each group."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = _for_each_group(self, optimizer, "functions", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lr_lambdas": list(map(_attributes_of, self.lr_lambdas))}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        pairs = _paired(self, self.lr_lambdas, state_dict["lr_lambdas"], "functions")
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})
        for factor, attributes in pairs:
            if attributes:
                vars(factor).update(attributes)


class MultiplicativeLR(LambdaLR):
    """Multiplies the rate by `lr_lambda(epoch)` every epoch."""

    def get_lr(self) -> list[float]:
        pairs = zip(_rates(self), self.lr_lambdas, strict=True)
        return [rate if self._is_initial else rate * factor(self.last_epoch) for rate, factor in pairs]


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        _expect_positive("StepLR", "step_size", step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        is_due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return [rate * self.gamma if is_due else rate for rate in _rates(self)]

    def _get_closed_form_lr(self) -> list[float]:
        return _decayed(self.base_lrs, self.gamma, self.last_epoch // self.step_size)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the epochs in `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(list(milestones)), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return _decayed(_rates(self), self.gamma, self.milestones.get(self.last_epoch, 0))

    def _get_closed_form_lr(self) -> list[float]:
        passed = sum(count for epoch, count in self.milestones.items() if epoch <= self.last_epoch)
        return _decayed(self.base_lrs, self.gamma, passed)


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return _decayed(_rates(self), self.gamma, 0 if self._is_initial else 1)

    def _get_closed_form_lr(self) -> list[float]:
        return _decayed(self.base_lrs, self.gamma, self.last_epoch)


class ConstantLR(LRScheduler):
    """Scales the rate by `factor` for the first `total_iters` epochs."""

    def __init__(
        self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1
    ) -> None:
        if not 0 <= factor <= 1:
            raise ArgumentError(f"ConstantLR: factor must be from 0 to 1, got {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        has_ended = self.last_epoch == self.total_iters and not self._is_initial
        return _decayed(_rates(self), self.factor, 1 if self.last_epoch == 0 else -has_ended)

    def _get_closed_form_lr(self) -> list[float]:
        return _decayed(self.base_lrs, self.factor, self.last_epoch < self.total_iters)


class PolynomialLR(LRScheduler):
    """Scales the rate by (1 - epoch / total_iters) ** power."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        left = self.total_iters - self.last_epoch
        factor = 1 if self._is_initial or left < 0 else (left / (left + 1)) ** self.power
        return [rate * factor for rate in _rates(self)]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * max(1 - self.last_epoch / self.total_iters, 0) ** self.power for base in self.base_lrs]


class LinearLR(LRScheduler):
    """Scales the rate by a factor that goes from `start_factor` to `end_factor` in `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ArgumentError(
                f"LinearLR: start_factor must be in (0, 1] and end_factor in [0, 1], got {start_factor} and "
                f"{end_factor}"
            )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _linear_factor(self, epoch: int) -> float:
        progress = epoch / self.total_iters
        return (1 - progress) * self.start_factor + progress * self.end_factor

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return [rate * self.start_factor for rate in _rates(self)]
        if self._is_initial or self.last_epoch > self.total_iters:  # just resumed, or finished
            return _rates(self)
        change = self._linear_factor(self.last_epoch) / self._linear_factor(self.last_epoch - 1)
        return [rate * change for rate in _rates(self)]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self._linear_factor(min(self.last_epoch, self.total_iters)) for base in self.base_lrs]


class CosineAnnealingLR(LRScheduler):
    """Follows a cosine from the initial rate down to `eta_min` in `T_max` epochs, and then up again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        _expect_positive("CosineAnnealingLR", "T_max", T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _cosine_height(self, epoch: int) -> float:
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2

    def get_lr(self) -> list[float]:
        if self._is_initial:
            return _rates(self)
        floor, height, previous = (
            self.eta_min,
            self._cosine_height(self.last_epoch),
            self._cosine_height(self.last_epoch - 1),
        )
        if previous == 0:  # no factor leads up from the bottom
            return [
                rate + (base - floor) * height
                for rate, base in zip(_rates(self), self.base_lrs, strict=False)
            ]
        return [floor + (rate - floor) * height / previous for rate in _rates(self)]

    def _get_closed_form_lr(self) -> list[float]:
        height = self._cosine_height(self.last_epoch)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """A cosine down to `eta_min` in `T_0` epochs, again and again, each time `T_mult` times as slowly."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if not all(isinstance(count, int) and count > 0 for count in (T_0, T_mult)):
            raise ArgumentError(
                f"{type(self).__name__}: T_0 and T_mult must be positive ints, got {T_0} and {T_mult}"
            )
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        height = _annealing(self, "cos")(self.T_cur / self.T_i)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Moves on by one epoch, or jumps to `epoch`, which may have a fraction."""
        if epoch is None and self.last_epoch >= 0:
            epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        else:
            if not 0 <= (epoch := epoch or 0) < math.inf:
                raise ArgumentError(f"{type(self).__name__}: the epoch must be at least 0, got {epoch}")
            self.T_cur, self.T_i = epoch % self.T_0 if self.T_mult == 1 else epoch, self.T_0
            while self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        super().step(math.floor(epoch))


class _WithMomentum(LRScheduler):
    """With `cycle_momentum`, the momentum, or the first of `betas`, falls as the rate rises."""

    def _start_momentum(
        self, optimizer: Optimizer, cycle: bool, base: Any, top: Any, last_epoch: int
    ) -> None:
        self.cycle_momentum = cycle
        if not cycle:
            return
        if not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ArgumentError(
                f"{type(self).__name__}: cycle_momentum needs an optimizer with momentum or betas"
            )
        self.use_beta1 = "betas" in optimizer.defaults
        self.base_momentums = _for_each_group(self, optimizer, "base_momentum", base)
        self.max_momentums = _for_each_group(self, optimizer, "max_momentum", top)
        if last_epoch == -1:
            _fill_groups(optimizer, base_momentum=self.base_momentums, max_momentum=self.max_momentums)

    def _set_momentum(self, group: dict[str, Any], value: float) -> None:
        group.update({"betas": (value, *group["betas"][1:])} if self.use_beta1 else {"momentum": value})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if self.optimizer._resumed_rates and self.last_epoch > 0:
            self.get_lr()  # which undoes the first step's change to a loaded momentum


def _fill_groups(optimizer: Optimizer, **settings: list[Any]) -> None:
    for key, values in settings.items():
        filled: dict[int, float] = {}
        for group, value in zip(optimizer.param_groups, values, strict=True):
            set_setting(group, key, value, filled)


class CyclicLR(_WithMomentum):
    """Goes from `base_lr` to `max_lr` and back in lines, whose height `mode` or `scale_fn` scales."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ArgumentError(
                f"CyclicLR: mode must be 'triangular', 'triangular2' or 'exp_range', got {mode!r}"
            )
        _expect_positive("CyclicLR", "step_size_up", step_size_up)
        bases = _for_each_group(self, optimizer, "base_lr", base_lr)
        self.max_lrs = _for_each_group(self, optimizer, "max_lr", max_lr)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom = mode, gamma, scale_fn
        self.scale_mode = scale_mode if scale_fn else "iterations" if mode == "exp_range" else "cycle"
        self._start_momentum(optimizer, cycle_momentum, base_momentum, max_momentum, last_epoch)
        for group, base in zip(optimizer.param_groups, bases, strict=True):
            group.setdefault("initial_lr", base)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = bases

    def scale_fn(self, x: float) -> Any:
        if self._scale_fn_custom:
            return self._scale_fn_custom(x)
        return (
            self.gamma**x if self.mode == "exp_range" else 0.5 ** (x - 1) if self.mode == "triangular2" else 1
        )

    def get_lr(self) -> list[float]:
        cycles, phase = divmod(self.last_epoch / self.total_size, 1)
        height = phase / self.step_ratio if phase <= self.step_ratio else (1 - phase) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            bounds = zip(self.base_momentums, self.max_momentums, strict=True)
            for group, (base, top) in zip(self.optimizer.param_groups, bounds, strict=False):
                self._set_momentum(group, top - (top - base) * height)
        return [base + (top - base) * height for base, top in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_scale_fn_custom": _attributes_of(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})
        if attributes := state_dict["_scale_fn_custom"]:
            vars(self._scale_fn_custom).update(attributes)


class OneCycleLR(_WithMomentum):
    """Rises from `max_lr / div_factor` to `max_lr`, and falls to its start over `final_div_factor`."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        if not all(isinstance(count, int) and count > 0 for count in counts):
            raise ArgumentError(
                f"OneCycleLR: total_steps, or epochs and steps_per_epoch, must be ints > 0, got {counts}"
            )
        if not 0 <= pct_start <= 1:
            raise ArgumentError(f"OneCycleLR: pct_start must be from 0 to 1, got {pct_start}")
        _annealing(self, anneal_strategy)
        self.total_steps, self._anneal_func_type = math.prod(counts), anneal_strategy
        # Each turn is a step, and the keys under which the groups hold the rate and the momentum there.
        rise, first = float(pct_start * self.total_steps) - 1, ("initial_lr", "max_momentum")
        turns = [(0, *first), (rise, "max_lr", "base_momentum"), (2 * rise, *first)][
            : 3 if three_phase else 2
        ]
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": b[0], "start_lr": a[1], "end_lr": b[1], "start_momentum": a[2], "end_momentum": b[2]}
            for a, b in itertools.pairwise([*turns, (self.total_steps - 1, "min_lr", "max_momentum")])
        ]
        tops = _for_each_group(self, optimizer, "max_lr", max_lr)
        self._start_momentum(optimizer, cycle_momentum, base_momentum, max_momentum, last_epoch)
        if last_epoch == -1:
            starts = [top / div_factor for top in tops]
            _fill_groups(
                optimizer, initial_lr=starts, max_lr=tops, min_lr=[x / final_div_factor for x in starts]
            )
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ArgumentError(
                f"OneCycleLR: stepped {self.last_epoch} times, but total_steps is {self.total_steps}"
            )
        start = 0.0
        for phase in self._schedule_phases:
            if self.last_epoch <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start = phase["end_step"]
        length = phase["end_step"] - start
        left = _annealing(self, self._anneal_func_type)((self.last_epoch - start) / length if length else 1)

        def annealed(group: dict[str, Any], what: str) -> Any:
            first, last = group[phase[f"start_{what}"]], group[phase[f"end_{what}"]]
            return last + (first - last) * left

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            self._set_momentum(group, annealed(group, "momentum"))
        return [annealed(group, "lr") for group in self.optimizer.param_groups]


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for more than `patience` epochs.

    Call `step(metric)`. To improve is to fall (with `mode` "max", to rise) by more than `threshold`: a share
    of the best value, or with `threshold_mode` "abs" an amount. `cooldown` epochs after a cut do not count.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ArgumentError(
                f"ReduceLROnPlateau: mode must be 'min' or 'max' and threshold_mode 'rel' or 'abs', got "
                f"{mode!r} and {threshold_mode!r}"
            )
        if not 0 <= factor < 1:
            raise ArgumentError(f"ReduceLROnPlateau: factor must be in [0, 1), got {factor}")
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.factor, self.patience, self.cooldown, self.eps = factor, patience, cooldown, eps
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.min_lrs = list(min_lr) if isinstance(min_lr, Sequence) else []
        self.optimizer = _expect_optimizer(self, optimizer)
        self._fit_min_lrs()
        self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch, self._last_lr = 0, _held_rates(self)
        self._reset()

    def _reset(self) -> None:
        self.best = self.mode_worse
        self.num_bad_epochs = self.cooldown_counter = 0

    def _fit_min_lrs(self) -> None:
        groups = len(self.optimizer.param_groups)
        if len(self.min_lrs) == groups:
            return
        if self.default_min_lr is None:
            raise ArgumentError(f"ReduceLROnPlateau: {groups} groups need as many min_lr, got {self.min_lrs}")
        self.min_lrs = [self.default_min_lr] * groups

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def _is_better(self, a: float, best: float) -> bool:
        change = -self.threshold if self.mode == "min" else self.threshold
        bar = best * (1 + change) if self.threshold_mode == "rel" else best + change
        return a < bar if self.mode == "min" else a > bar

    def _reduce_lr(self, epoch: int) -> None:
        rates = _rates(self)
        cut = [max(rate * self.factor, floor) for rate, floor in zip(rates, self.min_lrs, strict=True)]
        _set_rates(self, [new if old - new > self.eps else old for old, new in zip(rates, cut, strict=True)])

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Moves on by one epoch, in which the metric had this value."""
        value = float(number(metrics))
        self._fit_min_lrs()
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._is_better(value, self.best):
            self.best, self.num_bad_epochs = value, 0
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = _held_rates(self)


class _Combined(LRScheduler):
    def _hold(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
        if any(scheduler.optimizer is not optimizer for scheduler in schedulers):
            raise ArgumentError(f"{type(self).__name__}: all its schedulers must belong to its optimizer")
        if any(isinstance(scheduler, ReduceLROnPlateau) for scheduler in schedulers):
            raise ArgumentError(f"{type(self).__name__}: it has no metric to give to a ReduceLROnPlateau")
        self._schedulers = list(schedulers)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [part.state_dict() for part in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        pairs = _paired(self, self._schedulers, state_dict["_schedulers"], "schedulers")
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})
        for scheduler, state in pairs:
            scheduler.load_state_dict(state)


class ChainedScheduler(_Combined):
    """Steps several schedulers at once."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        if not schedulers:
            raise ArgumentError("ChainedScheduler: needs at least one scheduler")
        self.optimizer = optimizer or schedulers[0].optimizer
        self._hold(self.optimizer, schedulers)
        self.base_lrs, self._last_lr = schedulers[0].base_lrs, _held_rates(self)

    def _initial_step(self) -> None:
        """Starts again, as a stage of a SequentialLR."""
        for scheduler in self._schedulers:
            scheduler.last_epoch = -1
            scheduler._initial_step()
        self._last_lr = _held_rates(self)

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = _held_rates(self)


class SequentialLR(_Combined):
    """Runs schedulers one after another. At each milestone the next begins, from the initial rate."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        if len(milestones) != len(schedulers) - 1 or list(milestones) != sorted(milestones):
            raise ArgumentError(
                f"SequentialLR: needs a milestone, in order, between each two of its {len(schedulers)} "
                f"schedulers, got {list(milestones)}"
            )
        self._hold(optimizer, schedulers)
        if not -1 <= last_epoch <= _LATEST_START:
            raise ArgumentError(
                f"SequentialLR: last_epoch must be from -1 to {_LATEST_START}, got {last_epoch}"
            )
        self._milestones = list(milestones)
        super().__init__(optimizer, last_epoch)

    def _initial_step(self) -> None:
        """Walks up to the first epoch, which also undoes what the schedulers did when they were made."""
        first, self.last_epoch, self._step_count = self.last_epoch + 1, -1, 0
        for _ in range(first + 1):
            self.step()

    def step(self) -> None:  # type: ignore[override]
        """Moves on by one epoch. It cannot jump, since each stage builds on its own earlier rates."""
        super().step()

    def get_lr(self) -> list[float]:
        stage = bisect.bisect_right(self._milestones, self.last_epoch)
        scheduler = self._schedulers[stage]
        if self.last_epoch in (0, *self._milestones):
            _set_rates(scheduler, scheduler.base_lrs)
            scheduler.last_epoch = -1
            scheduler._initial_step()
        else:
            scheduler.step()
        return scheduler.get_last_lr()
