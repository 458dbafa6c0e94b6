"""All that some lines of Python can reach from a call's arguments, as the nodes of a guard.

Python that calls only pure functions does the same again if it finds the same. So this follows every global,
cell and attribute that the lines name, and every container that those lead to. What it cannot see into is an
obstacle.
"""

from __future__ import annotations

import abc
import operator
import re
import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from operator import attrgetter, itemgetter, methodcaller
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GenericAlias,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
    UnionType,
)
from typing import Any, Generic

import numpy as np
from numpy._core import _ufunc_config

from lightgrad._core.dispatch import Entry, Method
from lightgrad._core.interop import from_numpy
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device
from lightgrad._core.modules import global_hook_tables
from lightgrad._core.replay.guards import ABSENT, Guard, parts_of
from lightgrad._core.replay.replaying import Replayer
from lightgrad._core.tensor.base import TensorBase
from lightgrad._replay import trust
from lightgrad._replay.lines import Lines, Ran
from lightgrad._replay.nodes import Found, Nodes, Obstacle

MOST_VALUES = 100_000
ARRAY_BYTES_PER_VALUE = 64  # comparing them takes about as long as one node

_VALUES = {type(None), bool, int, float, complex, bytes, range, type(...), type(NotImplemented), object}
_VALUES |= {dtypes.dtype, device, np.ufunc, GenericAlias, UnionType}
_PLAIN_BASES = {object, Generic, int, float, str, SimpleNamespace, tuple, list, dict}
_LISTED = OrderedDict, set, frozenset, deque
_PARTS: dict[Any, tuple[str, ...]] = {
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    partial: ("func", "args", "keywords"),
    MethodType: ("__func__", "__self__"),
    slice: ("start", "stop", "step"),
    defaultdict: ("default_factory",),
    Replayer: ("_function",),
}
_numpys_error_settings = _ufunc_config._extobj_contextvar.get  # type: ignore[attr-defined]
_OPTIMIZER = "lightgrad.optim._optimizer.Optimizer"
_OPTIMIZER_LOOPS = {"Optimizer.step", "Optimizer.zero_grad"}  # they read a group's settings only live


def _is_optimizer(cls: type) -> bool:
    return any(f"{base.__module__}.{base.__name__}" == _OPTIMIZER for base in cls.__mro__)


class Reach(Nodes):
    def __init__(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], lines: Lines, place: str
    ):
        super().__init__(args, kwargs, place)
        self.names = dict.fromkeys(trust.READ_IN_C)
        self.tensors: list[Found] = []
        self.optimizers: list[Any] = []
        self.seen: dict[int, Found] = {}
        self.used: set[str] = set()  # as a global, an attribute or a function that ran
        self.array_values = 0
        self.catches = self._reflects = self._reads_settings = self._compares_identity = False
        self._users_names = {"__getattr__"}
        self._users_texts: dict[str, Found] = {}
        self._variables: dict[int, set[str]] = {}  # by the id of code that ran
        self._guarded: set[tuple[str, ...]] = set()
        self._reached_code: set[int] = set()
        self._queue: deque[Callable[[], None]] = deque(partial(self._visit, found) for found in self.found)
        self._unnamed: dict[str, list[Callable[[], None]]] = defaultdict(list)
        self._modules: list[tuple[Found, set[str]]] = []  # with the names that have been looked up in each
        self._module_namespaces: list[Found] = []
        self._whole_names = {""}  # all but those that only stand before a dot
        self._named: dict[int, str] = {}  # by register, for what has been looked up in a module
        self._loose: set[int] = set()  # ids of the modules that the code could hand to `getattr`
        self._gradients: list[Found] = []

        root = self.found[0]._replace(path="")
        for ran in lines.values():
            self._read(ran)
        for value in (function, *global_hook_tables()):
            self._follow("CONSTANT", root, value, value, getattr(value, "__name__", "self"))
        self._finish()
        self._hidden_state(root)
        self.without_gradients = len(self.found)
        self.binds_gradients = self._reflects or bool({*self.used, *self._users_texts} & trust.USES_GRADIENTS)
        while self.binds_gradients and self._gradients:
            self._visit(self._gradients.pop())
            self._finish()
        self._unnamed.clear()  # a cycle would keep the tensors alive
        for ran in lines.values():
            is_trusted = trust.is_library(ran.module) or trust.is_stateless(ran.module)
            if not (is_trusted or id(ran.code) in self._reached_code):
                why = (
                    f"it runs {ran.code.co_qualname}, which cannot be traced to its arguments or surroundings"
                )
                self.obstacles.append(
                    Obstacle(why, f"{ran.code.co_filename}:{ran.code.co_firstlineno}", False)
                )

    def guard(self) -> Guard:
        tensors = [found.value for found in self.tensors]
        return Guard(self.nodes, len(self.found), tensors, not self.used.isdisjoint(trust.USES_OFFSETS))

    def _hidden_state(self, root: Found) -> None:
        """What native code reads by no name, and names that were not found."""
        readers: list[Callable[[], Any]] = []
        if not self.used.isdisjoint(("__instancecheck__", "__subclasscheck__")):
            readers.append(abc.get_cache_token)
        if any(x.is_users and (x.value is np or type(x.value).__module__ == "numpy") for x in self.found):
            readers.append(_numpys_error_settings)
        for reader in readers:
            (holder,) = self._load("CONSTANT", root, reader, [(reader, "a setting")])
            state = self._apply(holder, operator.call)
            self._check("IS", state, state.value)
        if self.catches or self._reflects or not self.used.isdisjoint(("getattr", "hasattr", "__getattr__")):
            for namespace in self._module_namespaces:
                self._check("MAPPING", namespace, tuple(namespace.value), -1)

    # The code

    def _read(self, ran: Ran) -> None:
        is_library, is_stateless = trust.is_library(ran.module), trust.is_stateless(ran.module)
        is_foreign, is_users = not (is_library or is_stateless), trust.is_users(ran.module)
        uses = list(ran.uses())
        attributes = sorted({name for kind, name, _ in uses if kind == "attribute"})
        self._variables.setdefault(id(ran.code), set()).update(use[1] for use in uses if use[0] == "variable")
        self._whole_names.update(use[1] for use in uses if use[0] == "whole")
        self._reached_code.update(id(code) for code in ran.code.co_consts if isinstance(code, CodeType))
        self._name(ran.code.co_name)
        self.used.add(ran.code.co_name)
        for kind, name, place in {use[:2]: use for use in reversed(uses)}.values():
            if kind in ("variable", "whole") or (
                kind == "global" and is_library and not self._is_new(ran, name, attributes)
            ):
                continue
            origin = Found(None, 0, "", place, is_users)
            if kind == "text":
                self._text(name, is_foreign, origin)
            elif kind == "identity":
                self._compares_identity |= is_foreign
            elif kind == "handler":
                self.catches |= is_foreign
            elif kind == "attribute":
                self._use(name, origin, is_foreign)
                self._reads_settings |= (
                    name == "param_groups" and ran.code.co_qualname not in _OPTIMIZER_LOOPS
                )
            elif kind == "import" and is_foreign:
                for module in sorted({name, name.partition(".")[0]}):
                    self._visit_later(self._item(origin, sys.modules, module))
            elif kind.endswith("global") and (not is_stateless or name in trust.PRINT_OPTIONS):
                self.used.add(name)
                found = self._item(origin, ran.namespace, name)
                if found.value is ABSENT:
                    self._check("IS", found, ABSENT)
                    builtins = ran.namespace.get("__builtins__", {})
                    found = self._item(origin, getattr(builtins, "__dict__", builtins), name)
                self._named[found.register] = name
                is_plain = kind == "plain global" and (found.value is getattr or found.value is hasattr)
                visit = (
                    self._visit
                    if is_foreign and not is_plain
                    else partial(self._visit_ours, attributes=attributes)
                )
                self._queue.append(partial(visit, found))

    def _is_new(self, ran: Ran, name: str, attributes: list[str]) -> bool:
        """Whether a global of the library's has yet to be guarded. Its builtins are taken as they are."""
        self.used.add(name)
        key = ran.module, name, *(attributes if isinstance(ran.namespace.get(name), ModuleType) else ())
        is_new = name in ran.namespace and key not in self._guarded
        self._guarded.add(key)
        return is_new

    def _use(self, name: str, origin: Found, is_foreign: bool = True) -> None:
        self.used.add(name)
        self._name(name, origin if is_foreign else None)
        if name in (trust.LEAKS if is_foreign else trust.LIBRARY_LEAKS):
            action = (
                "it seeds a generator, or draws through NumPy" if name == "_started" else f"it uses .{name}"
            )
            self._refuse(origin, action)
        self._reflects |= is_foreign and name in trust.REFLECTION

    def _text(self, text: str, is_foreign: bool, origin: Found) -> None:
        """A string may name attributes, as for `getattr` or `str.format`."""
        if is_foreign:
            self._users_texts.setdefault(text, origin)
        for word in re.findall(r"[^\W\d]\w*", text) if len(text) < 1000 else ():
            self._name(word, origin if is_foreign else None)

    def _name(self, name: str, origin: Found | None = None) -> None:
        self.names[name] = self.names.get(name) or (origin and (origin.place, origin.is_users))
        if origin is not None:
            self._users_names.add(name)
        self._queue += self._unnamed.pop(name, ())

    def _when_named(self, name: str, action: Callable[[], None]) -> None:
        (self._queue if name in self.names else self._unnamed[name]).append(action)

    def _finish(self) -> None:
        while self._queue:
            while self._queue and len(self.found) + self.array_values <= MOST_VALUES:
                self._queue.popleft()()
            if self._queue:
                return self._too_much(self.found[-1])
            for module, looked_up in self._modules:
                for name in sorted(self._users_names & vars(module.value).keys() - looked_up):
                    looked_up.add(name)
                    self._visit_later(found := self._item(module, vars(module.value), name))
                    self._named[found.register] = name
            while self._reflects and self._unnamed:
                self._queue += self._unnamed.popitem()[1]
        looks_up = self._reflects or "getattr" in self.used
        for name in sorted(trust.LEAKS.intersection(self._users_texts)) if looks_up else ():
            self._use(name, self._users_texts[name])
        for module, _ in self._modules if self._reflects else ():
            is_ours = module.value.__name__.partition(".")[0] in ("lightgrad", "math")
            if id(module.value) in self._loose and not is_ours:
                self._refuse(module, f"it uses the module {module.path}, and attributes by computed names")

    def _follow(self, test: str, source: Found, operand: Any, value: Any, step: str = "") -> None:
        self._visit_later(*self._load(test, source, operand, [(value, step)]))

    def _visit_later(self, *founds: Found) -> None:
        self._queue += [partial(self._visit, found) for found in founds]

    def _too_much(self, found: Found) -> None:
        self._queue.clear()
        self._refuse(found, f"there is too much to check before each call, as in {found.path}; use tensors")

    # Objects

    def _visit_ours(self, found: Found, attributes: list[str]) -> None:
        """A global of the library's, whose code reads these attributes."""
        value = found.value
        if isinstance(value, ContextVar):
            self._check("IS", found, value)
            return self._visit(self._apply(found, methodcaller("get", None)))
        is_constant = found.path.rpartition(".")[2].isupper()
        is_state = isinstance(value, dict | list | set | TensorBase) and not is_constant
        is_code = id(value.__code__) in self._variables if type(value) is FunctionType else False
        cls = value if isinstance(value, type) else type(value)
        is_ours = cls.__module__.startswith("lightgrad") and not trust.is_native(cls)
        if is_state or is_code or is_ours:
            return self._visit(found)
        self._check("IS", found, value)
        if type(value) is dict and len(value) < 100:  # a table, to which a program may add
            for entry in self._mapping(found, [""] * len(value)):
                self._check("IS", entry, entry.value)
        if isinstance(value, ModuleType) and value.__name__.startswith("lightgrad"):
            for name in filter(vars(value).__contains__, attributes):
                self._visit_ours(self._item(found, vars(value), name), [])

    def _visit(self, found: Found) -> None:
        value, kind = found.value, type(found.value)
        if kind is str:
            self._text(value, True, found)
        if kind is str or kind in _VALUES or isinstance(value, np.dtype):
            return self._check("IS", found, value)
        if issubclass(kind, np.generic) and kind is not np.void:
            self._check("TYPE", found, kind)
            return self._visit(self._apply(found, kind.tobytes))
        if kind is ModuleType and self._named.get(found.register, "") in self._whole_names:
            self._loose.add(id(value))
        if (earlier := self.seen.setdefault(id(value), found)) is not found and not issubclass(kind, tuple):
            return self._check("SAME", found, None, earlier.register)
        # What these hold matters, but not which they are.
        is_structure = issubclass(kind, tuple | TensorBase) or kind in (slice, MethodType)
        if kind.__hash__ is None and not issubclass(kind, int | float | str | type | ModuleType):
            is_structure |= found.register < 2 or not self._compares_identity  # it is equal by its contents
        if not is_structure:
            self._check("IS", found, value)
        if kind is np.ndarray:
            self._array(found)
        elif kind is FunctionType:
            self._function(found)
        elif issubclass(kind, type):
            self._class(found)
        elif issubclass(kind, ModuleType):
            self._module(found)
        elif kind in (attrgetter, itemgetter):
            self._follow("CONSTANT", found, keys := value.__reduce__()[1], keys)
        elif kind is weakref.ref:
            self._visit_later(self._apply(found, weakref.ref.__call__, "()"))
        elif not self._native_callable(found):
            self._instance(found)

    def _array(self, found: Found) -> None:
        self._check("TYPE", found, np.ndarray)
        self.array_values += found.value.nbytes // ARRAY_BYTES_PER_VALUE
        if self.array_values > MOST_VALUES:
            return self._too_much(found)
        try:  # as a tensor, it has its layout checked, and that no kernel writes to it
            self._visit(self._apply(found, from_numpy, new=True))
        except (TypeError, ValueError):
            return self._refuse(found, f"{found.path} is an array that cannot be checked")
        self._visit(self._apply(found, np.ndarray.tobytes))
        self._when_named("base", lambda: self._visit(self._apply(found, attrgetter("base"), ".base")))

    def _function(self, found: Found) -> None:
        function, code = found.value, found.value.__code__
        module = str(function.__globals__.get("__name__"))
        if module.startswith(("importlib", "_frozen_importlib")):  # its lines are not traced
            return self._refuse(found, f"it imports by {found.path}")
        is_ours = trust.is_library(module)
        if not is_ours:
            self._attributes(found)
            for name in ("__name__", "__qualname__", "__module__", "__doc__", "__annotations__"):
                self._when_named(name, partial(self._slot, found, vars(FunctionType)[name]))
        if (variables := self._variables.get(id(code))) is None:
            for name in () if is_ours else ("__code__", "__defaults__", "__kwdefaults__"):
                self._when_named(name, partial(self._signature, found))
            return
        self._reached_code.add(id(code))
        if not is_ours:
            self._signature(found)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name in variables:
                (holder,) = self._load("CONSTANT", found._replace(path=""), cell, [(cell, "")])
                holder = (
                    holder._replace(place=f"{code.co_filename}:{code.co_firstlineno}")
                    if not is_ours
                    else holder
                )
                try:
                    self._follow("CELL", holder, None, cell.cell_contents, name)
                except ValueError:
                    self._follow("CELL", holder, None, ABSENT, name)

    def _signature(self, found: Found) -> None:
        function, code = found.value, found.value.__code__
        parts = [(code, ""), (function.__defaults__, ".__defaults__"), (function.__kwdefaults__, "")]
        loaded_code, *defaults = self._load("FUNCTION", found, None, parts)
        self._check("IS", loaded_code, code)
        self._visit_later(*defaults)

    def _native_callable(self, found: Found) -> bool:
        value, kind = found.value, type(found.value)
        owner = value.__self__ if kind in (BuiltinFunctionType, MethodWrapperType) else None
        if issubclass(kind, Entry):
            module = "lightgrad._core"
        elif owner is not None and not isinstance(owner, ModuleType):
            self._follow("CONSTANT", found, owner, owner)
            module = "builtins"
        elif kind.__name__.endswith("_descriptor") and kind.__module__ == "builtins":
            module = value.__objclass__.__module__
        elif kind is BuiltinFunctionType or kind.__name__ in (
            "cython_function_or_method",
            "_ArrayFunctionDispatcher",
        ):
            module = value.__module__
        else:
            return kind.__name__ == "_tuplegetter"
        if not trust.is_pure_native(module, value.__name__):
            self._refuse(found, f"it uses {found.path}, which may have effects or a state of its own")
        elif value.__name__ not in ("__dict__", "__setattr__", "__getattribute__") or found.is_users:
            self._use(value.__name__, found, found.is_users)
        return True

    def _module(self, found: Found) -> None:
        if type(found.value) is not ModuleType or found.value.__name__.startswith(("importlib", "_frozen")):
            return self._refuse(found, f"it uses the module {found.path}")
        (namespace,) = self._load("CONSTANT", found, vars(found.value), [(vars(found.value), "")])
        self._check("SIZE", namespace, len(namespace.value))
        self._modules.append((found, set()))
        self._module_namespaces.append(namespace)

    def _class(self, found: Found) -> None:
        cls = found.value
        if trust.is_native(cls):
            if not trust.is_pure_native(cls.__module__, cls.__name__):
                self._refuse(found, f"it uses {cls.__name__}, which may have effects or a state of its own")
            self._reflects |= cls.__name__ in trust.REFLECTION
            return
        self._check("VERSION", found, cls)
        is_trusted = trust.is_library(cls.__module__) or trust.is_stateless(cls.__module__)
        for name, member in [item for item in vars(cls).items() if type(item[1]) is not Method]:
            kind = type(member)
            if kind in (MemberDescriptorType, GetSetDescriptorType) or (
                is_trusted and self._is_inert(member)
            ):
                continue
            follow = partial(self._follow, "CONSTANT", found, member, member, f".{name}")
            if name.startswith("__") and (callable(member) or hasattr(kind, "__get__")):
                self._queue.append(follow)
            elif name in self.names or not (name.startswith("__") or name == "_abc_impl"):
                self._when_named(name, follow)
        for other in (*cls.__bases__, type(cls)):
            self._visit_class(found, other)

    def _is_inert(self, member: Any) -> bool:
        """For a member of a trusted class: that it holds nothing which could change."""
        if type(member) is FunctionType:
            module = str(member.__globals__.get("__name__"))
            is_trusted = trust.is_library(module) or trust.is_stateless(module)
            return id(member.__code__) not in self._variables or (is_trusted and not member.__closure__)
        if type(member) in (property, staticmethod, classmethod):
            return all(self._is_inert(getattr(member, part)) for part in _PARTS[type(member)])
        return (
            member is None
            or isinstance(member, Entry)
            or type(member).__name__ == "cython_function_or_method"
        )

    def _visit_class(self, source: Found, cls: type) -> None:
        if id(cls) not in self.seen and not trust.is_native(cls):
            (self.seen[id(cls)],) = self._load(
                "CONSTANT", source._replace(path=""), cls, [(cls, cls.__name__)]
            )
            self._class(self.seen[id(cls)])

    def _instance(self, found: Found) -> None:
        value, kind = found.value, type(found.value)
        self._check("TYPE", found, kind)
        self._visit_class(found, kind)
        if issubclass(kind, TensorBase):
            return self._tensor(found)
        for base in filter(trust.is_native, kind.__mro__):
            if base in _PARTS:
                self._visit_later(*[self._apply(found, vars(base)[part].__get__) for part in _PARTS[base]])
            elif base in _LISTED:
                self._listed(found, base)
            elif base not in _PLAIN_BASES and base.__name__ != "Size":
                return self._refuse(
                    found, f"it uses {found.path}, a {kind.__name__}, whose state cannot be checked"
                )
        if issubclass(kind, tuple | list):
            self._visit_later(*self._sequence(found))
        elif issubclass(kind, dict):
            keys = list(dict.keys(value))
            self._visit_later(
                *self._mapping(found, [f"[{key!r}]" if type(key) in (str, int) else "[...]" for key in keys])
            )
            for key in keys:
                if type(key) is str:
                    self._name(key)
                elif type(key) not in _VALUES:
                    self._follow("CONSTANT", found, key, key)
        if kind.__dictoffset__ and kind not in _PARTS and not (kind is OrderedDict and not vars(value)):
            self._attributes(found)
        for base in [
            base for base in kind.__mro__ if "__slots__" in vars(base) and not issubclass(base, Replayer)
        ]:
            for name, member in vars(base).items():
                if type(member) is MemberDescriptorType:
                    self._when_named(name, partial(self._slot, found, member))

    def _slot(self, found: Found, member: Any) -> None:
        try:
            self._visit(self._apply(found, member.__get__, f".{member.__name__}"))
        except AttributeError:
            self._refuse(found, f"{found.path}.{member.__name__} is not set")

    def _listed(self, found: Found, base: Any) -> None:
        """For the members of a set, and the order of an OrderedDict."""
        if base is deque:
            self._slot(found, deque.maxlen)
        if base is OrderedDict and len(found.value) < 2:
            return
        if base is OrderedDict and not {*map(type, dict.keys(found.value))} <= {str, int}:
            return self._refuse(found, f"the order of {found.path} cannot be checked")
        listed = self._apply(self._apply(found, base.__iter__, new=True), list, new=True)
        self._visit_later(*self._sequence(listed))

    def _sequence(self, found: Found) -> list[Found]:
        base: Any = list if issubclass(type(found.value), list) else tuple
        if (size := base.__len__(found.value)) > MOST_VALUES:
            self._too_much(found)
            return []
        parts = [(item, f"[{position}]") for position, item in enumerate(base.__iter__(found.value))]
        return self._load("SEQUENCE", found, size, parts)

    def _mapping(self, found: Found, steps: list[str]) -> list[Found]:
        keys = tuple(dict.keys(found.value))
        return self._load("MAPPING", found, keys, list(zip(dict.values(found.value), steps, strict=True)))

    def _attributes(self, found: Found) -> None:
        namespace = object.__getattribute__(found.value, "__dict__")
        if "param_groups" in namespace and "state" in namespace and _is_optimizer(type(found.value)):
            self.optimizers.append(found.value)
        self._namespace(self._load("ATTRIBUTES", found, None, [(namespace, "")])[0], type(found.value))

    def _namespace(self, found: Found, owner: type) -> None:
        names = list(map(str, dict.keys(found.value)))
        for name, member in zip(names, self._mapping(found, [f".{name}" for name in names]), strict=True):
            if owner is SimpleNamespace:  # it compares and prints them all
                self._visit_later(member)
            else:
                visit = self._groups if name == "param_groups" and _is_optimizer(owner) else self._visit
                self._when_named(name, partial(visit, member))

    def _groups(self, found: Found) -> None:
        """An optimizer's. A replay calls it live, so a new learning rate needs no new plan."""
        if type(found.value) is not list or any(type(group) is not dict for group in found.value):
            return self._refuse(found, f"{found.path} is not a list of dicts")
        self._check("TYPE", found, list)
        for group in self._sequence(found):
            self._check("IS", group, group.value)
            if self._reads_settings or self._reflects or "param_groups" in self._users_texts:
                self._visit_later(group)
            else:
                self._follow("ITEM", group, "params", group.value.get("params", ABSENT), "['params']")

    def _tensor(self, found: Found) -> None:
        has_hooks, gradient, attributes = parts_of(found.value)
        if has_hooks:
            self._refuse(found, f"{found.path} has a hook, or retains its gradient")
        self.tensors.append(found)
        gradient, attributes = self._load("TENSOR", found, None, [(gradient, ".grad"), (attributes, "")])
        self.temporaries.add(gradient.register)
        self._gradients.append(gradient)
        if attributes.value is None:
            return self._check("IS", attributes, None)
        self._check("TYPE", attributes, dict)
        self._namespace(attributes, TensorBase)
