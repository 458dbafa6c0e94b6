"""The loop of the optimizers that update each element by a formula of its own history."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias

from lightgrad._core.kernels.dtypes import float16, float32, float64, get_default_dtype
from lightgrad._core.ops.views import view_as_real
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.ops.basics import widened
from lightgrad.ops.creation import full, full_like
from lightgrad.optim._optimizer import Optimizer
from lightgrad.optim._settings import Group, check_settings, new_count, number
from lightgrad.tensor import Tensor

Settings: TypeAlias = SimpleNamespace
State: TypeAlias = SimpleNamespace


class ElementwiseOptimizer(Optimizer):
    """A subclass says what it remembers and gives the formula, which sees real tensors of 32 bits or more."""

    def _check_param_group(self, group: Group) -> None:
        check_settings(self, group, "lr", "eps", "weight_decay")

    def _first_element_state(self, group: Group) -> dict[str, float]:
        """What is remembered of each element, and its first value."""
        raise NotImplementedError

    def _first_scalar_state(self, group: Group) -> dict[str, float]:
        """The same for each parameter as a whole."""
        return {}

    def _descend_elements(self, x: Tensor, grad: Tensor, state: State, settings: Settings) -> None:
        """Updates `x` and the state in place. `state.step` counts this step, and `grad` has the decay."""
        raise NotImplementedError

    def _param_state_keys(self, group: Group, state: Mapping[str, Any]) -> list[str]:
        return ["step", *self._first_element_state(group)]

    def _completed_state(self, parameter: Tensor, group: Group, firsts: dict[str, float]) -> dict[str, Any]:
        state: dict[str, Any] = self.state[parameter]
        if "step" not in state:
            state["step"] = new_count(0)
            dtype = float64 if get_default_dtype() is float64 else float32
            for key, first in self._first_scalar_state(group).items():
                state[key] = full((), number(first), dtype=dtype, device="cpu")
        for key, first in firsts.items():
            if key not in state:  # the squares of ordinary gradients are too small for float16
                state[key] = full_like(parameter, 0, dtype=float32 if parameter.dtype is float16 else None)
                real_parts(state[key]).fill_(number(first))
        return state

    def _descend_param_group(self, group: Group) -> None:
        settings = Settings(
            **{key: _plain(group[key]) for key in group if key not in ("params", "param_names")}
        )
        firsts, scalars = self._first_element_state(group), self._first_scalar_state(group)
        decay = number(group.get("weight_decay", 0))
        with no_grad():
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                held = self._completed_state(parameter, group, firsts)
                held["step"] += 1
                stored = [real_parts(parameter), *[real_parts(held[key]) for key in firsts]]
                x, *elements = computed = list(map(widened, stored))
                grad = widened(real_parts(-parameter.grad if group["maximize"] else parameter.grad))
                if decay and group.get("decoupled_weight_decay"):
                    x.mul_(1 - settings.lr * decay)
                elif decay:
                    grad = grad.add(x, alpha=decay)
                state = dict(zip(firsts, elements, strict=True)) | {key: held[key] for key in scalars}
                self._descend_elements(x, grad, State(step=number(held["step"]), **state), settings)
                for narrow, wide in zip(stored, computed, strict=True):
                    if narrow is not wide:
                        narrow.copy_(wide)


def real_parts(x: Tensor) -> Tensor:
    """Each part of a complex element counts as an element."""
    return view_as_real(x) if x.is_complex() else x


def _plain(setting: Any) -> Any:
    return tuple(map(number, setting)) if isinstance(setting, tuple | list) else number(setting)


def blend(average: Tensor, latest: Tensor, kept: float) -> Tensor:
    """Moves a running average on, in place."""
    return average.mul_(kept).add_(latest, alpha=1 - kept)
