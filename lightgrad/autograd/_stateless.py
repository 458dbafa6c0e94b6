"""Calling a module as a function of its parameters and buffers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from lightgrad.errors import ArgumentError
from lightgrad.ops.shapes import stack
from lightgrad.tensor import Tensor

Tensors = Mapping[str, Tensor]


def _place_of(module: Any, name: str) -> tuple[dict[str, Any], str]:
    """The dictionary that holds a dotted name, or would, and its key there."""
    path, _, key = name.rpartition(".")
    owner = module.get_submodule(path)
    home = next((x for x in (owner._parameters, owner._buffers) if key in x), vars(owner))
    if key in owner._modules or not isinstance(home.get(key), Tensor | None):
        raise TypeError(f"functional_call: the module's {name} is not a tensor")
    return home, key


def functional_call(
    module: Any,
    parameter_and_buffer_dicts: Tensors | Sequence[Tensors],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with these tensors in place of its own for the length of the call.

    With `tie_weights`, a value serves every name of a tied tensor. With `strict`, all names must match.
    """
    given: Any = parameter_and_buffer_dicts
    parts = [given] if isinstance(given, Mapping) else given
    values = {name: value for part in parts for name, value in part.items()}
    if len(values) < sum(map(len, parts)):
        raise ArgumentError("functional_call: a name appears in more than one dictionary")
    own = dict(
        [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    )
    if tie_weights:
        chosen = {id(own[name]): value for name, value in values.items() if name in own}
        for name, x in own.items():
            if id(x) in chosen and values.setdefault(name, chosen[id(x)]) is not chosen[id(x)]:
                raise ArgumentError(f"functional_call: {name} is tied to a tensor that got another value")
    if strict and own.keys() != values.keys():
        missing, unexpected = sorted(own.keys() - values.keys()), sorted(values.keys() - own.keys())
        raise ArgumentError(f"functional_call: missing keys {missing}, unexpected keys {unexpected}")
    for name, value in values.items():
        if not isinstance(value, Tensor | None):
            raise TypeError(f"functional_call: {name} must be a Tensor, got {type(value).__name__}")
    places = {name: _place_of(module, name) for name in values}
    originals = [(home, key, home.get(key), key in home) for home, key in places.values()]
    try:
        for name, (home, key) in places.items():
            home[key] = values[name]
        result = module(
            *(args if isinstance(args, tuple) else () if args is None else (args,)), **kwargs or {}
        )
        # As in PyTorch, the caller's dictionary gets what the module has assigned, such as a new buffer.
        for name in given if isinstance(given, dict) else ():
            given[name] = places[name][0].get(places[name][1])
        return result
    finally:
        for home, key, x, was_there in originals:
            if was_there:
                home[key] = x
            else:
                home.pop(key, None)


def stack_module_state(models: Sequence[Any]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of modules that are alike, each stacked into a new leaf for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise ArgumentError("stack_module_state: needs one or more modules, of one class and in one mode")

    def stacked(states: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        columns = {name: [state[name] for state in states] for name in states[0]}
        if any(len({x.requires_grad for x in column}) > 1 for column in columns.values()):
            raise ArgumentError("stack_module_state: the modules differ in what requires a gradient")
        return {name: stack(xs).detach().requires_grad_(xs[0].requires_grad) for name, xs in columns.items()}

    parameters = stacked([dict(model.named_parameters()) for model in models])
    return parameters, stacked([dict(model.named_buffers()) for model in models])
