"""Activation checkpointing and data loading."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightgrad.utils import checkpoint, data, hooks
    from lightgrad.utils import tensorboard as tensorboard

__all__ = ["checkpoint", "data", "hooks"]


def _imported_late(name: str) -> Any:
    if name in (*__all__, "tensorboard"):  # which needs an extra
        return importlib.import_module(f"lightgrad.utils.{name}")
    raise AttributeError(f"module 'lightgrad.utils' has no attribute {name!r}")


if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = _imported_late


def __dir__() -> list[str]:
    return __all__
