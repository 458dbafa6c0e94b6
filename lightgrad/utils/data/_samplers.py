"""Samplers: the order in which a loader asks for samples.

Those that draw do all their drawing from the caller's generator in `iter`. So it makes no difference to other
draws how far ahead a loader's workers read.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar, cast

import numpy as np

from lightgrad import distributed
from lightgrad._core.kernels import dtypes
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.interop.data import as_tensor
from lightgrad.ops.random import Generator, randint, randperm
from lightgrad.tensor import Tensor

T_co = TypeVar("T_co", covariant=True)


def expect_count(owner: object, name: str, value: Any, least: int = 1, most: int = sys.maxsize) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        bounds = f"at least {least}" if most == sys.maxsize else f"from {least} to {most}"
        raise ArgumentError(f"{type(owner).__name__}: {name} must be an integer, {bounds}, got {value!r}")


def draw_seed(generator: Generator | None) -> int:
    return int(randint(2**62, (), generator=generator))


def _shuffled(count: int, generator: Generator | None) -> list[int]:
    order: list[int] = randperm(count, generator=generator).tolist()
    return order


class Sampler(Generic[T_co]):
    """Indices of samples. A subclass defines `__iter__`, and `__len__` if it can; any iterable serves."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} defines no __iter__ method")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` random indices, by default one for each sample. Without `replacement`, whole shuffles."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        if not isinstance(replacement, bool):
            raise TypeError(f"RandomSampler: replacement must be True or False, got {replacement!r}")
        if num_samples is not None:
            expect_count(self, "num_samples", num_samples)
        self.data_source, self.replacement = data_source, replacement
        self._num_samples, self.generator = num_samples, generator

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size, count = len(self.data_source), self.num_samples
        if count and not size:
            raise ArgumentError(f"RandomSampler: cannot draw {count} samples from an empty data set")
        if count <= size and not self.replacement:
            return iter(_shuffled(size, self.generator)[:count])
        own = Generator().manual_seed(draw_seed(self.generator))  # the count may be too large to hold

        def draw() -> list[int]:
            if self.replacement:
                return cast("list[int]", randint(size, (1024,), generator=own).tolist())
            return _shuffled(size, own)

        return itertools.islice(itertools.chain.from_iterable(iter(draw, None)), count)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return (self.indices[position] for position in _shuffled(len(self.indices), self.generator))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, drawn in proportion to `weights`."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        expect_count(self, "num_samples", num_samples)
        if not isinstance(replacement, bool):
            raise TypeError(f"WeightedRandomSampler: replacement must be True or False, got {replacement!r}")
        self.weights = as_tensor(weights, dtypes.float64)
        if self.weights.ndim != 1:
            raise ShapeError(f"WeightedRandomSampler: needs 1-D weights, got {tuple(self.weights.shape)}")
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        drawn = self.weights.multinomial(self.num_samples, self.replacement, generator=self.generator)
        return iter(cast("list[int]", drawn.tolist()))

    def __len__(self) -> int:
        return self.num_samples


class DistributedSampler(Sampler[T_co]):
    """One rank's share of the indices. `set_epoch` gives each pass another shuffle, the same on all ranks.

    To make the shares equal, the first indices come again, or with `drop_last` the last are left out.
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = distributed.get_world_size() if num_replicas is None else num_replicas
        self.rank = distributed.get_rank() if rank is None else rank
        expect_count(self, "num_replicas", self.num_replicas)
        expect_count(self, "rank", self.rank, 0, self.num_replicas - 1)
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.num_samples = batch_count(len(dataset), self.num_replicas, drop_last)
        self.total_size, self.epoch = self.num_samples * self.num_replicas, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[Any]:
        size, generator = len(self.dataset), Generator().manual_seed(self.seed + self.epoch)
        order = _shuffled(size, generator) if self.shuffle else range(size)
        return (order[place % size] for place in range(self.rank, self.total_size, self.num_replicas))

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists of `batch_size`. The last may be shorter, unless `drop_last`."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        expect_count(self, "batch_size", batch_size)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        indices = iter(self.sampler)
        runs = iter(lambda: list(itertools.islice(indices, self.batch_size)), [])
        return (run for run in runs if len(run) == self.batch_size or not self.drop_last)

    def __len__(self) -> int:
        return batch_count(len(cast(Sized, self.sampler)), self.batch_size, self.drop_last)


def batch_count(samples: int, batch_size: int, drop_last: bool) -> int:
    batches, left_over = divmod(samples, batch_size)
    return batches + bool(left_over and not drop_last)


class EndlessSampler(Sampler[None]):
    """For an IterableDataset, which takes no indices and ends by itself."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)
