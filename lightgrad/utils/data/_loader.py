from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

from lightgrad.errors import ArgumentError
from lightgrad.ops.random import Generator
from lightgrad.utils.data._collate import default_collate, default_convert
from lightgrad.utils.data._datasets import IterableDataset
from lightgrad.utils.data._fetching import Exhausted, Fetcher
from lightgrad.utils.data._samplers import (
    BatchSampler,
    EndlessSampler,
    RandomSampler,
    SequentialSampler,
    batch_count,
    draw_seed,
    expect_count,
)

if TYPE_CHECKING:
    from lightgrad.utils.data._pool import Pool

T_co = TypeVar("T_co", covariant=True)

_MOST = 1024  # workers, and batches that each has in hand
# The samplers are made from these, so a later change would be ignored.
_FIXED = ("dataset", "batch_size", "drop_last", "sampler", "batch_sampler", "persistent_workers")


class _DatasetKind:
    Map, Iterable = 0, 1


class DataLoader(Generic[T_co]):
    """Iterates over a data set in batches: in order, reshuffled on each pass, or as a sampler says.

    A `sampler` is any iterable of indices, and a `batch_sampler` one of lists of them. With `batch_size`
    None, samples come singly. With `num_workers`, that many processes make the batches, each from its own
    copy of the data set. The batches keep their order whatever `in_order` is, and memory is never pinned.
    """

    _pool: Pool | None = None  # the persistent workers
    _iterator = _IterableDataset_len_called = None  # PyTorch's, which libraries read and reset
    __initialized = False  # subclasses switch this off by its mangled name, as PyTorch's lets them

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
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        self.__initialized = False
        if batch_size is not None:
            expect_count(self, "batch_size", batch_size)
        if shuffle and sampler is not None:
            raise ArgumentError("DataLoader: give shuffle or a sampler, not both")
        if batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last):
            raise ArgumentError(
                "DataLoader: a batch_sampler replaces batch_size, shuffle, sampler and drop_last"
            )
        if batch_size is None and drop_last:
            raise ArgumentError("DataLoader: drop_last needs a batch_size")
        if isinstance(dataset, IterableDataset):
            if shuffle or sampler is not None or batch_sampler is not None:
                raise ArgumentError(
                    "DataLoader: an IterableDataset sets its own order, so takes no shuffle or sampler"
                )
            sampler = EndlessSampler()
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if collate_fn is None:
            collate_fn = default_convert if batch_sampler is None else default_collate

        self.dataset, self.collate_fn, self.generator = dataset, collate_fn, generator
        self.batch_size, self.drop_last = batch_size, drop_last
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.prefetch_factor = 2 if prefetch_factor is None and num_workers else prefetch_factor
        self.persistent_workers, self.in_order = persistent_workers, in_order
        self.multiprocessing_context = multiprocessing_context
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        _check_worker_settings(self)
        self.__initialized = True

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__initialized and name in _FIXED:
            raise ArgumentError(f"{type(self).__name__}: {name} cannot be changed; make a new loader")
        if name == "multiprocessing_context" and value is not None:
            value = _context(value)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_pool"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_shuffle" in state and "num_workers" not in state:  # version 0.1 kept only these arguments
            names = ("dataset", "batch_size", "_shuffle", "sampler", "batch_sampler")
            options = {name: state[name] for name in ("collate_fn", "drop_last", "generator")}
            DataLoader.__init__(self, *(state[name] for name in names), **options)

    @functools.cached_property  # since a subclass may assign it
    def _dataset_kind(self) -> int:
        return _DatasetKind.Iterable if isinstance(self.dataset, IterableDataset) else _DatasetKind.Map

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Iterable[Any]:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return batch_count(len(cast(Sized, self.dataset)), self.batch_size or 1, self.drop_last)
        return len(cast(Sized, self._index_sampler))

    def __iter__(self) -> Iterator[Any]:
        return self._get_iterator()

    def _get_iterator(self) -> Iterator[Any]:
        return _Pass(self)


def _check_worker_settings(loader: DataLoader[Any]) -> None:
    expect_count(loader, "num_workers", loader.num_workers, 0, _MOST)
    if loader.prefetch_factor is not None:
        expect_count(loader, "prefetch_factor", loader.prefetch_factor, 1, _MOST)
    if not loader.timeout >= 0:
        raise ArgumentError(f"DataLoader: timeout must be at least 0, got {loader.timeout}")
    if loader.timeout and not loader.num_workers:
        raise ArgumentError("DataLoader: a timeout needs num_workers, since only a worker can be stopped")


def _context(value: Any) -> Any:
    import multiprocessing  # here, since it is slow to import

    if isinstance(value, multiprocessing.context.BaseContext):
        return value
    if value not in (methods := multiprocessing.get_all_start_methods()):
        raise ArgumentError(
            f"DataLoader: multiprocessing_context must be a context or one of {methods}, got {value!r}"
        )
    return multiprocessing.get_context(value)


class _Pass:
    """One pass over a loader. After an error in one batch it can go on with the next."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        _check_worker_settings(loader)
        self._loader = loader
        self._indices = iter(loader._index_sampler)
        # Drawn without workers too, so that their number changes no other draw.
        self._base_seed = draw_seed(loader.generator)
        self._fetcher = Fetcher(loader.dataset, loader.collate_fn, loader._auto_collation, loader.drop_last)
        self._from_workers: Iterator[Any] | None = None
        if not loader.num_workers or self._fetcher.only_slices_on_a_gpu():
            self._fetcher.start_epoch()
            return
        from lightgrad.utils.data._pool import Pool, WorkerPass  # here, since it imports multiprocessing

        pool = loader._pool if loader._pool and loader._pool.is_free() else Pool(loader, self._fetcher)
        if loader.persistent_workers:
            loader._pool = pool
        self._from_workers = WorkerPass(loader, pool, self._indices, self._base_seed)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._from_workers is not None:
            return next(self._from_workers)
        try:
            return self._fetcher.fetch(next(self._indices))
        except Exhausted:
            raise StopIteration from None
