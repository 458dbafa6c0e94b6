import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, TypeAlias

import lightgrad
from lightgrad._core.ops.optimizer import clear_grads
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.tensor import Tensor

Group: TypeAlias = dict[str, Any]
Parameters: TypeAlias = Iterable[Tensor] | Iterable[Group]


class Optimizer:
    """The base of all optimizers. A subclass passes its default settings here and overrides `step`.

    `param_groups` is a list of dicts, each with its "params" and its settings, which may be changed between
    steps. `state` maps a parameter to a dict of whatever the optimizer remembers about it.
    """

    _counts_steps: ClassVar[bool] = False  # whether `state` has an integer "step"

    def __init__(self, params: Parameters, defaults: Group) -> None:
        self.defaults = defaults
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[Group] = []
        entries = self._ordered(params)
        if not entries:
            raise ArgumentError(f"{type(self).__name__}: got an empty parameter list")
        for group in entries if isinstance(entries[0], dict) else [{"params": entries}]:
            self.add_param_group(group)

    def _ordered(self, params: Iterable[Any]) -> list[Any]:
        # A tensor would be iterated by rows, and a set's order would not match a saved state's.
        if isinstance(params, Tensor | set | frozenset):
            raise TypeError(
                f"{type(self).__name__}: params must be a sequence, got a {type(params).__name__}"
            )
        if not isinstance(params, Iterable) and hasattr(params, "parameters"):
            raise TypeError(f"{type(self).__name__}: pass model.parameters(), not the model")
        return list(params)

    def add_param_group(self, param_group: Group) -> None:
        name = type(self).__name__
        if not isinstance(param_group, dict):
            raise TypeError(f"{name}: a parameter group must be a dict, got {type(param_group).__name__}")
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else self._ordered(given)
        seen = {id(parameter) for parameter in self._all_parameters()}
        for position, parameter in enumerate(params):
            if not isinstance(parameter, Tensor):
                raise TypeError(f"{name}: can only optimize Tensors, got {type(parameter).__name__}")
            if not parameter.is_leaf:
                raise ArgumentError(f"{name}: parameter {position} is the result of an op, not a leaf")
            if id(parameter) in seen:
                raise ArgumentError(
                    f"{name}: parameter {position}, of shape {tuple(parameter.shape)}, is listed twice"
                )
            seen.add(id(parameter))
        group = {**self.defaults, **param_group, "params": params}
        self._check_settings(group)
        self.param_groups.append(group)

    def _all_parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _check_settings(self, group: Group) -> None:
        """Raises if the group has a setting that the optimizer cannot take."""

    def _check_not_negative(self, group: Group, *settings: str) -> None:
        for setting in settings:
            if not group[setting] >= 0:
                raise ArgumentError(
                    f"{type(self).__name__}: {setting} must be at least 0, got {group[setting]}"
                )

    def _elementwise_state(self, group: Group) -> list[str]:
        """The entries of `state` that have their parameter's shape, to be checked on loading."""
        return []

    @staticmethod
    def _descent_gradient(parameter: Tensor, group: Group) -> Tensor:
        """The parameter's gradient, with the settings "maximize" and "weight_decay" applied."""
        assert parameter.grad is not None
        grad = -parameter.grad if group["maximize"] else parameter.grad
        return grad.add(parameter, alpha=group["weight_decay"]) if group["weight_decay"] else grad

    def zero_grad(self, set_to_none: bool = True) -> None:
        if set_to_none:
            for group in self.param_groups:
                clear_grads(group["params"])
            return
        for parameter in self._all_parameters():
            if parameter.grad is not None:
                parameter.grad = lightgrad.zeros_like(parameter)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient. Calls `closure` first, and returns its result."""
        loss = None
        if closure is not None:
            with lightgrad.enable_grad():
                loss = closure()
        for group in self.param_groups:
            self._update(group)
        return loss

    def _update(self, group: Group) -> None:
        raise NotImplementedError(f"{type(self).__name__} defines no step method")

    def state_dict(self) -> dict[str, Any]:
        """Settings and state in PyTorch's layout: parameters are numbered, and tensors are not copied."""
        numbers = itertools.count()
        groups = [
            {**group, "params": [next(numbers) for _ in group["params"]]} for group in self.param_groups
        ]
        state = {
            number: dict(self.state[parameter])
            for number, parameter in enumerate(self._all_parameters())
            if self.state.get(parameter)
        }
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes a copy of saved settings and state. If anything does not fit, nothing is changed."""
        caller = f"{type(self).__name__}.load_state_dict"
        saved_groups = state_dict["param_groups"]
        sizes = [len(group["params"]) for group in self.param_groups]
        saved_sizes = [len(group["params"]) for group in saved_groups]
        if saved_sizes != sizes:
            raise ArgumentError(f"{caller}: needs parameter groups of sizes {sizes}, got {saved_sizes}")

        groups = [
            {**self.defaults, **saved, "params": group["params"]}
            for group, saved in zip(self.param_groups, saved_groups, strict=True)
        ]
        for group in groups:
            self._check_settings(group)
        parameters = {
            number: (parameter, group)
            for group, saved in zip(groups, saved_groups, strict=True)
            for number, parameter in zip(saved["params"], group["params"], strict=True)
        }
        state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        for number, saved in state_dict["state"].items():
            if number not in parameters:
                raise ArgumentError(f"{caller}: has state for parameter {number!r}, which is in no group")
            if saved:
                parameter, group = parameters[number]
                state[parameter] = self._restored(f"{caller}: parameter {number}", parameter, group, saved)
        self.param_groups, self.state = groups, state

    def _restored(
        self, place: str, parameter: Tensor, group: Group, saved: Mapping[str, Any]
    ) -> dict[str, Any]:
        for key in self._elementwise_state(group):
            found = tuple(saved[key].shape) if isinstance(saved.get(key), Tensor) else None
            if found != tuple(parameter.shape):
                raise ShapeError(f"{place} needs {key} of shape {tuple(parameter.shape)}, got {found}")
        state = dict(saved)
        for key, value in saved.items():
            if isinstance(value, Tensor):
                follows_parameter = value.dtype.is_floating_point and key != "step"  # as in PyTorch
                dtype = parameter.dtype if follows_parameter else value.dtype
                state[key] = value.detach().to(parameter.device, dtype).clone()
        if self._counts_steps:
            if "step" not in saved:
                raise ArgumentError(f"{place} has no step count")
            state["step"] = int(saved["step"])  # PyTorch keeps it in a tensor
        return state

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])
