"""Samplers, iterable data sets and the loader's attributes, without workers."""

import collections
import copy

import numpy as np
import pytest

import lightgrad as lg
from lightgrad.errors import ArgumentError
from lightgrad.utils import data
from tests.utils.test_data import described, tensors

ATTRIBUTES = """batch_size drop_last num_workers pin_memory pin_memory_device timeout worker_init_fn generator
    multiprocessing_context prefetch_factor persistent_workers in_order _auto_collation"""


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 3, "shuffle": True, "drop_last": True},
        {"batch_size": None},
        {"batch_sampler": [[0], [1, 2]]},
        {"sampler": [1, 2], "num_workers": 1, "timeout": 3},
    ],
)
def test_the_attributes_are_pytorchs(torch, options):
    def tell(lib):
        loader = lib.utils.data.DataLoader(range(7), **options)
        with pytest.raises(ValueError, match="batch_size"):
            loader.batch_size = 2
        samplers = [loader.sampler, loader.batch_sampler, loader._index_sampler]
        kinds = [(type(sampler).__name__, sampler and len(sampler)) for sampler in samplers]
        names = ATTRIBUTES.split()
        return [getattr(loader, name) for name in names], kinds, loader.collate_fn.__name__, len(iter(loader))

    assert tell(lg) == tell(torch)


@pytest.mark.parametrize(
    "options", [{"batch_size": 2}, {"batch_size": 2, "drop_last": True}, {"batch_size": None}]
)
def test_an_iterable_data_set_is_batched_as_in_pytorch(torch, options):
    def tell(lib):
        class Stream(lib.utils.data.IterableDataset):
            def __iter__(self):
                return (collections.OrderedDict(x=np.full(2, i)) for i in range(5))

            def __len__(self):
                return 5

        loader = lib.utils.data.DataLoader(Stream(), **options)
        return len(loader), described([*loader, *loader]), type(next(iter(loader)))

    assert tell(lg) == tell(torch)


@pytest.mark.parametrize(
    "make",
    [
        lambda lib, rows: {"dataset": rows, "batch_sampler": [(0, 1), (3,), [-1, np.int32(2)]]},
        lambda lib, rows: {"dataset": rows, "batch_size": 2, "sampler": [[0, 1], [2, 3]]},
        lambda lib, rows: {"dataset": rows, "batch_size": 2, "sampler": lib.arange(4)[:, None]},
        lambda lib, rows: {"dataset": rows, "batch_size": 7, "sampler": [True] * 7},
        lambda lib, rows: {"dataset": lib.utils.data.Subset(rows, lib.tensor([4, 2, 0])), "batch_size": 2},
        lambda lib, rows: {"dataset": lib.utils.data.Subset(rows, np.array([4, 2, 0])), "batch_size": 2},
    ],
)
def test_any_kind_of_index_gives_pytorchs_batches(torch, make):
    ours, theirs = (list(lib.utils.data.DataLoader(**make(lib, tensors(lib)))) for lib in (lg, torch))
    assert described(ours) == described(theirs)


class Bulk(data.Dataset):
    def __getitem__(self, index):
        return index

    def __getitems__(self, indices):
        return [10 * index for index in indices]


def test_getitems_is_used_unless_it_would_skip_a_wrapper():
    class Negated(data.Subset):
        def __getitem__(self, index):
            return -super().__getitem__(index)

    class Forwarding:
        def __getitem__(self, index):
            return index + 100

        def __getattr__(self, name):
            return getattr(Bulk(), name)

    sets = [Bulk(), data.Subset(Bulk(), [5, 6, 7]), Negated(Bulk(), [5, 6, 7]), Forwarding()]
    batches = [next(iter(data.DataLoader(one, batch_sampler=[[1, 2]]))).tolist() for one in sets]
    assert batches == [[10, 20], [60, 70], [-6, -7], [101, 102]]


def test_random_samplers_draw_what_they_should():
    rounds = list(data.RandomSampler(range(20), num_samples=50))
    assert sorted(rounds[:20]) == sorted(rounds[20:40]) == list(range(20)) and len(set(rounds[40:])) == 10
    assert rounds[:20] != rounds[20:40]
    counts = np.bincount(list(data.RandomSampler(range(3), True, 3000)))
    assert counts.sum() == 3000 and abs(counts - 1000).max() < 120 and len(set(counts)) > 1
    assert next(iter(data.RandomSampler(range(1), True, 2**62))) == 0
    chosen = list(data.SubsetRandomSampler(range(10, 30)))
    assert chosen != sorted(chosen) == list(range(10, 30))
    counts = np.bincount(list(data.WeightedRandomSampler([1, 0, 3], 2000)))
    assert counts[1] == 0 and abs(counts[0] - 500) < 90
    assert sorted(data.WeightedRandomSampler([1, 0, 300], 2, replacement=False)) == [0, 2]


def test_stop_iteration_from_a_data_set_does_not_end_the_epoch():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(data.DataLoader(range(3), collate_fn=lambda batch: next(iter(()))))


def test_a_copy_has_its_own_data_set():
    loader = data.DataLoader([1, 2], 2)
    other = copy.deepcopy(loader)
    other.dataset.append(3)
    assert (len(loader), len(other)) == (1, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: data.DataLoader([], num_workers=2**62), "num_workers .* 1024"),
        (lambda: data.DataLoader([], num_workers=-1), "num_workers"),
        (lambda: data.DataLoader([], num_workers=1, prefetch_factor=2**62), "prefetch_factor"),
        (lambda: data.DataLoader([], num_workers=1, timeout=-1), "timeout"),
        (lambda: data.DataLoader([], timeout=1), "needs num_workers"),
        (lambda: data.DataLoader([], num_workers=1, multiprocessing_context="thread"), "spawn"),
        (lambda: data.BatchSampler([], 0, False), "batch_size"),
        (lambda: data.RandomSampler([1], num_samples=0), "num_samples"),
        (lambda: iter(data.RandomSampler([], num_samples=1)), "empty"),
        (lambda: data.WeightedRandomSampler([[1.0]], 1), "1-D"),
        (lambda: data.random_split(range(5), [2.5, 2.5]), "5 samples"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()
