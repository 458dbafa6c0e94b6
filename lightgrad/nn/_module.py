from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.modules import _call_uncompiled, install_shortcuts, set_module_class
from lightgrad.errors import ArgumentError
from lightgrad.nn import _loading, _members
from lightgrad.nn._conversion import conversion, converted_parameter, to_floating
from lightgrad.nn._hooks import CALL_HOOKS, WithModule, call_with_hooks
from lightgrad.nn._loading import EXTRA_STATE, IncompatibleKeys
from lightgrad.nn._parameter import Buffer, Parameter, is_lazy
from lightgrad.ops.creation import empty_like
from lightgrad.tensor import Tensor
from lightgrad.utils._gradients import fill_grads_with_zero
from lightgrad.utils._hooks import Hook, Hooks, RemovableHandle, add_hook


class Module:
    """The base of all layers and models. A subclass sets its parts in `__init__` and defines `forward`.

    Parameters, buffers and submodules are kept in `_parameters`, `_buffers` and `_modules` alone, where
    `__getattr__` finds them. Names with one underscore are PyTorch's, and are called where it calls them.
    """

    _repr_attributes: ClassVar[tuple[str, ...]] = ()
    _version: int = 1  # of the layout of the state; `_load_from_state_dict` is told the saved one
    call_super_init: bool = False  # whether `__init__` goes on to the next base class
    dump_patches: bool = False
    _compiled_call_impl = None
    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _non_persistent_buffers_set: set[str]
    _backward_pre_hooks: Hooks
    _backward_hooks: Hooks
    _is_full_backward_hook: bool | None
    _forward_hooks: Hooks
    _forward_hooks_with_kwargs: dict[int, bool]
    _forward_hooks_always_called: dict[int, bool]
    _forward_pre_hooks: Hooks
    _forward_pre_hooks_with_kwargs: dict[int, bool]
    _state_dict_hooks: Hooks
    _state_dict_pre_hooks: Hooks
    _load_state_dict_pre_hooks: Hooks
    _load_state_dict_post_hooks: Hooks

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}: Module.__init__ takes no arguments")
        vars(self).update(_members.new_attributes())
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        install_shortcuts(cls)

    # Calling

    if TYPE_CHECKING:
        forward: Callable[..., Any]
    else:

        def forward(self, *args, **kwargs):
            raise NotImplementedError(f"{type(self).__name__} defines no forward method")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call_impl(*args, **kwargs)

    def _call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        return call_with_hooks(self, (args, kwargs))

    _call_uncompiled = _call_uncompiled

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args)` before each call. A result other than None replaces the arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return new `(args, kwargs)`.
        """
        flags = [self._forward_pre_hooks_with_kwargs] if with_kwargs else []
        return add_hook(self._forward_pre_hooks, hook, prepend, *flags)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args, output)` after each call. A result other than None replaces the output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`. With `always_call` it also follows a
        call that raises.
        """
        flags = [self._forward_hooks_with_kwargs] if with_kwargs else []
        flags += [self._forward_hooks_always_called] if always_call else []
        return add_hook(self._forward_hooks, hook, prepend, *flags)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_output)` as backward reaches a call. It may return other gradients."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_input, grad_output)` as backward leaves a call.

        `grad_input` has an entry for each positional argument, and the hook may return another in its place.
        """
        self._is_full_backward_hook = True
        return add_hook(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """The old name of `register_full_backward_hook`."""
        return self.register_full_backward_hook(hook)

    # Members

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        _members.register(self, "_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds state that is not trained. It is part of `state_dict` if `persistent`."""
        _members.register(self, "_buffers", name, tensor, Tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        _members.register(self, "_modules", name, module, Module)

    def register_module(self, name: str, module: Module | None) -> None:
        self.add_module(name, module)

    if not TYPE_CHECKING:  # or a type checker would accept any misspelt attribute

        def __getattr__(self, name):
            if registry := _members.registry_of(self, name):
                return vars(self)[registry][name]
            if _members.upgrade_stored(self):  # a subclass's own __setstate__ has not done it
                return getattr(self, name)
            message = f"{type(self).__name__!r} object has no attribute {name!r}"
            if name in ("training", *_members.REGISTRIES, *_members.HOOK_TABLES):
                message += "; call super().__init__() first"
            raise AttributeError(message, name=name, obj=self)

    def __setattr__(self, name: str, value: Any) -> None:
        current = _members.registry_of(self, name)
        if isinstance(value, Parameter) or current == "_parameters":
            _members.make_room(self, "_parameters", name, value, Parameter)
            self.register_parameter(name, value)
        elif isinstance(value, Module) or current == "_modules":
            _members.make_room(self, "_modules", name, value, Module)
            _members.store(self, "_modules", name, value)
        elif isinstance(value, Buffer) or current == "_buffers":
            _members.make_room(self, "_buffers", name, value, Tensor)
            transient = self._non_persistent_buffers_set
            if not (value.persistent if isinstance(value, Buffer) else name not in transient):
                self.register_buffer(name, value, False)
            else:  # an override may lack the third argument
                self.register_buffer(name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if registry := _members.registry_of(self, name):
            del vars(self)[registry][name]
            vars(self).pop(name, None)
            self._non_persistent_buffers_set.discard(name)
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        names = {*super().__dir__(), *self._parameters, *self._buffers, *self._modules}
        return [name for name in names if not name[0].isdigit()]

    def __getstate__(self) -> Any:
        state = super().__getstate__()
        if not isinstance(state, dict):
            return state
        # A copy is not compiled.
        return {name: value for name, value in state.items() if name != "_call_impl"}

    def __setstate__(self, state: Any) -> None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(attributes)
        for name, value in slots.items():
            object.__setattr__(self, name, value)
        _members.upgrade_stored(self)

    def get_submodule(self, target: str) -> Module:
        """The module with a dotted name as `named_modules` gives it."""
        module = self
        for name in target.split(".") if target else ():
            child = getattr(module, name, None)
            if not isinstance(child, Module):
                raise AttributeError(f"get_submodule: {module._get_name()} has no submodule {name!r}")
            module = child
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Puts `module` at a dotted name. With `strict`, only in the place of another."""
        if not target or not isinstance(module, Module):
            raise ArgumentError(
                f"set_submodule: needs a name and a Module, got {target!r} and {type(module).__name__}"
            )
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if not isinstance(parameter := getattr(owner, name, None), Parameter):
            raise AttributeError(f"get_parameter: {owner._get_name()} has no parameter {name!r}")
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if name not in owner._buffers:
            raise AttributeError(f"get_buffer: {owner._get_name()} has no buffer {name!r}")
        buffer: Tensor = getattr(owner, name)
        return buffer

    # Traversal

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _first_names(self._modules.items(), set())

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first. Those in `memo` are left out."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in list(self._modules.items()):
            if child is not None:
                yield from child.named_modules(memo, _dotted(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        named = self.named_modules() if remove_duplicate else self.named_modules(remove_duplicate=False)
        return (module for _, module in named)

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        owners: Iterable[tuple[str, Module]] = [(prefix, self)]
        if recurse:
            owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        members = ((_dotted(path, name), x) for path, owner in owners for name, x in get_members_fn(owner))
        return _first_names(members, set() if remove_duplicate else None)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_members(lambda owner: owner._parameters.items(), prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once, however many modules share it."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members(lambda owner: owner._buffers.items(), prefix, recurse, remove_duplicate)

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
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients, or fills them with zeros in place."""
        if not set_to_none:
            return fill_grads_with_zero(self.parameters())
        for parameter in self.parameters():
            parameter.grad = None

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Passes every tensor through `fn`. Parameters keep their identity, except to and from meta."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        for name, parameter in self._parameters.items():
            if parameter is not None:
                self._parameters[name] = converted_parameter(parameter, fn)
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = converted_parameter(buffer, fn) if is_lazy(buffer) else fn(buffer)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Converts parameters, gradients and buffers in place. Takes the arguments of `Tensor.to`.

        A dtype applies to floating-point tensors only. Whatever was tied stays tied.
        """
        return self._apply(conversion(*args, **kwargs))

    def to_empty(self, *, device: Device | str | None, recurse: bool = True) -> Self:
        """Gives every tensor new, unset memory on `device`: the way off the meta device."""
        return self._apply(lambda tensor: empty_like(tensor, device=device), recurse=recurse)

    def type(self, dst_type: Any) -> Self:
        """Converts every tensor, the integer ones too."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def compile(self, **options: Any) -> None:
        """Compiles the calls of this module in place, with the options of `lightgrad.compile`."""
        from lightgrad._replay.function import compiled  # here, to keep importing nn quick

        vars(self)["_call_impl"] = compiled(self._call_uncompiled, **options)

    def share_memory(self) -> Self:
        return self._apply(lambda tensor: tensor.share_memory_())

    def float(self) -> Self:
        return self._apply(to_floating(dtypes.float32))

    def double(self) -> Self:
        return self._apply(to_floating(dtypes.float64))

    def half(self) -> Self:
        return self._apply(to_floating(dtypes.float16))

    def bfloat16(self) -> Self:
        return self._apply(to_floating(dtypes.bfloat16))

    def cpu(self) -> Self:
        return self._apply(conversion("cpu"))

    def cuda(self, device: int | None = None) -> Self:
        return self._apply(conversion(Device("cuda", device)))

    # State

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Parameters and persistent buffers under all their names, sharing memory with the module."""
        state: Any = destination
        if state is None:
            state = OrderedDict()
            state._metadata = OrderedDict()
        metadata = {"version": self._version}
        if hasattr(state, "_metadata"):
            state._metadata[prefix[:-1]] = metadata
        for hook in list(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(state, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in list(self._state_dict_hooks.values()):
            if (replaced := hook(self, state, prefix, metadata)) is not None:
                state = replaced
        return cast("dict[str, Any]", state)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Adds this module's own state, without its children's."""
        for name, tensor in _loading.stored_tensors(self).items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if self._overrides_method("get_extra_state"):
            destination[prefix + EXTRA_STATE] = self.get_extra_state()

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to have `state_dict` hold more than tensors."""
        raise NotImplementedError(f"{type(self).__name__} defines no get_extra_state method")

    def set_extra_state(self, state: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} defines no set_extra_state method")

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copies values into the module's own tensors, or with `assign` takes the given ones in their place.

        If anything does not fit, no parameter or buffer is changed.
        """
        return _loading.load(self, state_dict, strict, assign)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Loads this module's own state, without its children's, and adds what does not fit to the lists."""
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook(state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        keys = IncompatibleKeys(missing_keys, unexpected_keys) if strict else IncompatibleKeys([], [])
        assign = local_metadata.get("assign_to_params_buffers", False)
        for name, target, source in _loading.match(self, state_dict, prefix, assign, keys, error_msgs):
            _loading.put(self, name, target, source, assign)
        if prefix + EXTRA_STATE in state_dict and self._overrides_method("set_extra_state"):
            self.set_extra_state(state_dict[prefix + EXTRA_STATE])

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(module, prefix, keep_vars)` before the module's state is collected."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(module, state_dict, prefix, local_metadata)`, which may change the dict in place."""
        return self._register_state_dict_hook(functools.partial(_without_result, hook))

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        """Such a hook may also return another dict."""
        return add_hook(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(module, ...)` with the arguments of `_load_from_state_dict`, before it loads."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return add_hook(self._load_state_dict_pre_hooks, WithModule(hook, self) if with_module else hook)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(module, incompatible_keys)` once the children are loaded. It may change the lists."""
        return add_hook(self._load_state_dict_post_hooks, hook)

    # Printing

    def _overrides_method(self, name: str) -> bool:
        """Whether this module, or its class, replaces one of `Module`'s methods."""
        return name in vars(self) or getattr(type(self), name) is not getattr(Module, name)

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings to show between the brackets of `repr`."""
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._repr_attributes)

    def _printed_children(self) -> Iterator[tuple[str, str]]:
        return ((name, repr(child)) for name, child in self._modules.items())

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        for name, text in self._printed_children():
            lines += f"({name}): {text}".splitlines()
        if len(lines) <= 1 and not self._modules:
            return f"{self._get_name()}({''.join(lines)})"
        body = "".join(f"  {line}\n" for line in lines)
        return f"{self._get_name()}(\n{body})"


set_module_class(Module, CALL_HOOKS)


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _first_names(members: Iterable[tuple[str, Any]], seen: set[int] | None) -> Iterator[tuple[str, Any]]:
    """Leaves out None, and with `seen` every name of an object but its first."""
    for name, member in members:
        if member is not None and (seen is None or id(member) not in seen):
            if seen is not None:
                seen.add(id(member))
            yield name, member


def _without_result(hook: Hook, *args: Any) -> None:
    if hook(*args) is not None:
        raise TypeError("state_dict: a post-hook returns None, and changes the dict in place")
