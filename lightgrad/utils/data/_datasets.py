"""Data sets: where samples come from."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from lightgrad.errors import ArgumentError, OutOfRangeError, ShapeError
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.random import Generator, randperm
from lightgrad.tensor import Tensor

T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """Samples by index. A subclass defines `__getitem__` and `__len__`; any object with those two serves."""

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} defines no __getitem__ method")

    def __add__(self, other: Dataset[T_co]) -> Dataset[T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T_co], Iterable[T_co]):
    """A stream of samples. A subclass defines `__iter__`.

    Each of a loader's workers runs through its own copy, so `__iter__` picks a share by `get_worker_info()`.
    """

    def __add__(self, other: Dataset[T_co]) -> Dataset[T_co]:
        return ChainDataset([self, other])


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


class StackDataset(Dataset[Any]):
    """Sample i is the tuple of each data set's sample i, or their dict if they are given by keyword."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ArgumentError("StackDataset: give data sets either by position or by keyword")
        self.datasets: Any = args or kwargs
        if len(lengths := set(map(len, args or kwargs.values()))) > 1:
            raise ShapeError(f"StackDataset: needs data sets of one length, got lengths {sorted(lengths)}")
        (self._length,) = lengths

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[T_co]):
    """The samples of several data sets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise ArgumentError(
                "ConcatDataset: needs one or more indexed data sets; ChainDataset joins streams"
            )
        self.cumulative_sizes = self.cumsum(self.datasets)

    @staticmethod
    def cumsum(sequence: Iterable[Any]) -> list[int]:
        return list(itertools.accumulate(map(len, sequence)))

    def __getitem__(self, idx: int) -> T_co:
        ends = self.cumulative_sizes
        if not -ends[-1] <= idx < ends[-1]:
            raise OutOfRangeError(f"ConcatDataset: index {idx} is out of range for {ends[-1]} samples")
        part = bisect.bisect(ends, place := idx % ends[-1])
        sample: T_co = self.datasets[part][place - ends[part - 1] if part else place]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[T_co]):
    """Several streams, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[T_co]:
        for dataset in self.datasets:
            if not isinstance(dataset, IterableDataset):
                raise TypeError(f"ChainDataset: expected an IterableDataset, got {type(dataset).__name__}")
            yield from dataset

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


class Subset(Dataset[T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T_co], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> T_co:
        return self.dataset[
            [self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]
        ]

    def __getitems__(self, indices: Sequence[Any]) -> Any:
        if type(self).__getitem__ is not Subset.__getitem__:
            return [self[index] for index in indices]
        return samples_at(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


def samples_at(dataset: Any, indices: Sequence[Any]) -> Any:
    """By `__getitems__` if the data set has its own: one that `__getattr__` forwards skips the wrapper."""
    is_own = hasattr(type(dataset), "__getitems__") or "__getitems__" in getattr(dataset, "__dict__", ())
    if is_own and dataset.__getitems__ is not None:
        return dataset.__getitems__(indices)
    return [dataset[index] for index in indices]


def random_split(
    dataset: Any, lengths: Sequence[int] | Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Deals the samples out at random. `lengths` are counts, or fractions that sum to 1."""
    total = len(dataset)
    counts: list[Any] = list(lengths)
    if math.isclose(sum(lengths), 1) and min(lengths) >= 0:
        counts = [math.floor(total * fraction) for fraction in lengths]
        for part in range(total - sum(counts)):
            counts[part % len(counts)] += 1
    if sum(counts) != total or any(count < 0 or count % 1 for count in counts):
        raise ArgumentError(f"random_split: lengths {list(lengths)} do not divide up {total} samples")
    order = randperm(total, generator=generator).tolist()
    bounds = itertools.pairwise(itertools.accumulate(map(int, counts), initial=0))
    return [Subset(dataset, order[start:end]) for start, end in bounds]
