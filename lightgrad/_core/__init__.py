"""The compiled core. Nothing here is public.

Its modules share one library, which is a megabyte smaller than a file for each, and quicker to load.
"""

import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType

from lightgrad._core import library


class _Loader(ExtensionFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return library.create_module(spec)


class _Finder:
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name.startswith(__name__) and library.has_module(name):
            return ModuleSpec(name, _Loader(name, library.__file__), origin=library.__file__)
        return None


sys.meta_path.insert(0, _Finder())
