"""Sequences that fill the unit cube more evenly than random points."""

from typing import Self

import numpy as np

from lightgrad._core.interop import from_numpy
from lightgrad._core.kernels import dtypes
from lightgrad._extras import require
from lightgrad.errors import ArgumentError
from lightgrad.ops.random import numpy_generator
from lightgrad.tensor import Tensor

__all__ = ["SobolEngine"]


class SobolEngine:
    """Sobol's sequence, from SciPy. Unscrambled, its points are PyTorch's."""

    MAXBIT, MAXDIM = 30, 21201

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        if not 1 <= dimension <= self.MAXDIM:
            raise ArgumentError(f"SobolEngine: dimension must be in [1, {self.MAXDIM}], got {dimension}")
        self.dimension, self.scramble, self.seed = dimension, scramble, seed
        if scramble and seed is None:
            seed = int(numpy_generator(None).integers(1 << 63))
        sobol = require("scipy.stats.qmc", "science", "SobolEngine").Sobol
        self._points = sobol(int(dimension), scramble=scramble, bits=self.MAXBIT, seed=int(seed or 0) % 2**64)

    @property
    def num_generated(self) -> int:
        return int(self._points.num_generated)

    def draw(self, n: int = 1, out: Tensor | None = None, dtype: dtypes.dtype | None = None) -> Tensor:
        """The next `n` points, as rows."""
        if n < 0:
            raise ArgumentError(f"SobolEngine.draw: n must not be negative, got {n}")
        # SciPy warns about a first draw that is no power of two.
        parts = [self._points.random(count) for count in (min(n, 1), n - 1) if count > 0]
        points = np.concatenate([np.empty((0, self.dimension)), *parts])
        drawn = from_numpy(points).to(dtype or dtypes.get_default_dtype())
        return drawn if out is None else out.resize_as_(drawn).copy_(drawn)

    def draw_base2(self, m: int, out: Tensor | None = None, dtype: dtypes.dtype | None = None) -> Tensor:
        """The next `2**m` points, which must bring the total to a power of two."""
        if (total := self.num_generated + 2**m).bit_count() != 1:
            raise ArgumentError(f"SobolEngine.draw_base2: {total} points in all are no power of two")
        return self.draw(2**m, out, dtype)

    def reset(self) -> Self:
        self._points.reset()
        return self

    def fast_forward(self, n: int) -> Self:
        if n > 0:
            self._points.fast_forward(n)
        return self
