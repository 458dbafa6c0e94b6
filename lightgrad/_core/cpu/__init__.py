"""The CPU kernels. Importing a module enters its kernels in the table of the CPU device."""

from lightgrad._core.cpu import elementwise, reduce

__all__ = ["elementwise", "reduce"]
