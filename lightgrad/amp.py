"""Mixed precision: products in 16 bits, with float32 weights."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Self

from lightgrad import cuda
from lightgrad._core.factories import full
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import current_modes, swap_modes
from lightgrad.errors import ArgumentError, AutogradError, DTypeError
from lightgrad.tensor import Tensor

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

_USUAL_DTYPE = {"cpu": dtypes.bfloat16, "cuda": dtypes.float16}


def is_autocast_available(device_type: str) -> bool:
    return device_type in _USUAL_DTYPE


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return device_type in current_modes()[1]


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    return current_modes()[1].get(device_type) or _USUAL_DTYPE[device_type]


class autocast:
    """A block or a decorator in which this thread's products, convolutions and attention on one type of
    device run in `dtype`, and its losses in float32. `cache_enabled` has no effect."""

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if enabled and not is_autocast_available(device_type):
            raise ArgumentError(f"autocast: device_type must be 'cpu' or 'cuda', got {device_type!r}")
        self.device = device_type
        self.fast_dtype = (dtype or get_autocast_dtype(device_type)) if enabled else None
        if self.fast_dtype is dtypes.float32 and device_type == "cpu":  # as in PyTorch, this means "off"
            self.fast_dtype = None
        if self.fast_dtype not in (None, dtypes.float32, *dtypes.NARROW_FLOATS):
            raise DTypeError(f"autocast: dtype must be bfloat16 or float16, got {dtype}")
        self._outer: list[dict[str, dtypes.dtype]] = []

    def __enter__(self) -> Self:
        place, outer = current_modes()
        inner = outer | {self.device: self.fast_dtype}
        swap_modes((place, {name: dtype for name, dtype in inner.items() if dtype is not None}))
        self._outer.append(outer)
        return self

    def __exit__(self, *exception: object) -> None:
        swap_modes((current_modes()[0], self._outer.pop()))

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with autocast(self.device, self.fast_dtype, self.fast_dtype is not None):
                return function(*args, **kwargs)

        return call


def custom_fwd(fwd: Any = None, *, device_type: str, cast_inputs: dtypes.dtype | None = None) -> Any:
    """For a Function's forward. With `cast_inputs`, autocast only converts its floating operands to that."""
    if fwd is None:
        return partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def cast(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(cast, x))
        is_eligible = isinstance(x, Tensor) and x.is_floating_point() and x.dtype is not dtypes.float64
        return x.to(cast_inputs) if is_eligible and x.device.type == device_type else x

    @wraps(fwd)
    def forward(ctx: Any, *args: Any) -> Any:
        narrow = current_modes()[1].get(device_type)
        ctx._autocast_dtype = narrow if cast_inputs is None else None
        with autocast(device_type, narrow, ctx._autocast_dtype is not None):
            return fwd(ctx, *(args if narrow is ctx._autocast_dtype else cast(args)))

    return forward


def custom_bwd(bwd: Any = None, *, device_type: str) -> Any:
    """For a Function's backward, which then runs under the autocast of its `custom_fwd`."""
    if bwd is None:
        return partial(custom_bwd, device_type=device_type)

    @wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with autocast(device_type, ctx._autocast_dtype, ctx._autocast_dtype is not None):
            return bwd(ctx, *grads)

    return backward


class GradScaler:
    """Multiplies the loss so that float16 gradients do not vanish, and skips a step if they overflow."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if not (growth_factor > 1 > backoff_factor):
            raise ArgumentError("GradScaler: growth_factor must be above 1, and backoff_factor below it")
        self._enabled = enabled and (device != "cuda" or cuda.is_available())
        self._state: dict[str, Any] = {
            "scale": init_scale,
            "growth_factor": growth_factor,
            "backoff_factor": backoff_factor,
            "growth_interval": growth_interval,
            "_growth_tracker": 0,  # good steps in a row
        }
        self._is_finite: dict[int, bool] = {}  # for each optimizer that was unscaled since the last update

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return float(self._state["scale"]) if self._enabled else 1.0

    def scale(self, outputs: Any) -> Any:
        if not self._enabled:
            return outputs
        if not isinstance(outputs, Tensor):
            return type(outputs)(map(self.scale, outputs))
        return outputs * full((), self.get_scale(), dtype=dtypes.float32, device=outputs.device)

    def unscale_(self, optimizer: Any) -> None:
        if not self._enabled:
            return
        if id(optimizer) in self._is_finite:
            raise AutogradError("unscale_: this optimizer was unscaled already; call update() first")
        parameters = (x for group in optimizer.param_groups for x in group["params"])
        grads = [x.grad.detach().mul_(1 / self.get_scale()) for x in parameters if x.grad is not None]
        self._is_finite[id(optimizer)] = all(grad.isfinite().all() for grad in grads)

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if self._enabled and "closure" in kwargs:
            raise ArgumentError("GradScaler.step: a closure would compute scaled gradients again")
        if id(optimizer) not in self._is_finite:
            self.unscale_(optimizer)
        return optimizer.step(*args, **kwargs) if self._is_finite.get(id(optimizer), True) else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        state, is_finite = self._state, all(self._is_finite.values())
        self._is_finite.clear()
        if new_scale is not None:
            state["scale"] = float(new_scale)
        elif not is_finite:
            state.update(scale=state["scale"] * state["backoff_factor"], _growth_tracker=0)
        elif state["_growth_tracker"] + 1 < state["growth_interval"]:
            state["_growth_tracker"] += 1
        else:
            grown = state["scale"] * state["growth_factor"]
            state.update(scale=grown if grown < 2.0**128 else state["scale"], _growth_tracker=0)

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state) if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._enabled:
            self._state = {name: state_dict[name] for name in self._state}
