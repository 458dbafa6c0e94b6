import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self, cast, overload

from lightgrad.errors import OutOfRangeError
from lightgrad.nn._module import Module
from lightgrad.nn._parameter import Parameter
from lightgrad.tensor import Tensor


def _name_at(owner: Module, members: Mapping[str, object], index: int) -> str:
    if not -len(members) <= operator.index(index) < len(members):
        raise OutOfRangeError(
            f"{type(owner).__name__}: index {index} is out of range for length {len(members)}"
        )
    return list(members)[index]


class _ModuleSequence(Module):
    """The list behaviour that Sequential and ModuleList share. Members are named by their position."""

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Module]:
        return iter(cast("ValuesView[Module]", self._modules.values()))

    def _name_at(self, index: int) -> str:
        return _name_at(self, self._modules, index)

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._name_at(index), module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self)
        del modules[index]
        self._renumber(modules)

    def _renumber(self, modules: list[Module]) -> None:
        for name in list(self._modules):
            delattr(self, name)
        self.extend(modules)

    def append(self, module: Module) -> Self:
        if str(len(self)) in self._modules:  # a slice keeps its members' names, so this one may be taken
            self._renumber(list(self))
        self.add_module(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def insert(self, index: int, module: Module) -> Self:
        modules = list(self)
        modules.insert(index, module)
        self.append(module)  # checks its type before anything is moved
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
            self.extend(cast("tuple[Module, ...]", modules))

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequential": ...
    def __getitem__(self, index: int | slice) -> Module:
        if isinstance(index, slice):
            return Sequential(dict(list(zip(self._modules, self, strict=True))[index]))
        return cast(Module, self._modules[self._name_at(index)])

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)  # type: ignore[misc]
        return input


class ModuleList(_ModuleSequence):
    """A list whose modules are registered."""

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
            return ModuleList(list(self)[index])
        return cast(Module, self._modules[self._name_at(index)])


class ModuleDict(Module):
    """A dict, in insertion order, whose modules are registered."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    @property
    def _members(self) -> dict[str, Module]:
        return cast("dict[str, Module]", self._modules)

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __contains__(self, key: str) -> bool:
        return key in self._members

    def __getitem__(self, key: str) -> Module:
        return self._members[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def pop(self, key: str) -> Module:
        module = self[key]
        delattr(self, key)
        return module

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        for key, module in dict(modules).items():
            self[key] = module

    def keys(self) -> KeysView[str]:
        return self._members.keys()

    def values(self) -> ValuesView[Module]:
        return self._members.values()

    def items(self) -> ItemsView[str, Module]:
        return self._members.items()


def _as_parameter(value: Tensor) -> Parameter:
    return value if isinstance(value, Parameter) else Parameter(value)


class ParameterList(Module):
    """A list whose parameters are registered. A plain tensor becomes a parameter."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        if values is not None:
            self.extend(values)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Parameter]:
        return iter(cast("ValuesView[Parameter]", self._parameters.values()))

    @overload
    def __getitem__(self, index: int) -> Parameter: ...
    @overload
    def __getitem__(self, index: slice) -> "ParameterList": ...
    def __getitem__(self, index: int | slice) -> "Parameter | ParameterList":
        if isinstance(index, slice):
            return ParameterList(list(self)[index])
        return cast(Parameter, self._parameters[_name_at(self, self._parameters, index)])

    def __setitem__(self, index: int, value: Tensor) -> None:
        self.register_parameter(_name_at(self, self._parameters, index), _as_parameter(value))

    def append(self, value: Tensor) -> Self:
        self.register_parameter(str(len(self)), _as_parameter(value))
        return self

    def extend(self, values: Iterable[Tensor]) -> Self:
        if isinstance(values, Tensor):
            raise TypeError("ParameterList: expected several tensors, got one, which would be cut into rows")
        for value in list(values):
            self.append(value)
        return self

    def __iadd__(self, values: Iterable[Tensor]) -> Self:
        return self.extend(values)

    def extra_repr(self) -> str:
        return "\n".join(
            f"({i}): {value.dtype} of shape {tuple(value.shape)}" for i, value in enumerate(self)
        )
