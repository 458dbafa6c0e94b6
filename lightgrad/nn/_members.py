"""Where a module keeps its parameters, buffers and children, and how they get there."""

from __future__ import annotations

from collections import OrderedDict
from types import FunctionType
from typing import Any

from lightgrad.nn._hooks import REGISTRATION_HOOKS
from lightgrad.nn._interface import ModuleLike

REGISTRIES = ("_parameters", "_buffers", "_modules")
HOOK_TABLES = (
    "_forward_hooks",
    "_forward_pre_hooks",
    "_backward_hooks",
    "_backward_pre_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks_with_kwargs",
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


def new_attributes() -> dict[str, Any]:
    """The first seven are in the order in which the compiled shortcuts find them soonest."""
    return {
        **{registry: {} for registry in REGISTRIES},
        **{table: OrderedDict() for table in HOOK_TABLES},
        "training": True,
        "_non_persistent_buffers_set": set(),
        "_is_full_backward_hook": None,
    }


def upgrade_stored(module: ModuleLike) -> bool:
    """Converts a module pickled by version 0.1, whose members are attributes too. False if not one."""
    attributes = vars(module)
    if "_transient_buffers" not in attributes:
        return False
    attributes["_non_persistent_buffers_set"] = attributes.pop("_transient_buffers")
    attributes.update(new_attributes() | attributes)
    for registry in REGISTRIES:
        for name in attributes[registry]:
            attributes.pop(name, None)
    if (hooks := attributes.pop("_call_hooks", None)) is not None:
        module.register_forward_pre_hook(hooks.run_before, with_kwargs=True)
        module.register_forward_hook(hooks.run_after, with_kwargs=True)
    return True


def registry_of(module: ModuleLike, name: str) -> str | None:
    attributes = vars(module)
    for registry in REGISTRIES:
        if name in attributes.get(registry, ()):
            return registry
    return None


def check_member(module: ModuleLike, registry: str, name: str, member: object, kind: type) -> None:
    owner = type(module).__name__
    if registry not in vars(module):
        raise AttributeError(f"{owner}: call super().__init__() before setting {name!r}")
    if not isinstance(name, str):
        raise TypeError(f"{owner}: a member's name must be a string, got {name!r}")
    if member is not None and not isinstance(member, kind):
        raise TypeError(f"{owner}.{name} must be a {kind.__name__} or None, got {type(member).__name__}")
    if not name or "." in name:
        raise KeyError(f"{owner}: a member's name must not be empty or contain a dot, got {name!r}")
    # The class's attribute would hide the member. A property is there to stand in front of it.
    # Programs do assign children under a method's name, as in `self.parameters = ParameterList(...)`.
    allowed = (property, FunctionType) if registry == "_modules" else property
    hiding = [vars(cls)[name] for cls in type(module).__mro__ if name in vars(cls)]
    if hiding and not isinstance(hiding[0], allowed) and name not in vars(module)[registry]:
        raise KeyError(f"{owner} already has an attribute {name!r}")


def register(module: ModuleLike, registry: str, name: str, member: object, kind: type) -> None:
    """It never asks `hasattr`, which would run a subclass's `__getattr__` on a half-made module."""
    check_member(module, registry, name, member, kind)
    members = vars(module)[registry]
    is_method = isinstance(getattr(type(module), name, None), FunctionType)
    if name not in members and (is_method or name in vars(module) or registry_of(module, name)):
        raise KeyError(f"{type(module).__name__} already has an attribute {name!r}")
    store(module, registry, name, member)


def store(module: ModuleLike, registry: str, name: str, member: object) -> None:
    if member is not None or registry != "_parameters":
        for hook in list(REGISTRATION_HOOKS[registry].values()):
            if (replaced := hook(module, name, member)) is not None:
                member = replaced
    vars(module)[registry][name] = member


def make_room(module: ModuleLike, registry: str, name: str, member: object, kind: type) -> None:
    """Frees a name for an assignment to `registry`, once it is certain that the member will be taken."""
    check_member(module, registry, name, member, kind)
    vars(module).pop(name, None)
    if (current := registry_of(module, name)) and current != registry:
        del vars(module)[current][name]
        module._non_persistent_buffers_set.discard(name)
