import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from itertools import groupby
from typing import Any, Self, cast, overload

from lightgrad._core.modules import call_in_turn
from lightgrad.errors import ArgumentError, OutOfRangeError
from lightgrad.nn._members import check_member
from lightgrad.nn._module import Module
from lightgrad.nn._parameter import Parameter
from lightgrad.tensor import Tensor


def _position(owner: Module, index: int, length: int) -> int:
    if not -length <= operator.index(index) < length:
        raise OutOfRangeError(f"{type(owner).__name__}: index {index} is out of range for length {length}")
    return operator.index(index) % length


class _ModuleSequence(Module):
    """The list behaviour that Sequential and ModuleList share. Members are named by their position."""

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._modules.values())  # type: ignore[arg-type]

    def _name_at(self, index: int) -> str:
        return list(self._modules)[_position(self, index, len(self._modules))]

    def __setitem__(self, index: int, module: Module) -> None:
        setattr(self, self._name_at(index), module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self._modules.values())
        del modules[index]
        self._renumber(modules)

    def _renumber(self, modules: list[Module | None]) -> None:
        self._modules.clear()
        self._modules.update((str(number), module) for number, module in enumerate(modules))

    def pop(self, key: int | slice) -> Module:
        module: Module = self[key]  # type: ignore[index]
        del self[key]
        return module

    def append(self, module: Module) -> Self:
        if str(len(self)) in self._modules:  # a slice keeps its members' names, so this one may be taken
            self._renumber(list(self._modules.values()))
        self.add_module(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def insert(self, index: int, module: Module) -> Self:
        modules = list(self._modules.values())
        modules.insert(index, module)
        check_member(self, "_modules", str(index), module, Module)
        self._renumber(modules)
        return self


class Sequential(_ModuleSequence):
    """Calls its modules in turn. Takes the modules, or one mapping from name to module."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            for number, member in enumerate(modules):
                self.add_module(str(number), cast(Module, member))

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequential": ...
    def __getitem__(self, index: int | slice) -> Module:
        if isinstance(index, slice):
            cls = type(self)
            if cls.__init__ is not Sequential.__init__ and cls.forward is Sequential.forward:
                cls = Sequential  # it computes the same, and is sure to take a mapping
            return cls(cast("OrderedDict[str, Module]", OrderedDict(list(self._modules.items())[index])))
        return cast(Module, self._modules[self._name_at(index)])

    def __add__(self, other: "Sequential") -> "Sequential":
        return Sequential(*self, *other) if isinstance(other, Sequential) else NotImplemented

    def __mul__(self, other: int) -> "Sequential":
        """The same modules, `other` times over."""
        if operator.index(other) < 1:
            raise ArgumentError(f"Sequential: can only be repeated a positive number of times, got {other}")
        return Sequential(*list(self) * other)

    __rmul__ = __mul__

    def __imul__(self, other: int) -> Self:
        return self.extend(list(self * other)[len(self) :])

    def forward(self, input: Any) -> Any:
        # Only a subclass can iterate in another way.
        return call_in_turn(self._modules.values() if type(self) is Sequential else self, input)


class ModuleList(_ModuleSequence):
    """A list whose modules are registered."""

    def _name_at(self, index: int) -> str:
        """By name, which differs from the order once a wrapper has taken a member out and put it back."""
        name = str(_position(self, index, len(self._modules)))
        return name if name in self._modules else super()._name_at(index)

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> "ModuleList": ...
    def __getitem__(self, index: int | slice) -> Module:
        if isinstance(index, slice):
            cls = type(self) if type(self).__init__ is ModuleList.__init__ else ModuleList
            return cls(list(self)[index])
        return cast(Module, self._modules[self._name_at(index)])

    def __add__(self, other: Iterable[Module]) -> "ModuleList":
        return ModuleList([*self, *other])

    def _printed_children(self) -> Iterator[tuple[str, str]]:
        for text, alike in groupby(super()._printed_children(), operator.itemgetter(1)):
            first, *more = (name for name, _ in alike)
            yield (f"{first}-{more[-1]}", f"{len(more) + 1} x {text}") if more else (first, text)


class ModuleDict(Module):
    """A dict, in insertion order, whose modules are registered."""

    _modules: dict[str, Module]  # type: ignore[assignment]

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __contains__(self, key: str) -> bool:
        return key in self._modules

    def __getitem__(self, key: str) -> Module:
        return self._modules[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        del self._modules[key]

    def pop(self, key: str) -> Module:
        module = self[key]
        del self[key]
        return module

    def clear(self) -> None:
        self._modules.clear()

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        for key, module in dict(modules).items():
            self[key] = module

    def keys(self) -> KeysView[str]:
        return self._modules.keys()

    def values(self) -> ValuesView[Module]:
        return self._modules.values()

    def items(self) -> ItemsView[str, Module]:
        return self._modules.items()


def _as_member(value: Any) -> Any:
    return Parameter(value) if isinstance(value, Tensor) and not isinstance(value, Parameter) else value


def _describe(name: object, value: object) -> str:
    if isinstance(value, Tensor):
        return f"({name}): {value.dtype} of shape {tuple(value.shape)}"
    return f"({name}): {type(value).__name__}"


class ParameterList(Module):
    """A list whose parameters are registered. A plain tensor becomes a parameter."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        if values is not None:
            self.extend(values)

    def __len__(self) -> int:
        size: int = vars(self).get("_size", len(self._parameters))  # pickles of version 0.1 have none
        return size

    def __iter__(self) -> Iterator[Parameter]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Parameter: ...
    @overload
    def __getitem__(self, index: slice) -> "ParameterList": ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            cls = type(self) if type(self).__init__ is ParameterList.__init__ else ParameterList
            return cls(list(self)[index])
        return getattr(self, str(_position(self, index, len(self))))

    def __setitem__(self, index: int, value: Any) -> None:
        setattr(self, str(_position(self, index, len(self))), _as_member(value))

    def append(self, value: Any) -> Self:
        size = len(self)
        setattr(self, str(size), _as_member(value))
        self._size = size + 1
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        if isinstance(values, Tensor):
            raise TypeError("ParameterList: expected several tensors, got one, which would be cut into rows")
        for value in list(values):
            self.append(value)
        return self

    def __iadd__(self, values: Iterable[Any]) -> Self:
        return self.extend(values)

    def extra_repr(self) -> str:
        return "\n".join(_describe(index, value) for index, value in enumerate(self))


class ParameterDict(Module):
    """A dict whose parameters are registered. A plain tensor becomes a parameter.

    As in PyTorch, a plain dict's entries are taken in sorted order, and those of an OrderedDict in its own.
    """

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        if parameters is not None:
            self.update(parameters)

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._keys)

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, _as_member(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self._keys else default

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: str) -> Any:
        value = self[key]
        del self[key]
        return value

    def popitem(self) -> tuple[str, Any]:
        key, _ = self._keys.copy().popitem()
        return key, self.pop(key)

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def update(self, parameters: Any) -> None:
        entries = dict(parameters)
        unordered = isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict)
        for key in sorted(entries) if unordered else entries:
            self[key] = entries[key]

    def copy(self) -> "ParameterDict":
        return ParameterDict(self)

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> "ParameterDict":
        return ParameterDict((key, default) for key in keys)

    def keys(self) -> KeysView[str]:
        return self._keys.keys()

    def values(self) -> Iterator[Any]:
        return (self[key] for key in self)

    def items(self) -> Iterator[tuple[str, Any]]:
        return ((key, self[key]) for key in self)

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self

    def __or__(self, other: Any) -> "ParameterDict":
        return self.copy().__ior__(other)

    def __ror__(self, other: Any) -> "ParameterDict":
        return ParameterDict(other).__ior__(self)

    def extra_repr(self) -> str:
        return "\n".join(_describe(key, value) for key, value in self.items())
