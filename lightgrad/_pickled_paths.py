"""A pickle names a class by its module. Stored pickles hold these paths, which lead to today's modules."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from typing import Any

_MOVED = {
    "lightgrad._core.devices": "lightgrad._core.kernels.devices",
    "lightgrad._core.dtypes": "lightgrad._core.kernels.dtypes",
    "lightgrad._core.ids": "lightgrad._core.tensor.ids",
    "lightgrad._core.shapes": "lightgrad._core.tensor.shapes",
    "lightgrad.models._llama": "lightgrad.models._model",
    "lightgrad.ops.sorting": "lightgrad.ops.sort",
}


class Finder:
    def find_spec(self: Any, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = import_module(_MOVED[module.__name__])
