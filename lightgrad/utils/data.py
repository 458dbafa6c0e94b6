"""Data sets, and a loader that serves them in batches from the calling thread."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, Generic, TypeVar, cast

import numpy as np

import lightgrad
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.ops.arrays import expect_tensor
from lightgrad.ops.random import Generator
from lightgrad.tensor import Tensor

__all__ = ["DataLoader", "Dataset", "Subset", "TensorDataset", "default_collate", "random_split"]

T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """Samples by index. A subclass defines `__getitem__` and `__len__`; any object with those two serves."""

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} defines no __getitem__ method")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is the tuple of row i of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        shapes = [tuple(expect_tensor("TensorDataset", x).shape) for x in tensors]
        if len({shape[:1] for shape in shapes}) != 1 or () in shapes:
            raise ShapeError(f"TensorDataset: needs one or more tensors of one length, got shapes {shapes}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T_co], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> T_co:
        return self.dataset[
            [self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]
        ]

    def __len__(self) -> int:
        return len(self.indices)


def _shuffled(count: int, generator: Generator | None) -> list[int]:
    order: list[int] = lightgrad.randperm(count, generator=generator).tolist()
    return order


def random_split(
    dataset: Any, lengths: Sequence[int] | Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Deals the samples out at random. `lengths` are counts, or fractions that sum to 1."""
    total = len(dataset)
    counts = [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for part in range(total - sum(counts)):
            counts[part % len(counts)] += 1
    if sum(counts) != total or any(length < 0 for length in lengths):
        raise ArgumentError(f"random_split: lengths {list(lengths)} do not divide up {total} samples")
    order = _shuffled(total, generator)
    bounds = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [Subset(dataset, order[start:end]) for start, end in bounds]


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks samples along a new first axis. Tuples, lists and dicts are collated part by part."""
    first = batch[0]
    if isinstance(first, Tensor):
        return lightgrad.stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.ndarray | np.generic | int | float):
        return lightgrad.tensor(batch, lightgrad.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if not isinstance(first, Sequence):
        raise TypeError(f"default_collate: cannot stack samples of {type(first).__name__}; pass a collate_fn")
    if any(len(sample) != len(first) for sample in batch):
        raise ShapeError(f"default_collate: the samples have lengths {sorted(set(map(len, batch)))}")
    parts = [default_collate(column) for column in zip(*batch, strict=True)]
    return first._make(parts) if hasattr(first, "_make") else parts


def _is_sliceable(dataset: Any) -> bool:
    """Whether a list of indices gives a whole batch. A subclass may do more to each sample."""
    return type(dataset) is TensorDataset or (type(dataset) is Subset and _is_sliceable(dataset.dataset))


class DataLoader(Generic[T_co]):
    """Iterates over a data set in batches: in order, reshuffled on each pass, or as a sampler says.

    A `sampler` is any iterable of indices, and a `batch_sampler` one of lists of them. With `batch_size`
    None, samples come singly. The settings for worker processes and pinned memory have no effect.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        *,
        generator: Generator | None = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
    ) -> None:
        if batch_size is not None and (not isinstance(batch_size, int | np.integer) or batch_size < 1):
            raise ArgumentError(
                f"DataLoader: batch_size must be a positive integer or None, got {batch_size!r}"
            )
        if shuffle and sampler is not None:
            raise ArgumentError("DataLoader: give shuffle or a sampler, not both")
        if batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last):
            raise ArgumentError(
                "DataLoader: a batch_sampler replaces batch_size, shuffle, sampler and drop_last"
            )
        if batch_size is None and drop_last:
            raise ArgumentError("DataLoader: drop_last needs a batch_size")
        self.dataset = dataset
        self.batch_size, self.drop_last = batch_size, drop_last
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self.collate_fn = collate_fn
        self.generator = generator
        self._shuffle = shuffle

    def __len__(self) -> int:
        if self.batch_sampler is not None:
            return len(cast(Sized, self.batch_sampler))
        samples = len(self.dataset if self.sampler is None else cast(Sized, self.sampler))
        batches, left_over = divmod(samples, self.batch_size or 1)
        return batches + bool(left_over and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        if self.batch_sampler is not None:
            return map(self._batch, self.batch_sampler)
        if self.batch_size is None:
            samples = (self.dataset[index] for index in self._indices())
            return map(self.collate_fn or _as_tensors, samples)
        return map(self._batch, self._runs(iter(self._indices()), self.batch_size))

    def _indices(self) -> Iterable[Any]:
        if self.sampler is not None:
            return self.sampler
        return _shuffled(len(self.dataset), self.generator) if self._shuffle else range(len(self.dataset))

    def _runs(self, indices: Iterator[Any], length: int) -> Iterator[list[Any]]:
        while run := list(itertools.islice(indices, length)):
            if len(run) == length or not self.drop_last:
                yield run

    def _batch(self, indices: Sequence[Any]) -> Any:
        if self.collate_fn is None and _is_sliceable(self.dataset):
            return list(self.dataset[list(indices)])
        return (self.collate_fn or default_collate)([self.dataset[index] for index in indices])


def _as_tensors(sample: Any) -> Any:
    """One sample, with its NumPy arrays as tensors."""
    if isinstance(sample, np.ndarray | np.number):
        return lightgrad.as_tensor(sample)
    if isinstance(sample, Mapping):
        return {key: _as_tensors(part) for key, part in sample.items()}
    if isinstance(sample, tuple | list):
        return getattr(sample, "_make", list)(map(_as_tensors, sample))
    return sample
