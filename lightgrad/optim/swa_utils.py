"""Averages of a model's weights over training: equal (SWA) or exponential (EMA)."""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lightgrad._core.kernels.devices import device as Device
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import ArgumentError
from lightgrad.interop.data import tensor
from lightgrad.nn._module import Module
from lightgrad.nn._normalization import _BatchNorm
from lightgrad.optim._optimizer import Optimizer
from lightgrad.optim.lr_scheduler import LRScheduler, _annealing, _fill_groups, _for_each_group, _rates
from lightgrad.tensor import Tensor

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

# Each takes the average so far, the latest value, and how many values the average holds.
Average = Callable[[Tensor, Tensor, Any], Tensor]
ListAverage = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


@no_grad()
def _swa(average: Tensor, latest: Tensor, count: Any) -> Any:
    return average + (latest - average) / (count + 1)


@no_grad()
def _ema(decay: float, average: Tensor, latest: Tensor, count: Any) -> Tensor:
    if average.is_floating_point():
        return average.lerp(latest, 1 - decay)
    return decay * average + (1 - decay) * latest


def get_swa_avg_fn() -> Average:
    return _swa


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    if not 0 <= decay <= 1:
        raise ArgumentError(f"get_ema_avg_fn: decay must be from 0 to 1, got {decay}")
    return functools.partial(_ema, decay)


def _in_place(rule: Average, averages: Sequence[Tensor], values: Sequence[Tensor], count: Any) -> None:
    with no_grad():
        for average, latest in zip(averages, values, strict=True):
            average.copy_(rule(average, latest, count))


def get_swa_multi_avg_fn() -> ListAverage:
    return functools.partial(_in_place, get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> ListAverage:
    return functools.partial(_in_place, get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of a model, whose parameters average those given to `update_parameters`.

    Buffers are averaged too with `use_buffers`, and else copied.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Device | str | None = None,
        avg_fn: Average | None = None,
        multi_avg_fn: ListAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn and multi_avg_fn:
            raise ArgumentError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        parameters: list[Any] = list(zip(self.module.parameters(), model.parameters(), strict=True))
        buffers = list(zip(self.module.buffers(), model.buffers(), strict=True))
        averaged, copied = (parameters + buffers, []) if self.use_buffers else (parameters, buffers)
        if not self.n_averaged:
            averaged, copied = [], parameters + buffers
        for own, latest in copied:
            own.copy_(latest)
        kinds: dict[Any, list[tuple[Tensor, Tensor]]] = {}  # a multi_avg_fn expects lists of one kind
        for own, latest in averaged:
            kinds.setdefault((own.device, own.dtype), []).append(
                (own.detach(), latest.detach().to(own.device))
            )
        update = self.multi_avg_fn or functools.partial(_in_place, self.avg_fn or _swa)
        for (device, _), pairs in kinds.items():
            update([own for own, _ in pairs], [latest for _, latest in pairs], self.n_averaged.to(device))
        self.n_averaged += 1


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Device | str | None = None) -> None:
    """Measures the BatchNorm layers' running statistics anew, over the first element of each batch."""
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    for layer in momenta:
        layer.reset_running_stats()
        layer.momentum = None
    try:
        model.train()
        for batch in loader:
            inputs = batch[0] if isinstance(batch, list | tuple) else batch
            model(inputs if device is None else inputs.to(device))
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Moves the rate to `swa_lr` in `anneal_epochs` epochs, and keeps it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ArgumentError(f"SWALR: anneal_epochs must be an int of at least 0, got {anneal_epochs}")
        _annealing(self, anneal_strategy)
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        _fill_groups(optimizer, swa_lr=_for_each_group(self, optimizer, "swa_lr", swa_lr))
        super().__init__(optimizer, last_epoch)

    def _way_left(self, step: int) -> float:
        progress = min(max(step / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1
        return _annealing(self, self._anneal_strategy)(progress)

    def get_lr(self) -> list[float]:
        before = self._way_left(self._step_count - 2)
        kept = self._way_left(self._step_count - 1) / before if before else 0
        targets = [group["swa_lr"] for group in self.optimizer.param_groups]
        return [target + (rate - target) * kept for rate, target in zip(_rates(self), targets, strict=True)]
