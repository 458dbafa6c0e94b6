"""Schedules for the learning rate. Call a scheduler's `step` after the optimizer's, each epoch or each step.

All but LambdaLR change the current rate by a factor, so several can act on one optimizer.
"""

from __future__ import annotations

import bisect
import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, SupportsFloat

from lightgrad.errors import ArgumentError
from lightgrad.optim._optimizer import Optimizer
from lightgrad.optim._settings import number, own_copy, set_setting

__all__ = [
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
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


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(epoch)`: one function, or one for each group."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        groups = len(optimizer.param_groups)
        self.lr_lambdas = list(lr_lambda) if isinstance(lr_lambda, Sequence) else [lr_lambda] * groups
        if len(self.lr_lambdas) != groups:
            raise ArgumentError(
                f"LambdaLR: {groups} groups need as many functions, got {len(self.lr_lambdas)}"
            )
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]

    def state_dict(self) -> dict[str, Any]:
        """Functions are not saved, but the attributes of callable objects are."""
        attributes = [
            None if inspect.isroutine(factor) else dict(getattr(factor, "__dict__", {}))
            for factor in self.lr_lambdas
        ]
        return super().state_dict() | {"lr_lambdas": attributes}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        pairs = _paired(self, self.lr_lambdas, state_dict["lr_lambdas"], "functions")
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})
        for factor, attributes in pairs:
            if attributes:
                vars(factor).update(attributes)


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


class SequentialLR(LRScheduler):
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
        if any(scheduler.optimizer is not optimizer for scheduler in schedulers):
            raise ArgumentError("SequentialLR: all its schedulers must belong to its optimizer")
        if any(isinstance(scheduler, ReduceLROnPlateau) for scheduler in schedulers):
            raise ArgumentError("SequentialLR: it has no metric to give to a ReduceLROnPlateau")
        if not -1 <= last_epoch <= _LATEST_START:
            raise ArgumentError(
                f"SequentialLR: last_epoch must be from -1 to {_LATEST_START}, got {last_epoch}"
            )
        self._schedulers, self._milestones = list(schedulers), list(milestones)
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

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [part.state_dict() for part in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        pairs = _paired(self, self._schedulers, state_dict["_schedulers"], "schedulers")
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})
        for scheduler, state in pairs:
            scheduler.load_state_dict(state)
