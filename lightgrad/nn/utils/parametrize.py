"""Makes a module's tensor a function of others, which are trained in its place."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import ArgumentError
from lightgrad.nn._containers import ModuleDict, ModuleList
from lightgrad.nn._module import Module
from lightgrad.nn._parameter import Parameter
from lightgrad.tensor import Tensor

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]

_cache: ContextVar[dict[Module, Tensor] | None] = ContextVar("parametrized tensors", default=None)


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Inside, each parametrized tensor is computed only when it is first read."""
    token = _cache.set({} if _cache.get() is None else _cache.get())
    try:
        yield
    finally:
        _cache.reset(token)


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _of_kind(original: Tensor, values: Tensor) -> Tensor:
    return Parameter(values, original.requires_grad) if isinstance(original, Parameter) else values.detach()


def _check_form(result: object, before: Tensor) -> None:
    if not isinstance(result, Tensor) or (result.shape, result.dtype) != (before.shape, before.dtype):
        raise ArgumentError(
            f"register_parametrization: the result must be a {before.dtype} tensor of shape "
            f"{tuple(before.shape)}, unless unsafe=True"
        )


class ParametrizationList(ModuleList):
    """A chain of functions, and its input: `original`, or `original0`, `original1` and so on."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        self.unsafe, values = unsafe, original.detach()
        for module in reversed(modules):
            with no_grad(), contextlib.suppress(NotImplementedError):
                values = module.right_inverse(values) if hasattr(module, "right_inverse") else values
        self.is_tensor = isinstance(values, Tensor)
        parts = [values] if self.is_tensor else list(values)
        self.ntensors = len(parts)
        for name, part in zip(self._names(), parts, strict=True):
            _register(self, name, _of_kind(original, part))
        if not unsafe:
            _check_form(self(), original)
        if self.is_tensor:  # the same object, which an optimizer may hold
            original.data = values
            _register(self, "original", original)

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{i}" for i in range(self.ntensors)]

    def _originals(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._names()]

    def forward(self) -> Any:
        values = self._originals()
        for module in self:
            values = [module(*values)]
        return values[0]

    def right_inverse(self, value: Any) -> None:
        """Sets the originals so that the chain gives `value`."""
        for module in reversed(list(self)):
            if not hasattr(module, "right_inverse"):
                raise ArgumentError(f"cannot assign through {module._get_name()}, which has no right_inverse")
            with no_grad():
                value = module.right_inverse(value)
        parts, originals = [value] if self.is_tensor else list(value), self._originals()
        if [getattr(part, "dtype", None) for part in parts] != [x.dtype for x in originals]:
            raise ArgumentError(f"right_inverse: must give tensors of {[x.dtype for x in originals]}")
        for original, part in zip(originals, parts, strict=True):
            original.data = part


def _computed(module: Any, name: str) -> Any:
    chain, cache = module.parametrizations[name], _cache.get()
    if cache is None:
        return chain()
    if chain not in cache:
        cache[chain] = chain()
    return cache[chain]


def _parametrized_class(plain: Any, names: tuple[str, ...]) -> Any:
    """A subclass with a property for each name. It never changes, so copies of a module can share it."""

    def assign(self: Any, name: str, value: Any) -> None:
        if name in names:
            self.parametrizations[name].right_inverse(value)
        else:
            plain.__setattr__(self, name, value)

    members = {
        **{name: property(partial(_computed, name=name)) for name in names},
        "_plain_class": plain,
        "__setattr__": assign,
        "__reduce_ex__": lambda self, protocol: (_blank, (plain, names), self.__getstate__()),
    }
    return type(plain)(f"Parametrized{plain.__name__}", (plain,), members) if names else plain


def _blank(plain: type, names: tuple[str, ...]) -> Any:
    return object.__new__(_parametrized_class(plain, names))


def _renew_class(module: Any) -> None:
    names = tuple(module.parametrizations)
    module.__class__ = _parametrized_class(type_before_parametrizations(module), names)


def type_before_parametrizations(module: Module) -> type:
    return getattr(type(module), "_plain_class", type(module))


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    chains = getattr(module, "parametrizations", None)
    return isinstance(chains, ModuleDict) and (tensor_name in chains if tensor_name else len(chains) > 0)


def register_parametrization(
    module: Any, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Any:
    """From now on `module.<tensor_name>` is `parametrization` of what it was.

    With a `right_inverse` method, the tensor keeps its value and can be assigned to. Only with `unsafe` may
    the result have another shape or dtype.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        chain = module.parametrizations[tensor_name]
        if not unsafe:
            _check_form(parametrization(before := chain()), before)
        chain.append(parametrization).unsafe |= unsafe
        return module
    if (original := {**module._parameters, **module._buffers}.get(tensor_name)) is None:
        raise ArgumentError(f"register_parametrization: there is no parameter or buffer {tensor_name!r}")
    chain = ParametrizationList([parametrization], original, unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = chain
    _renew_class(module)
    return module


def remove_parametrizations(module: Any, tensor_name: str, leave_parametrized: bool = True) -> Any:
    """Makes the tensor ordinary again, with its present value or else with that of its original."""
    if not is_parametrized(module, tensor_name):
        raise ArgumentError(f"remove_parametrizations: {tensor_name!r} is not parametrized")
    chain = module.parametrizations[tensor_name]
    tensor = chain._originals()[0]
    if not leave_parametrized and not chain.is_tensor:
        raise ArgumentError(f"remove_parametrizations: {tensor_name!r} has several originals to go back to")
    with no_grad():
        if not chain.is_tensor:
            tensor = _of_kind(tensor, chain())
        elif leave_parametrized:
            tensor.data = chain()
    del module.parametrizations[tensor_name]
    _renew_class(module)
    _register(module, tensor_name, tensor)
    if not module.parametrizations:
        del module.parametrizations
    return module
