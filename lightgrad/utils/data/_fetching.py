"""Making a batch from its indices, in whichever process does that."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lightgrad.interop.data import is_tensor
from lightgrad.utils.data._collate import default_collate
from lightgrad.utils.data._datasets import IterableDataset, Subset, TensorDataset, samples_at


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any  # this worker's copy


this_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker its `id`, `num_workers`, `seed` and `dataset`. None in any other process."""
    return this_worker


class Exhausted(Exception):
    """An IterableDataset has no more batches."""


class Fetcher:
    def __init__(
        self, dataset: Any, collate_fn: Callable[[Any], Any], batched: bool, drop_last: bool
    ) -> None:
        self.dataset, self._collate_fn = dataset, collate_fn
        self._batched, self._drop_last = batched, drop_last
        self._stream: Iterator[Any] | None = None

    def start_epoch(self) -> None:
        if isinstance(self.dataset, IterableDataset):
            self._stream = itertools.chain(iter(self.dataset))  # which stays ended once it has ended

    def fetch(self, indices: Any) -> Any:
        try:
            return self._from_indices(indices) if self._stream is None else self._next(self._stream, indices)
        except StopIteration as error:  # it would pass for the end of the epoch
            raise RuntimeError("DataLoader: the data set or collate_fn raised StopIteration") from error

    def _next(self, stream: Iterator[Any], indices: Any) -> Any:
        wanted = len(indices) if self._batched else 1
        samples = list(itertools.islice(stream, wanted))
        if not samples or (self._drop_last and len(samples) < wanted):
            raise Exhausted
        return self._collate_fn(samples if self._batched else samples[0])

    def _from_indices(self, indices: Any) -> Any:
        if not self._batched:
            return self._collate_fn(self.dataset[indices])
        if self._collate_fn is default_collate and (batch := _sliced(self.dataset, indices)) is not None:
            return batch
        return self._collate_fn(samples_at(self.dataset, indices))

    def only_slices_on_a_gpu(self) -> bool:
        """Workers could not change such batches, and a forked one cannot use the GPU."""
        source = self.dataset
        while type(source) is Subset:
            source = source.dataset
        is_plain = type(source) is TensorDataset and self._collate_fn is default_collate
        return is_plain and any(x.is_cuda for x in source.tensors)


def _sliced(dataset: Any, indices: Sequence[Any]) -> list[Any] | None:
    """A batch with one indexing op per tensor. None where samples taken singly might give another."""
    if type(dataset) not in (Subset, TensorDataset) or "__getitems__" in vars(dataset):
        return None
    if type(indices) is not list or not indices or not all(map(_is_row_number, set(map(type, indices)))):
        return None
    if type(dataset) is TensorDataset:
        return list(dataset[indices])
    if is_tensor(dataset.indices):
        return _sliced(dataset.dataset, dataset.indices[indices].tolist())
    return _sliced(dataset.dataset, [dataset.indices[index] for index in indices])


def _is_row_number(kind: type) -> bool:
    return kind is int or issubclass(kind, np.signedinteger)
