from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import lightgrad
from lightgrad._core.calls import ModuleCall
from lightgrad.errors import ArgumentError, DTypeError
from lightgrad.nn._hooks import Hook, Hooks
from lightgrad.nn._parameter import Parameter
from lightgrad.tensor import Tensor

T = TypeVar("T")


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not (self.missing_keys or self.unexpected_keys):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _present(members: Mapping[str, T | None]) -> Iterator[tuple[str, T]]:
    return ((name, member) for name, member in members.items() if member is not None)


def _first_names(members: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    """Yields each object once, under the first name that it has."""
    seen = set()
    for name, member in members:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member


class Module:
    """The base of all layers and models. A subclass sets its parts in `__init__` and defines `forward`.

    Parameters, buffers and submodules are ordinary instance attributes, so reading one runs no Python code.
    The three registries repeat them in order, and `__setattr__` keeps the two in step.
    """

    _repr_attributes: ClassVar[tuple[str, ...]] = ()
    _call_hooks: Hooks | None = None
    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _transient_buffers: set[str]

    def __init__(self) -> None:
        for registry in _MEMBER_TYPES:
            object.__setattr__(self, registry, {})
        self._transient_buffers = set()
        self.training = True

    if TYPE_CHECKING:
        forward: Callable[..., Any]

        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    else:

        def forward(self, *args, **kwargs):
            raise NotImplementedError(f"{type(self).__name__} defines no forward method")

        __call__ = ModuleCall()

    # Hooks

    def _own_hooks(self) -> Hooks:
        if self._call_hooks is None:
            self._call_hooks = Hooks()
        return self._call_hooks

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Calls `hook(module, args)` before each call. A result other than None replaces the arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return new `(args, kwargs)`.
        """
        return Hook(self._own_hooks().before, hook, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Calls `hook(module, args, output)` after each call. A result other than None replaces the output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`.
        """
        return Hook(self._own_hooks().after, hook, prepend, with_kwargs)

    # Registration

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds state that is not trained. It is part of `state_dict` if `persistent`."""
        self._register("_buffers", name, tensor)
        if persistent:
            self._transient_buffers.discard(name)
        else:
            self._transient_buffers.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", name, module)

    def _register(self, registry_name: str, name: str, member: object) -> None:
        owner, kind = type(self).__name__, _MEMBER_TYPES[registry_name]
        registry = getattr(self, registry_name, None)
        if registry is None:
            raise AttributeError(f"{owner}: call super().__init__() before setting {name!r}")
        if member is not None and not isinstance(member, kind):
            raise TypeError(f"{owner}.{name} must be a {kind.__name__} or None, got {type(member).__name__}")
        if not name or "." in name:
            raise KeyError(f"{owner}: a member's name must not be empty or contain a dot, got {name!r}")
        if name not in registry and hasattr(self, name):
            raise KeyError(f"{owner} already has an attribute {name!r}")
        object.__setattr__(self, name, member)
        registry[name] = member

    def _registry_of(self, name: str) -> str | None:
        for registry in _MEMBER_TYPES:
            if name in getattr(self, registry, ()):
                return registry
        return None

    def __setattr__(self, name: str, value: Any) -> None:
        current = self._registry_of(name)
        registry = current
        if isinstance(value, Parameter):
            registry = "_parameters"
        elif isinstance(value, Module) and current != "_parameters":
            registry = "_modules"
        if registry is None:
            object.__setattr__(self, name, value)
            return
        if registry != current and name in vars(self):
            delattr(self, name)
        self._register(registry, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        if registry := self._registry_of(name):
            del getattr(self, registry)[name]
            self._transient_buffers.discard(name)

    # Traversal

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _first_names(_present(self._modules))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first."""
        seen = set()
        pending: list[tuple[str, Module]] = [(prefix, self)]
        while pending:
            path, module = pending.pop()
            if remove_duplicate and id(module) in seen:
                continue
            seen.add(id(module))
            yield path, module
            pending += reversed([(_dotted(path, name), child) for name, child in _present(module._modules)])

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def get_submodule(self, target: str) -> Module:
        """The module with a dotted name as `named_modules` gives it."""
        module = self
        for name in target.split(".") if target else ():
            child = module._modules.get(name)
            if child is None:
                raise AttributeError(f"get_submodule: {type(module).__name__} has no submodule {name!r}")
            module = child
        return module

    def _named_members(
        self, registry: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        members: Iterator[tuple[str, Any]] = (
            (_dotted(path, name), member)
            for path, owner in (owners if recurse else [(prefix, self)])
            for name, member in _present(getattr(owner, registry))
        )
        return _first_names(members) if remove_duplicate else members

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_members("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once, however many modules share it."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes, gradients and conversion

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ArgumentError(f"train: mode must be True or False, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            if parameter.grad is not None:
                parameter.grad = None if set_to_none else lightgrad.zeros_like(parameter)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Converts parameters, gradients and buffers in place. Takes the arguments of `Tensor.to`.

        A dtype applies to floating-point tensors only. Parameters keep their identity, and so their ties.
        """

        def convert(tensor: Tensor) -> Tensor:
            target = lightgrad.empty(0, dtype=tensor.dtype, device=tensor.device).to(*args, **kwargs)
            if not tensor.dtype.is_floating_point:
                return tensor.to(target.device)
            if not target.dtype.is_floating_point:
                raise DTypeError(f"Module.to: needs a floating-point dtype, got {target.dtype}")
            return tensor.to(target.device, target.dtype)

        with lightgrad.no_grad():
            for parameter in self.parameters():
                converted = convert(parameter)
                if (converted.dtype, converted.device) != (parameter.dtype, parameter.device):
                    grad, parameter.grad = parameter.grad, None
                    parameter.data = converted
                    parameter.grad = None if grad is None else convert(grad)
            converted_buffers = {id(buffer): convert(buffer) for buffer in self.buffers()}
        for module in self.modules():
            for name, buffer in list(_present(module._buffers)):
                module._register("_buffers", name, converted_buffers[id(buffer)])
        return self

    def float(self) -> Self:
        return self.to(lightgrad.float32)

    def double(self) -> Self:
        return self.to(lightgrad.float64)

    def bfloat16(self) -> Self:
        return self.to(lightgrad.bfloat16)

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: int | None = None) -> Self:
        return self.to(lightgrad.device("cuda", device))

    # State

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """Parameters and persistent buffers under all their names, sharing memory with the module."""
        state = {}
        for path, module in self.named_modules(remove_duplicate=False):
            for name, tensor in _present({**module._parameters, **module._buffers}):
                if name not in module._transient_buffers:
                    state[prefix + _dotted(path, name)] = tensor if keep_vars else tensor.detach()
        return state

    def load_state_dict(self, state_dict: Mapping[str, Tensor], strict: bool = True) -> IncompatibleKeys:
        """Copies values into the module's own tensors. If anything does not fit, nothing is changed."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a mapping, got {type(state_dict).__name__}")
        own = self.state_dict(keep_vars=True)
        keys = IncompatibleKeys(
            missing_keys=[name for name in own if name not in state_dict],
            unexpected_keys=[name for name in state_dict if name not in own],
        )
        pairs = {name: (tensor, state_dict[name]) for name, tensor in own.items() if name in state_dict}

        problems = []
        if strict and keys.missing_keys:
            problems.append(f"missing keys {keys.missing_keys}")
        if strict and keys.unexpected_keys:
            problems.append(f"unexpected keys {keys.unexpected_keys}")
        for name, (target, source) in pairs.items():
            if not isinstance(source, Tensor):
                problems.append(f"{name} must be a Tensor, got {type(source).__name__}")
            elif source.shape != target.shape:
                problems.append(f"{name} must have shape {tuple(target.shape)}, got {tuple(source.shape)}")
        if problems:
            raise ArgumentError(f"{type(self).__name__}.load_state_dict: {'; '.join(problems)}")

        with lightgrad.no_grad():
            for target, source in pairs.values():
                target.copy_(source)
        return keys

    # Printing

    def extra_repr(self) -> str:
        """The settings to show between the brackets of `repr`."""
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._repr_attributes)

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        for name, child in self._modules.items():
            lines += f"({name}): {child!r}".splitlines()
        if len(lines) <= 1 and not self._modules:
            return f"{type(self).__name__}({''.join(lines)})"
        body = "".join(f"  {line}\n" for line in lines)
        return f"{type(self).__name__}(\n{body})"


# Each registry's name, and what it holds.
_MEMBER_TYPES: dict[str, type] = {"_parameters": Parameter, "_buffers": Tensor, "_modules": Module}
