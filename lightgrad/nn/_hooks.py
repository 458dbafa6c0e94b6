"""A module's call with hooks, global hooks, and the classes in which pickles of version 0.1 hold theirs."""

from __future__ import annotations

import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any, TypeAlias

from lightgrad._core.factories import zeros
from lightgrad._core.tape.function import Function
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad.errors import AutogradError
from lightgrad.nn._interface import ModuleLike
from lightgrad.tensor import Tensor
from lightgrad.utils import _hooks
from lightgrad.utils._hooks import RemovableHandle, add_hook

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Gradients: TypeAlias = tuple[Tensor | None, ...]

# Hooks on all modules, which run before a module's own.
_global_forward_pre_hooks: _hooks.Hooks = OrderedDict()
_global_forward_hooks: _hooks.Hooks = OrderedDict()
_global_backward_pre_hooks: _hooks.Hooks = OrderedDict()
_global_backward_hooks: _hooks.Hooks = OrderedDict()
_global_forward_hooks_with_kwargs: dict[int, bool] = {}
_global_forward_hooks_always_called: dict[int, bool] = {}
CALL_HOOKS = (
    _global_forward_pre_hooks,
    _global_forward_hooks,
    _global_backward_pre_hooks,
    _global_backward_hooks,
)
REGISTRATION_HOOKS: dict[str, _hooks.Hooks] = {
    registry: OrderedDict() for registry in ("_parameters", "_buffers", "_modules")
}


def register_module_forward_hook(
    hook: _hooks.Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """`register_forward_hook` on all modules."""
    flags = [_global_forward_hooks_with_kwargs] if with_kwargs else []
    flags += [_global_forward_hooks_always_called] if always_call else []
    return add_hook(_global_forward_hooks, hook, False, *flags)


def _registrar(hooks: _hooks.Hooks) -> Callable[[_hooks.Hook], RemovableHandle]:
    return lambda hook: add_hook(hooks, hook)


register_module_forward_pre_hook = _registrar(_global_forward_pre_hooks)
register_module_full_backward_pre_hook = _registrar(_global_backward_pre_hooks)
register_module_full_backward_hook = register_module_backward_hook = _registrar(_global_backward_hooks)
register_module_parameter_registration_hook = _registrar(REGISTRATION_HOOKS["_parameters"])
register_module_buffer_registration_hook = _registrar(REGISTRATION_HOOKS["_buffers"])
register_module_module_registration_hook = _registrar(REGISTRATION_HOOKS["_modules"])


def _before(hook: _hooks.Hook, with_kwargs: bool, module: ModuleLike, arguments: Arguments) -> Arguments:
    args, kwargs = arguments
    result = hook(module, args, kwargs) if with_kwargs else hook(module, args)
    if result is None:
        return arguments
    if not with_kwargs:
        return result if isinstance(result, tuple) else (result,), kwargs
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(f"a pre-hook with kwargs must return None or (args, kwargs), got {result!r:.100}")
    return result


def _after(
    hook: _hooks.Hook, with_kwargs: bool, module: ModuleLike, arguments: Arguments, output: Any
) -> Any:
    result = hook(module, *arguments, output) if with_kwargs else hook(module, arguments[0], output)
    return output if result is None else result


def call_with_hooks(module: ModuleLike, arguments: Arguments) -> Any:
    output, called = None, set()
    try:
        # A copy, since a hook may remove itself.
        for id, hook in [*_global_forward_pre_hooks.items(), *module._forward_pre_hooks.items()]:
            arguments = _before(hook, id in module._forward_pre_hooks_with_kwargs, module, arguments)
        backward = _BackwardHooks.of(module)
        if backward:
            arguments = backward.watch_inputs(arguments[0]), arguments[1]
        output = module.forward(*arguments[0], **arguments[1])
        for id, hook, with_kwargs in _forward_hooks(module):
            called.add(id)
            output = _after(hook, with_kwargs, module, arguments, output)
        return backward.watch_output(output, arguments[0]) if backward else output
    except Exception:
        owed = {*_global_forward_hooks_always_called, *module._forward_hooks_always_called} - called
        for _, hook, with_kwargs in _forward_hooks(module, owed):
            try:
                output = _after(hook, with_kwargs, module, arguments, output)
            except Exception as error:
                warnings.warn(f"a forward hook raised {error!r} during another error", stacklevel=2)
        raise


def _forward_hooks(
    module: ModuleLike, ids: Container[int] | None = None
) -> list[tuple[int, _hooks.Hook, bool]]:
    tables = (
        (_global_forward_hooks, _global_forward_hooks_with_kwargs),
        (module._forward_hooks, module._forward_hooks_with_kwargs),
    )
    return [
        (id, hook, id in with_kwargs)
        for hooks, with_kwargs in tables
        for id, hook in hooks.items()
        if ids is None or id in ids
    ]


class BackwardHookFunction(Function):
    """Passes tensors on, and all their gradients at once through `watcher`."""

    @staticmethod
    def forward(ctx: Any, watcher: Callable[[Gradients], Gradients], *tensors: Tensor) -> Any:
        ctx.watcher = watcher
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        return None, *ctx.watcher(grads)


def _watched(values: tuple[Any, ...], watcher: Callable[[Gradients], Gradients]) -> tuple[Any, ...]:
    """`values`, whose gradients will go through `watcher`, with None for those that have none."""
    places = [place for place, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad]
    if not places:
        return values
    blanks = (None,) * len(values)

    def placed(tensors: Sequence[Any], others: Sequence[Any]) -> tuple[Any, ...]:
        found = dict(zip(places, tensors, strict=True))
        return tuple(found.get(place, other) for place, other in enumerate(others))

    def relay(grads: Gradients) -> Gradients:
        grads = watcher(placed(grads, blanks))
        return tuple(grads[place] for place in places)

    return placed(BackwardHookFunction.apply(relay, *(values[place] for place in places)), values)


class _BackwardHooks:
    """The backward hooks of one call."""

    def __init__(self, module: ModuleLike, pre_hooks: list[_hooks.Hook], hooks: list[_hooks.Hook]) -> None:
        self.module, self.pre_hooks, self.hooks = module, pre_hooks, hooks
        self.grad_output: Gradients | None = None

    @classmethod
    def of(cls, module: ModuleLike) -> _BackwardHooks | None:
        pre_hooks = [*_global_backward_pre_hooks.values(), *module._backward_pre_hooks.values()]
        hooks = [*_global_backward_hooks.values(), *module._backward_hooks.values()]
        return cls(module, pre_hooks, hooks) if (pre_hooks or hooks) and is_grad_enabled() else None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        watched = _watched(args, self.at_inputs) if self.hooks else args
        self.watches_inputs = watched is not args
        self.make_zeros = [
            partial(zeros, x.shape, dtype=x.dtype, device=x.device) if isinstance(x, Tensor) else lambda: None
            for x in args
        ]
        pairs = enumerate(zip(args, watched, strict=True))
        self.originals = [(i, x, copy._buffer.version) for i, (x, copy) in pairs if copy is not x]
        return watched

    def watch_output(self, output: Any, args: tuple[Any, ...]) -> Any:
        while self.originals:  # the module saw copies, and its caller must see what it wrote to them
            place, original, version = self.originals.pop()
            if args[place]._buffer.version != version:
                original.copy_(args[place])
        if isinstance(output, Tensor):
            return _watched((output,), self.at_outputs)[0]
        if not isinstance(output, tuple):
            name = self.module._get_name()
            warnings.warn(f"{name}: backward hooks need a tensor or a tuple as the output", stacklevel=2)
            return output
        return getattr(output, "_make", tuple)(_watched(output, self.at_outputs))

    def run(self, hooks: list[_hooks.Hook], grads: Gradients, *others: Gradients) -> Gradients:
        for hook in hooks:
            if (replaced := hook(self.module, grads, *others)) is not None:
                if not isinstance(replaced, tuple | list) or len(replaced) != len(grads):
                    raise AutogradError(
                        f"{self.module._get_name()}: a backward hook must return None or a tuple of "
                        f"{len(grads)} gradients"
                    )
                grads = tuple(replaced)
        return grads

    def at_outputs(self, grads: Gradients) -> Gradients:
        grads = self.run(self.pre_hooks, grads)
        if self.watches_inputs:
            self.grad_output = grads
        elif any(grad is not None for grad in self.run(self.hooks, (None,) * len(self.make_zeros), grads)):
            name = self.module._get_name()
            raise AutogradError(f"{name}: a backward hook returned a gradient, but no input requires one")
        return grads

    def at_inputs(self, grads: Gradients) -> Gradients:
        grad_output, self.grad_output = self.grad_output, None
        if grad_output is None:  # a second derivative can come here without having passed the outputs
            return grads
        filled = (make() if grad is None else grad for grad, make in zip(grads, self.make_zeros, strict=True))
        return self.run(self.hooks, tuple(filled), grad_output)


class WithModule:
    """A hook with its module as the first argument. The link is weak, so the module is freed at once."""

    def __init__(self, hook: _hooks.Hook, module: ModuleLike) -> None:
        self.__setstate__((hook, module))

    def __call__(self, *args: Any) -> Any:
        return self.hook(self.module(), *args)

    def __getstate__(self) -> tuple[_hooks.Hook, ModuleLike | None]:
        return self.hook, self.module()

    def __setstate__(self, state: tuple[_hooks.Hook, ModuleLike]) -> None:
        self.hook, self.module = state[0], weakref.ref(state[1])


class Hook(_hooks.RemovableHandle):
    """One hook of version 0.1, which was also its handle."""

    _stage: list[Hook]
    _function: _hooks.Hook
    _with_kwargs: bool

    def remove(self) -> None:
        if self in self._stage:
            self._stage.remove(self)


class Hooks:
    """Those of one module. They run as two hooks, since their lists may still be empty during unpickling."""

    before: list[Hook]
    after: list[Hook]

    def run_before(self, module: ModuleLike, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        for hook in list(self.before):
            args, kwargs = _before(hook._function, hook._with_kwargs, module, (args, kwargs))
        return args, kwargs

    def run_after(
        self, module: ModuleLike, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any
    ) -> Any:
        for hook in list(self.after):
            output = _after(hook._function, hook._with_kwargs, module, (args, kwargs), output)
        return output
