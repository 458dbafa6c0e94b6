"""Seeded random numbers. They differ from PyTorch's, but a seed gives the same tensors on every device.

A generator is NumPy's PCG64. Each draw takes 128 bits of it, which name the stream that a kernel computes.
"""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from lightgrad._core import factories
from lightgrad._core.dispatch import running_maps
from lightgrad._core.interop import from_numpy
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.ops import random as core
from lightgrad._core.ops.elementwise import result_type
from lightgrad._core.ops.views import view_as_complex, view_as_real
from lightgrad._core.tensor.watching import draw
from lightgrad._declaring import method, op
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.interop.data import is_tensor
from lightgrad.ops.arguments import expect_floating, promoted_pair
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.ops.creation import options_like
from lightgrad.ops.host import host_call
from lightgrad.ops.limits import finfo, iinfo
from lightgrad.tensor import Array, Tensor


class Generator:
    """A stream of random numbers. It starts from the system's entropy until it is seeded."""

    _process = 0  # the one that made the stream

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
        import json  # here, to keep importing lightgrad quick

        state = {"seed": self._seed, "stream": self._stream().bit_generator.state}
        return from_numpy(np.frombuffer(json.dumps(state).encode(), np.uint8).copy())

    def set_state(self, new_state: Tensor) -> Generator:
        import json

        stream, codes = np.random.PCG64(), expect_tensor("set_state", new_state).flatten().tolist()
        try:
            state = json.loads(bytes(codes))
            stream.state = state["stream"]
            self.manual_seed(state["seed"])
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise ArgumentError("set_state: expected a tensor that get_state returned") from error
        self._started = np.random.Generator(stream)
        return self

    def _stream(self) -> np.random.Generator:
        process = os.getpid()
        while (old := self._started) is None or self._process != process:
            new = np.random.Generator(np.random.PCG64(self._seed))
            if old is not None:  # forked, perhaps while another thread held the old stream's lock
                old.bit_generator.lock._at_fork_reinit()  # type: ignore[attr-defined]
                new.bit_generator.state = old.bit_generator.state
            if self._started is old:  # or another thread was first, and its draws would come again
                self._started, self._process = new, process
        return old


default_generator = Generator()


@op(method=False)
def manual_seed(seed: int) -> Generator:
    """Seeds the default generator, which all threads share."""
    return default_generator.manual_seed(int(seed))


@op(method=False)
def seed() -> int:
    """Seeds the default generator from the system's entropy, and returns the seed."""
    return default_generator.seed()


@op(method=False)
def initial_seed() -> int:
    """The default generator's last seed."""
    return default_generator.initial_seed()


@op(method=False)
def get_rng_state() -> Tensor:
    """The default generator's position, as a uint8 tensor that `save` can store. It serves every device."""
    return default_generator.get_state()


@op(method=False)
def set_rng_state(new_state: Tensor) -> None:
    """Takes the default generator back to where `get_rng_state` found it."""
    default_generator.set_state(new_state)


@contextmanager
def fork_rng(devices: Any = None, enabled: bool = True, device_type: str | None = None) -> Iterator[None]:
    """Puts the default generator back where it was when the block ends."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)


def numpy_generator(generator: Generator | None) -> np.random.Generator:
    """What a generator, or the default one, takes its bits from. Drawing from it moves the generator on."""
    if generator is not None and not isinstance(generator, Generator):
        raise TypeError(f"generator must be a lightgrad.Generator, got {type(generator).__name__}")
    for level in running_maps.get():
        level.check_draw()
    return (generator or default_generator)._stream()


def next_stream(generator: Generator | None) -> Sequence[int]:
    """A key and a counter for one kernel."""
    return draw(_two_words, generator)


def _two_words(generator: Generator | None) -> Sequence[int]:
    stream: list[int] = numpy_generator(generator).bit_generator.random_raw(2).tolist()
    return stream


def rewind_stream(generator: Generator | None) -> None:
    """Undoes a `next_stream`."""
    bits: Any = numpy_generator(generator).bit_generator
    before = bits.state  # advancing forgets half a word that NumPy may have kept
    bits.state = {**before, "state": bits.advance(-2).state["state"]}


def _drawn_dtype(op: str, like: Tensor) -> dtypes.dtype:
    if not expect_tensor(op, like).dtype.to_real().is_floating_point:
        raise DTypeError(f"{op}: needs a floating-point dtype, got {like.dtype}")
    return dtypes.computed_in(like.dtype)


def _rounded_down(x: float, limits: finfo) -> float:
    """The largest number of a dtype that is not above `x`."""
    if abs(x) > limits.max:
        return limits.max if x > 0 else -math.inf
    spacing = 2.0 ** (math.frexp(max(abs(x), limits.tiny))[1] - 1) * limits.eps
    return math.floor(x / spacing) * spacing


def bounds_within(dtype: dtypes.dtype, a: float, b: float) -> tuple[float, float]:
    """What to clamp to, so that rounding to `dtype` leaves values in [a, b] if it has any number there."""
    limits = finfo(dtype)
    lowest, highest = -_rounded_down(-a, limits), _rounded_down(b, limits)
    return (lowest, highest) if lowest <= highest else (-math.inf, math.inf)


def _uniform(op: str, like: Tensor, a: float, b: float, generator: Generator | None) -> Tensor:
    if like.is_complex():
        return view_as_complex(_uniform(op, view_as_real(like), a, b, generator))
    is_exact = _drawn_dtype(op, like) is like.dtype and (a, b) == (0, 1)
    values = core.uniform(like, next_stream(generator), a, b - a)
    return values if is_exact else values.clamp_(*bounds_within(like.dtype, a, math.nextafter(b, -math.inf)))


def _normal(op: str, like: Tensor, mean: float, std: float, generator: Generator | None) -> Tensor:
    if not std >= 0:
        raise ArgumentError(f"{op}: std must not be negative, got {std}")
    if like.is_complex():  # the parts share the variance
        return view_as_complex(_normal(op, view_as_real(like), mean, std / math.sqrt(2), generator))
    _drawn_dtype(op, like)
    return core.normal(like, next_stream(generator), mean, std)


def _laid_out_as(made: Tensor, values: Tensor, requires_grad: bool) -> Tensor:
    """New row-major values in the dtype and memory format of `made`, which is as new."""
    fits = made.is_contiguous() and made.dtype is values.dtype and made.device == values.device
    return (values if fits else made.copy_(values)).requires_grad_(requires_grad)


@method
def uniform_(input: Tensor, from_: float = 0, to: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with draws from the uniform distribution on [from_, to)."""
    a, b = float(from_), float(to)
    if not a <= b:
        raise ArgumentError(f"uniform_: the range from {a} to {b} is empty")
    if not b - a <= finfo(_drawn_dtype("uniform_", input)).max or max(-a, b) > finfo(input.dtype).max:
        raise ArgumentError(f"uniform_: the range from {a} to {b} is too wide for {input.dtype}")
    return input.copy_(_uniform("uniform_", input, a, b, generator))


@method
def normal_(input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with draws from a normal distribution."""
    return input.copy_(_normal("normal_", input, mean, std, generator))


def _trials(op: str, like: Tensor, p: Tensor | float, generator: Generator | None) -> Tensor:
    """A tensor like this one, in which each element is 1 with probability p."""
    in_range = (p >= 0) & (p <= 1)
    if not (in_range if isinstance(in_range, bool) else in_range.all()):
        raise ArgumentError(f"{op}: probabilities must be from 0 to 1, got {p}")
    if not getattr(p, "ndim", 0):
        return core.bernoulli(like, next_stream(generator), p.item() if isinstance(p, Tensor) else p)
    # float32 draws would give every chance below 2 ** -24 that one.
    draws = core.uniform(like.new_empty(like.shape, dtype=dtypes.float64), next_stream(generator), 0, 1)
    return (draws < p).to(like.dtype)


@op
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """Ones and zeros: each is 1 with the probability in the input, or with `p` if that is given."""
    chance = expect_floating("bernoulli", input).detach() if p is None else p
    return _trials("bernoulli", expect_tensor("bernoulli", input), chance, generator)


@method
def bernoulli_(input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with ones, each with probability `p`, and zeros."""
    return input.copy_(_trials("bernoulli_", input, p, generator))


@op(method=False)
def normal(
    mean: Tensor | float,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    requires_grad: bool = False,
    **options: Any,
) -> Tensor:
    """Normal draws: of a `size` for two numbers, or elementwise where `mean` or `std` is a tensor."""
    if not (is_tensor(mean) or is_tensor(std)):
        made = factories.empty(size=size, **options)
        return _laid_out_as(made, _normal("normal", made, float(mean), float(std), generator), requires_grad)
    if size is not None or requires_grad or options:
        raise TypeError("normal: with a tensor as mean or std, the only option is generator")
    centre, spread = (x.detach() for x in promoted_pair("normal", mean, std, wide=True))
    if not (spread >= 0).all():
        raise ArgumentError(f"normal: std must not be negative, got {std}")
    scores = randn_like(widened(centre) + spread, generator=generator)
    return (centre + spread * scores).to(result_type(mean, std))


@op(method=False)
def rand(
    *sizes: Any, generator: Generator | None = None, requires_grad: bool = False, **options: Any
) -> Tensor:
    """Uniform draws from [0, 1). The size and the options are those of `empty`."""
    made = factories.empty(*sizes, **options)
    return _laid_out_as(made, _uniform("rand", made, 0, 1, generator), requires_grad)


@op(method=False)
def randn(
    *sizes: Any, generator: Generator | None = None, requires_grad: bool = False, **options: Any
) -> Tensor:
    """Standard normal draws. The size and the options are those of `empty`."""
    made = factories.empty(*sizes, **options)
    return _laid_out_as(made, _normal("randn", made, 0, 1, generator), requires_grad)


@op(method=False)
def rand_like(input: Tensor, **options: Any) -> Tensor:
    """`rand` with the input's shape, and by default its dtype and device."""
    return rand(**options_like("rand_like", input, options), size=input.shape)


@op(method=False)
def randn_like(input: Tensor, **options: Any) -> Tensor:
    """`randn` with the input's shape, and by default its dtype and device."""
    return randn(**options_like("randn_like", input, options), size=input.shape)


def _integers(op: str, made: Tensor, values: Tensor, requires_grad: bool) -> Tensor:
    if made.dtype is not dtypes.int64 and not values.to(made.dtype).long().equal(values):
        raise DTypeError(f"{op}: {made.dtype} cannot hold all the values in the range")
    return _laid_out_as(made, values, requires_grad)


@op(method=False)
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
    if not (int(low) >= -(2**63) and int(high) <= 2**63):
        raise ArgumentError(f"randint: the range from {low} to {high} does not fit in int64")
    made = factories.empty(size, dtype=dtype or dtypes.int64, **options)
    values = core.integers(made, next_stream(generator), int(low), int(high) - 1)
    return _integers("randint", made, values, requires_grad)


@op(method=False)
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
    made = factories.empty(n, dtype=dtype or dtypes.int64, **options)
    order = host_call(lambda _: numpy_generator(generator).permutation(int(n)), device="cpu")
    return _integers("randperm", made, order, requires_grad)


def _search_rows(xp: Any, rows: Array, points: Array) -> Any:
    return xp.stack([xp.searchsorted(*pair, side="right") for pair in zip(rows, points, strict=True)])


def _draw_with_replacement(weights: Tensor, count: int, generator: Generator | None) -> Tensor:
    """Finds where uniform draws fall among each row's running shares of its total, of which the last is 1."""
    totals = (weights / weights.amax(1, True)).cumsum(1)  # the weights' own sum may overflow
    shares = totals / totals[:, -1:]
    draws = core.uniform(weights.new_empty(len(weights), count), next_stream(generator), 0, 1)
    if count == 1 or not len(weights):
        return (shares[:, None] <= draws[..., None]).sum(2)
    return host_call(_search_rows, shares, draws)


def _draw_without_replacement(weights: Tensor, count: int, generator: Generator | None) -> Tensor:
    """The largest log-weights after Gumbel noise is added are such a draw. Weights of 0 come last."""
    return (weights.log() - (-_open_uniform(weights, generator).log()).log()).topk(count).indices


@op
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Indices drawn in proportion to the weights in a vector, or in each row of a matrix."""
    if expect_tensor("multinomial", input).ndim not in (1, 2):
        raise ShapeError(f"multinomial: the weights must be 1-D or 2-D, got shape {tuple(input.shape)}")
    weights = (input if input.ndim == 2 else input[None]).detach().double()
    if not ((weights.isfinite() & (weights >= 0)).all() & weights.any(1).all()):
        raise ArgumentError("multinomial: the weights must be finite and not negative, and not all zero")
    as_if_replaced = replacement or num_samples == 1
    if num_samples < 1 or not (as_if_replaced or num_samples <= weights.shape[1]):
        raise ArgumentError(f"multinomial: cannot draw {num_samples} samples (replacement={replacement})")
    draw = _draw_with_replacement if as_if_replaced else _draw_without_replacement
    return draw(weights, num_samples, generator).reshape(*input.shape[:-1], num_samples)


@op(method=False)
def randint_like(input: Tensor, low: Any = 0, high: Any = None, **options: Any) -> Tensor:
    """`randint` with the input's shape, and by default its dtype and device."""
    return randint(low, high, **options_like("randint_like", input, options), size=input.shape)


@method
def random_(
    input: Tensor, *bounds: int | None, to: int | None = None, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with integers: `random_(to)` or `random_(from, to)`, by default all that fit."""
    given = bounds if to is None else (*bounds, to)
    low, high = given if len(given) > 1 else (0, *(given or [None]))
    if high is None and input.is_floating_point():
        high = int(2 / finfo(input.dtype).eps) + 1
    elif high is None:
        high = 2 if input.dtype is dtypes.bool_ else iinfo(input.dtype).max + 1
    if low is None or low >= high:
        raise ArgumentError(f"random_: the range from {low} to {high} is empty")
    return input.copy_(randint_like(input, low, high, generator=generator))


def _open_uniform(like: Tensor, generator: Generator | None) -> Tensor:
    """float64 draws that stay half a step from both 0 and 1."""
    return core.uniform(like.new_empty(like.shape, dtype=dtypes.float64), next_stream(generator), 2.0**-53, 1)


def _check_positive(op: str, x: Tensor, name: str, value: float) -> None:
    _drawn_dtype(op, x)
    if not value > 0:
        raise ArgumentError(f"{op}: {name} must be positive, got {value}")


@method
def exponential_(input: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with draws from the exponential distribution with this rate."""
    _check_positive("exponential_", input, "lambd", lambd)
    return input.copy_(_open_uniform(input, generator).log().div_(-lambd))


@method
def cauchy_(
    input: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with draws from a Cauchy distribution."""
    _check_positive("cauchy_", input, "sigma", sigma)
    return input.copy_(median + sigma * (math.pi * (_open_uniform(input, generator) - 0.5)).tan())


@method
def log_normal_(
    input: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with draws whose logarithms have this mean and standard deviation."""
    _check_positive("log_normal_", input, "std", std)
    return input.copy_(_normal("log_normal_", widened(input), mean, std, generator).exp())


@method
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with the numbers of trials up to a first success, each with probability `p`."""
    if not 0 < p < 1:
        raise ArgumentError(f"geometric_: p must be between 0 and 1, got {p}")
    return input.copy_((_open_uniform(input, generator).log() / math.log1p(-p)).ceil())


def _drawn_on_host(op: str, generator: Generator | None, *parameters: Tensor) -> Tensor:
    """NumPy's draw of this name. It takes a varying number of bits, so it has no kernel."""
    draw = getattr(numpy_generator(generator), op)
    try:
        return host_call(lambda _, *arrays: draw(*arrays), *(x.cpu() for x in parameters))
    except ValueError as error:
        raise ArgumentError(f"{op}: a parameter is out of range: {error}") from None


@op(method=False)
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Counts from the Poisson distributions with these rates."""
    return _drawn_on_host("poisson", generator, expect_floating("poisson", input)).to(input)


@op(method=False)
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The numbers of successes in `count` trials, each with probability `prob`."""
    trials, chance = promoted_pair("binomial", expect_floating("binomial", count), prob)
    return _drawn_on_host("binomial", generator, trials.long(), chance).to(trials)
