"""Loading a state dict into a tree of modules, whole or not at all."""

from __future__ import annotations

import contextlib
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard

from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import ArgumentError
from lightgrad.nn._interface import ModuleLike
from lightgrad.nn._parameter import Parameter, is_lazy
from lightgrad.ops.creation import zeros_like
from lightgrad.tensor import Tensor

EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not (self.missing_keys or self.unexpected_keys):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def stored_tensors(module: ModuleLike) -> dict[str, Tensor]:
    """The module's own parameters and persistent buffers."""
    transient = module._non_persistent_buffers_set
    buffers = [(name, buffer) for name, buffer in module._buffers.items() if name not in transient]
    return {name: tensor for name, tensor in (*module._parameters.items(), *buffers) if tensor is not None}


def match(
    module: ModuleLike,
    state: Mapping[str, Any],
    prefix: str,
    assign: bool,
    keys: IncompatibleKeys,
    errors: list[str],
) -> Iterator[tuple[str, Tensor, Tensor]]:
    """(name, target, source) for the module's own tensors that fit. The rest is noted in the lists."""
    targets = stored_tensors(module)
    for name, target in targets.items():
        if (key := prefix + name) not in state:
            keys.missing_keys.append(key)
        elif not isinstance(source := state[key], Tensor):
            errors.append(f"{key} must be a Tensor, got {type(source).__name__}")
        elif is_lazy(source) or is_lazy(target):
            if is_lazy(source) != is_lazy(target):
                errors.append(f"{key} is uninitialised on one side only")
        elif source.shape != target.shape:
            errors.append(f"{key} must have shape {tuple(target.shape)}, got {tuple(source.shape)}")
        elif assign and target.requires_grad and not source.dtype.to_real().is_floating_point:
            errors.append(f"{key} requires a gradient, so it cannot become {source.dtype}")
        else:
            yield name, target, source
    known = set(targets)
    if module._overrides_method("set_extra_state"):
        known.add(EXTRA_STATE)
        if prefix + EXTRA_STATE not in state:
            keys.missing_keys.append(prefix + EXTRA_STATE)
    children = {name for name, child in module._modules.items() if child is not None}
    for key in state:
        name = key[len(prefix) :]
        head, dot, _ = name.partition(".")
        if key.startswith(prefix) and name not in known and not (dot and head in children):
            keys.unexpected_keys.append(key)


def put(module: ModuleLike, name: str, target: Tensor, source: Tensor, assign: bool) -> None:
    if not assign:
        if target.device.type == "meta" != source.device.type:
            warnings.warn(f"load_state_dict: {name} is on meta, so pass assign=True", stacklevel=2)
        with no_grad():
            target.copy_(source)
    elif not isinstance(target, Parameter):
        setattr(module, name, source)
    elif isinstance(source, Parameter):
        setattr(module, name, source.requires_grad_(target.requires_grad))
    else:
        setattr(module, name, Parameter(source, target.requires_grad))


def load(root: ModuleLike, state_dict: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"load_state_dict: expected a mapping, got {type(state_dict).__name__}")
    if strays := [key for key in state_dict if not isinstance(key, str)]:
        raise TypeError(f"load_state_dict: the keys must be strings, got {strays[0]!r}")
    metadata = getattr(state_dict, "_metadata", None)
    keys, errors = IncompatibleKeys([], []), list[str]()
    modules = dict(_tree(root, ""))
    state_dict = {**state_dict, **_missing_counters(modules, state_dict, metadata or {})}
    if not assign:
        state_dict = _apart_from(modules, state_dict)

    def check(module: ModuleLike, state: dict[str, Any], prefix: str) -> None:
        list(match(module, state, prefix, assign, keys, errors))

    def take(module: ModuleLike, state: dict[str, Any], prefix: str) -> None:
        own = dict((metadata or {}).get(prefix[:-1], {}))
        if assign:
            own["assign_to_params_buffers"] = True
        module._load_from_state_dict(state, prefix, own, True, *keys, errors)

    def walk(visit: Callable[..., None], module: ModuleLike, state: dict[str, Any], prefix: str) -> None:
        visit(module, state, prefix)
        shares: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in state.items():
            if key.startswith(prefix):
                shares[key[len(prefix) :].partition(".")[0]][key] = value
        for name, child in module._modules.items():
            if child is not None:
                walk(visit, child, shares[name], f"{prefix}{name}.")
        for hook in list(module._load_state_dict_post_hooks.values()):
            if hook(module, keys) is not None:
                raise TypeError("load_state_dict: a post-hook returns None, and changes the keys in place")

    def run(visit: Callable[..., None]) -> None:
        state: Any = OrderedDict(state_dict)  # overrides change it
        if metadata is not None:
            state._metadata = metadata
        walk(visit, root, state, "")
        lists = zip(("missing", "unexpected"), keys, strict=True)
        problems = [f"{kind} keys {names}" for kind, names in lists if strict and names] + errors
        if problems:
            raise ArgumentError(f"{root._get_name()}.load_state_dict: {'; '.join(problems)}")

    if any(map(_loads_its_own_way, modules.values())):
        with _undone_on_error(list(modules.values())):
            run(take)
    else:  # a rehearsal finds every misfit, and needs no copy of the weights
        run(check)
        keys = IncompatibleKeys([], [])
        run(take)
    return keys


def _tree(module: ModuleLike, prefix: str) -> Iterator[tuple[str, ModuleLike]]:
    yield prefix, module
    for name, child in module._modules.items():
        if child is not None:
            yield from _tree(child, f"{prefix}{name}.")


def _missing_counters(
    modules: dict[str, ModuleLike], state: Mapping[str, Any], metadata: Any
) -> dict[str, Tensor]:
    """A norm layer keeps its count of batches if the state may be from before PyTorch had one."""
    return {
        key: zeros_like(count, device="cpu") if count.device.type == "meta" else count
        for prefix, module in modules.items()
        if (count := module._buffers.get("num_batches_tracked")) is not None
        and (key := f"{prefix}num_batches_tracked") not in state
        and metadata.get(prefix[:-1], {}).get("version", 1) < 2 <= module._version
    }


def _apart_from(modules: dict[str, ModuleLike], state: Mapping[str, Any]) -> dict[str, Any]:
    """Copies each value that lies in another of the modules' tensors, which loading may overwrite first."""
    own = {prefix + name: x for prefix, one in modules.items() for name, x in stored_tensors(one).items()}
    memory = {x._buffer for x in own.values()}

    def is_at_risk(key: str, x: object) -> TypeGuard[Tensor]:
        if not isinstance(x, Tensor) or x._buffer not in memory:
            return False
        return key not in own or own[key].data_ptr() != x.data_ptr()

    return {key: x.detach().clone() if is_at_risk(key, x) else x for key, x in state.items()}


def _loads_its_own_way(module: ModuleLike) -> bool:
    has_hooks = bool(module._load_state_dict_pre_hooks or module._load_state_dict_post_hooks)
    return (
        has_hooks
        or module._overrides_method("_load_from_state_dict")
        or module._overrides_method("set_extra_state")
    )


@contextlib.contextmanager
def _undone_on_error(modules: list[ModuleLike]) -> Iterator[None]:
    registries: list[Any] = [members for one in modules for members in (one._parameters, one._buffers)]
    contents = [dict(registry) for registry in registries]
    tensors = {tensor for members in contents for tensor in members.values() if tensor is not None}
    before = [(x, type(x), x.data, x._buffer.version, x.data.clone()) for x in tensors]
    try:
        yield
    except BaseException:
        for registry, members in zip(registries, contents, strict=True):
            registry.clear()
            registry.update(members)
        for tensor, cls, memory, version, values in before:
            if type(tensor) is not cls:  # it was lazy
                tensor.__class__ = cls
            tensor.data = memory
            if memory._buffer.version != version:
                memory.copy_(values)
        raise
