"""Activation checkpointing and data loading."""

import importlib
from typing import TYPE_CHECKING, Any

from lightgrad.utils import checkpoint

if TYPE_CHECKING:
    from lightgrad.utils import data

__all__ = ["checkpoint", "data"]


def _imported_late(name: str) -> Any:
    if name == "data":
        return importlib.import_module("lightgrad.utils.data")
    raise AttributeError(f"module 'lightgrad.utils' has no attribute {name!r}")


if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = _imported_late


def __dir__() -> list[str]:
    return __all__
