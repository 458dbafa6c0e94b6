"""The handle by which a hook is removed, for classes that keep hooks of their own."""

from lightgrad.utils._hooks import RemovableHandle

__all__ = ["RemovableHandle"]
