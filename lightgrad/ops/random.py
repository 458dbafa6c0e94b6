"""Seeded random numbers. The streams are NumPy's PCG64, so they differ from PyTorch's."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lightgrad._core import dtypes, factories
from lightgrad._core.devices import device as Device
from lightgrad._core.interop import numpy_view
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.ops.arrays import Array, expect_tensor, from_array, to_array
from lightgrad.ops.creation import options_like

if TYPE_CHECKING:
    from lightgrad.tensor import Tensor


class Generator:
    """A stream of random numbers. It starts from the system's entropy until it is seeded."""

    def __init__(self, device: Device | str = "cpu") -> None:
        self.device = Device(device)
        self.seed()

    def manual_seed(self, seed: int) -> Generator:
        self._seed = operator.index(seed) % 2**64
        self._started: np.random.Generator | None = None  # numpy.random is slow to import
        return self

    def seed(self) -> int:
        """Seeds from the system's entropy, and returns the seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        """The position in the stream, as a uint8 tensor for `set_state`."""
        state = {"seed": self._seed, "stream": self._stream().bit_generator.state}
        return from_array(np.frombuffer(json.dumps(state).encode(), np.uint8).copy())

    def set_state(self, new_state: Tensor) -> Generator:
        stream = np.random.PCG64()
        try:
            state = json.loads(numpy_view(new_state).tobytes())
            stream.state = state["stream"]
            self.manual_seed(state["seed"])
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            raise ArgumentError("set_state: expected a tensor that get_state returned") from error
        self._started = np.random.Generator(stream)
        return self

    def _stream(self) -> np.random.Generator:
        if self._started is None:
            self._started = np.random.Generator(np.random.PCG64(self._seed))
        return self._started


default_generator = Generator()


def manual_seed(seed: int) -> Generator:
    """Seeds the default generator, which all threads share."""
    return default_generator.manual_seed(seed)


def stream_of(generator: Generator | None) -> np.random.Generator:
    if generator is not None and not isinstance(generator, Generator):
        raise TypeError(f"generator must be a lightgrad.Generator, got {type(generator).__name__}")
    return (generator or default_generator)._stream()


def _draw(op: str, like: Tensor, sample: Callable[..., Array]) -> Tensor:
    if not expect_tensor(op, like).is_floating_point():
        raise DTypeError(f"{op}: needs a floating-point dtype, got {like.dtype}")
    return from_array(sample(like.shape, dtype=np.float64 if like.dtype is dtypes.float64 else np.float32))


def _unit_uniform(op: str, like: Tensor, generator: Generator | None) -> Tensor:
    values = _draw(op, like, stream_of(generator).random)
    if like.dtype is dtypes.bfloat16:  # rounding to nearest could reach 1
        return from_array(np.floor(to_array(values) * 256) / 256)
    return values


def uniform_(input: Tensor, a: float = 0, b: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with draws from the uniform distribution on [a, b)."""
    if not a <= b:
        raise ArgumentError(f"uniform_: the range from {a} to {b} is empty")
    return input.copy_(_unit_uniform("uniform_", input, generator).mul_(b - a).add_(a))


def normal_(input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with draws from a normal distribution."""
    if not std >= 0:
        raise ArgumentError(f"normal_: std must not be negative, got {std}")
    return input.copy_(_draw("normal_", input, stream_of(generator).standard_normal).mul_(std).add_(mean))


def rand(
    *sizes: Any, generator: Generator | None = None, requires_grad: bool = False, **options: Any
) -> Tensor:
    """Uniform draws from [0, 1). The size and the options are those of `empty`."""
    made = factories.empty(*sizes, **options)
    return made.copy_(_unit_uniform("rand", made, generator)).requires_grad_(requires_grad)


def randn(
    *sizes: Any, generator: Generator | None = None, requires_grad: bool = False, **options: Any
) -> Tensor:
    """Standard normal draws. The size and the options are those of `empty`."""
    made = factories.empty(*sizes, **options)
    return made.copy_(_draw("randn", made, stream_of(generator).standard_normal)).requires_grad_(
        requires_grad
    )


def rand_like(input: Tensor, **options: Any) -> Tensor:
    """`rand` with the input's shape, and by default its dtype and device."""
    return rand(**options_like("rand_like", input, options), size=input.shape)


def randn_like(input: Tensor, **options: Any) -> Tensor:
    """`randn` with the input's shape, and by default its dtype and device."""
    return randn(**options_like("randn_like", input, options), size=input.shape)


def _integers(
    op: str, values: Array, dtype: dtypes.dtype | None, requires_grad: bool, **options: Any
) -> Tensor:
    drawn = from_array(values)
    made = factories.empty(values.shape, dtype=dtype or dtypes.int64, **options).copy_(drawn)
    if made.dtype is not dtypes.int64 and not made.long().equal(drawn):
        raise DTypeError(f"{op}: {made.dtype} cannot hold all the values in the range")
    return made.requires_grad_(requires_grad)


def randint(
    low: Any = 0,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: dtypes.dtype | None = None,
    requires_grad: bool = False,
    **options: Any,
) -> Tensor:
    """Integers from [low, high): `randint(high, size)` or `randint(low, high, size)`."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    if not isinstance(size, tuple | list):
        raise TypeError(f"randint: size must be a tuple of integers, got {size!r}")
    if operator.index(low) >= operator.index(high):
        raise ArgumentError(f"randint: the range from {low} to {high} is empty")
    values = np.asarray(stream_of(generator).integers(int(low), int(high), tuple(size)))
    return _integers("randint", values, dtype, requires_grad, **options)


def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: dtypes.dtype | None = None,
    requires_grad: bool = False,
    **options: Any,
) -> Tensor:
    """The integers from 0 to n - 1 in a random order."""
    if operator.index(n) < 0:
        raise ArgumentError(f"randperm: n must not be negative, got {n}")
    return _integers("randperm", stream_of(generator).permutation(int(n)), dtype, requires_grad, **options)


def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Indices drawn in proportion to the weights in a vector, or in each row of a matrix."""
    if expect_tensor("multinomial", input).ndim not in (1, 2):
        raise ShapeError(f"multinomial: the weights must be 1-D or 2-D, got shape {tuple(input.shape)}")
    weights = np.atleast_2d(to_array(input)).astype(np.float64)
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any(axis=1).all()):
        raise ArgumentError("multinomial: the weights must be finite and not negative, and not all zero")
    if num_samples < 1 or not (replacement or (np.count_nonzero(weights, axis=1) >= num_samples).all()):
        raise ArgumentError(f"multinomial: cannot draw {num_samples} samples (replacement={replacement})")
    stream = stream_of(generator)
    rows = [stream.choice(len(row), num_samples, replacement, row / row.sum()) for row in weights]
    return from_array(np.array(rows, np.int64).reshape(*input.shape[:-1], num_samples))
