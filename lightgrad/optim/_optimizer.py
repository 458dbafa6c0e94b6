import functools
import inspect
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from lightgrad._core.ops.optimizer import clear_grads
from lightgrad._core.tensor.watching import call_live
from lightgrad.autograd.grad_mode import enable_grad
from lightgrad.errors import ArgumentError, UnsupportedError
from lightgrad.optim import _loading
from lightgrad.optim._settings import Group, number, required
from lightgrad.tensor import Tensor
from lightgrad.utils._gradients import fill_grads_with_zero
from lightgrad.utils._hooks import Hook, Hooks, RemovableHandle, add_hook

Parameters: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]


_global_pre_hooks: Hooks = OrderedDict()
_global_post_hooks: Hooks = OrderedDict()


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """`register_step_pre_hook` for all optimizers. It runs before their own hooks."""
    return add_hook(_global_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """`register_step_post_hook` for all optimizers. It runs after their own hooks."""
    return add_hook(_global_post_hooks, hook)


class _HookTable:
    """Made on first use, since wrappers often skip `Optimizer.__init__`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, optimizer: object, owner: type) -> Hooks:
        hooks: Hooks = OrderedDict()
        if optimizer is not None:
            object.__setattr__(optimizer, self._name, hooks)
        return hooks


def _with_step_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def hooked(self: "Optimizer", /, *args: Any, **kwargs: Any) -> Any:
        before, after = self._optimizer_step_pre_hooks, self._optimizer_step_post_hooks
        if not (before or after or _global_pre_hooks or _global_post_hooks) or self._inside_step:
            return step(self, *args, **kwargs) if args or kwargs else step(self)  # which is quicker
        args = (self, *args)
        self._inside_step = True  # `super().step()` must not run them again
        try:
            for hook in [*_global_pre_hooks.values(), *before.values()]:
                if (replaced := hook(self, args, kwargs)) is not None:
                    if not isinstance(replaced, tuple) or len(replaced) != 2:
                        raise TypeError("step: a pre-hook must return None or (args, kwargs)")
                    args, kwargs = replaced
            result = step(*args, **kwargs)
            for hook in [*after.values(), *_global_post_hooks.values()]:
                hook(self, args, kwargs)
        finally:
            del self._inside_step
        return result

    vars(hooked)["hooked"] = True
    return hooked


def _ordered(name: str, params: Iterable[Any]) -> list[Any]:
    # A tensor would be iterated by rows, and a set's order would not match a saved state's.
    if isinstance(params, Tensor | set | frozenset):
        raise TypeError(f"{name}: params must be a sequence, got a {type(params).__name__}")
    if not isinstance(params, Iterable) and hasattr(params, "parameters"):
        raise TypeError(f"{name}: pass model.parameters(), not the model")
    return list(params)


def _parameters_of(groups: list[Group]) -> list[Tensor]:
    return [parameter for group in groups for parameter in group["params"]]


class Optimizer:
    """The base of all optimizers. A subclass passes its default settings here and overrides `step`.

    `param_groups` is a list of dicts, each with its "params" and its settings, which may be changed between
    steps. `state` maps a parameter to a dict of whatever the optimizer remembers about it.
    """

    _optimizer_step_pre_hooks = _HookTable()
    _optimizer_step_post_hooks = _HookTable()
    _optimizer_state_dict_pre_hooks = _HookTable()
    _optimizer_state_dict_post_hooks = _HookTable()
    _optimizer_load_state_dict_pre_hooks = _HookTable()
    _optimizer_load_state_dict_post_hooks = _HookTable()
    _inside_step = False
    # From a load until a scheduler steps: the loaded rates, and what making schedulers has turned them into.
    _resumed_rates: tuple[list[float], list[float]] | None = None

    def __init__(self, params: Parameters, defaults: Group) -> None:
        self.defaults = defaults
        self.state: dict[Any, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        entries = _ordered(type(self).__name__, params)
        if not entries:
            raise ArgumentError(f"{type(self).__name__}: got an empty parameter list")
        for group in entries if isinstance(entries[0], dict) else [{"params": entries}]:
            self.add_param_group(group)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_init_group" in vars(cls) and inspect.unwrap(cls.step).__module__ == __name__:
            raise UnsupportedError(
                f"{cls.__name__}: the built-in step would not call _init_group; override step"
            )
        if not getattr(cls.step, "hooked", False):
            cls.step = _with_step_hooks(cls.step)  # type: ignore[method-assign]

    def add_param_group(self, param_group: Group) -> None:
        """The dict itself becomes the group: it gains the default settings, and later changes to it count."""
        name = type(self).__name__
        if not isinstance(param_group, dict):
            raise TypeError(f"{name}: a parameter group must be a dict, got {type(param_group).__name__}")
        given = param_group["params"]
        # Stored at once, or a generator's parameters would be lost if the group is refused.
        params = param_group["params"] = [given] if isinstance(given, Tensor) else _ordered(name, given)
        names = [entry[0] for entry in params if isinstance(entry, tuple)]
        params = [entry[1] if isinstance(entry, tuple) else entry for entry in params]
        is_named = bool(names) or "param_names" in param_group
        if (names and len(names) != len(params)) or any(
            params and group["params"] and ("param_names" in group) != is_named for group in self.param_groups
        ):
            raise ArgumentError(f"{name}: give names to all the parameters, or to none")
        seen = {id(parameter) for parameter in _parameters_of(self.param_groups)}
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
        if missing := [key for key, value in group.items() if value is required]:
            raise ArgumentError(f"{name}: a parameter group must give {' and '.join(missing)}")
        self._check_param_group(group)
        if names:
            param_group.update(params=params, param_names=names)
        for key, default in self.defaults.items():
            param_group.setdefault(key, default)
        self.param_groups.append(param_group)

    # What the stock optimizers define. The names are long so that no subclass takes them by chance.

    def _check_param_group(self, group: Group) -> None:
        """Raises if the group has a setting that the optimizer cannot take."""

    def _param_state_keys(self, group: Group, state: Mapping[str, Any]) -> list[str]:
        """What a parameter's loaded state must have: "step", and tensors of the parameter's shape."""
        return []

    def _descend_param_group(self, group: Group) -> None:
        raise NotImplementedError(f"{type(self).__name__} defines no step method")

    def _cuda_graph_capture_health_check(self) -> None:
        """Steps that are modelled on PyTorch's call this first. No CUDA graph is ever being captured."""

    _accelerator_graph_capture_health_check = _cuda_graph_capture_health_check

    # Steps

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients, or fills them with zeros in place."""
        for group in self.param_groups:
            if set_to_none:
                clear_grads(group["params"])
            else:
                fill_grads_with_zero(group["params"])

    @_with_step_hooks
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient. Calls `closure` first, and returns its result."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        for group in self.param_groups:
            call_live(self._descend_param_group, group)
        return loss

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(optimizer, args, kwargs)` before each step. It may return new `(args, kwargs)`."""
        return add_hook(self._optimizer_step_pre_hooks, hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(optimizer, args, kwargs)` after each step."""
        return add_hook(self._optimizer_step_post_hooks, hook)

    # State

    def state_dict(self) -> dict[str, Any]:
        """Settings and state in PyTorch's layout: parameters are numbered, and their state is not copied."""
        for hook in list(self._optimizer_state_dict_pre_hooks.values()):
            hook(self)
        numbers = {x: position for position, x in enumerate(_parameters_of(self.param_groups))}
        groups = [{**group, "params": [numbers[x] for x in group["params"]]} for group in self.param_groups]
        state = {numbers[x]: self.state[x] for x in numbers if x in self.state}
        state |= {key: value for key, value in self.state.items() if not isinstance(key, Tensor)}
        return _through(self._optimizer_state_dict_post_hooks, self, {"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes a copy of saved settings and state. If anything does not fit, nothing is changed.

        `param_groups`, its dicts and `state` stay the same objects.
        """
        state_dict = _through(self._optimizer_load_state_dict_pre_hooks, self, dict(state_dict))
        groups, state = _loading.read(self, state_dict, type(self).step is Optimizer.step)
        _loading.refill(self.param_groups, groups)
        self.state.clear()
        self.state.update(state)
        self.__setstate__({"state": self.state, "param_groups": self.param_groups})
        rates = [number(group.get("lr")) for group in self.param_groups]
        self._resumed_rates = rates, rates
        for hook in list(self._optimizer_load_state_dict_post_hooks.values()):
            hook(self)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer)` before `state_dict`."""
        return add_hook(self._optimizer_state_dict_pre_hooks, hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer, state_dict)`, which may change the dict or return another."""
        return add_hook(self._optimizer_state_dict_post_hooks, hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer, state_dict)` before loading. It may change the dict or return another."""
        return add_hook(self._optimizer_load_state_dict_pre_hooks, hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer)` after loading."""
        return add_hook(self._optimizer_load_state_dict_post_hooks, hook, prepend)

    def __getstate__(self) -> dict[str, Any]:
        """A subclass's attributes too, but no hooks or patched methods, which would act on the original."""
        return {name: value for name, value in vars(self).items() if name not in vars(Optimizer)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for position, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {position}")
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])


def _through(hooks: Hooks, optimizer: Optimizer, state_dict: dict[str, Any]) -> dict[str, Any]:
    for hook in list(hooks.values()):
        if (replaced := hook(optimizer, state_dict)) is not None:
            state_dict = replaced
    return state_dict
