from collections import namedtuple

import numpy as np
import pytest

import lightgrad
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.utils import data
from lightgrad.utils.data import DataLoader, Subset, TensorDataset, default_collate, random_split

Point = namedtuple("Point", "x y")


def described(value):
    """Types and values in a form that compares across the two libraries."""
    if hasattr(value, "requires_grad"):
        return str(value.dtype).rpartition(".")[2], value.tolist()
    if isinstance(value, dict):
        return {key: described(part) for key, part in value.items()}
    return (type(value), list(map(described, value))) if isinstance(value, tuple | list) else value


def tensors(lib):
    return lib.utils.data.TensorDataset(lib.arange(14.0).reshape(7, 2), lib.arange(7))


def subset(lib):
    return lib.utils.data.Subset(tensors(lib), [6, 0, 3, 3, 1, 2])


def records(lib):
    return [
        {"array": np.full(2, i, "f"), "point": Point(i, i / 2), "rest": (str(i), i > 2, np.int32(i))}
        for i in range(7)
    ]


def transformed(lib):
    class Reversed(lib.utils.data.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0].flip(0)

    return Reversed(lib.arange(14).reshape(7, 2))


@pytest.mark.parametrize("make", [tensors, subset, records, transformed])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 4},
        {"batch_size": 4, "drop_last": True},
        {"batch_size": None},
        {"batch_size": 2, "sampler": [5, 1, 1]},
        {"batch_sampler": [[0], [4, 2]]},
        {"batch_size": 3, "collate_fn": len},
    ],
)
def test_batches_match_pytorch(torch, make, options):
    ours, theirs = (lib.utils.data.DataLoader(make(lib), **options) for lib in (lightgrad, torch))
    assert len(ours) == len(theirs)
    assert described(list(ours)) == described(list(theirs))


def test_each_pass_is_a_new_order_that_follows_the_seed():
    def two_passes(generator=None):
        loader = DataLoader(range(50), 8, shuffle=True, num_workers=2, generator=generator)
        return [lightgrad.cat(list(loader)).tolist() for _ in range(2)]

    first, second = two_passes()
    assert first != second and sorted(first) == sorted(second) == list(range(50))
    assert two_passes(lightgrad.Generator().manual_seed(0)) == [first, second]


def test_a_batch_is_a_copy():
    x = lightgrad.zeros(3)
    for (batch,) in DataLoader(TensorDataset(x)):
        batch += 1
    assert not x.any()


@pytest.mark.parametrize(("lengths", "sizes"), [([7, 0, 4], [7, 0, 4]), ([0.5, 0.3, 0.2], [6, 3, 2])])
def test_random_split_deals_each_sample_once(lengths, sizes):
    parts = random_split(range(11), lengths)
    dealt = [sample for part in parts for sample in part]
    assert [len(part) for part in parts] == sizes
    assert dealt != sorted(dealt) == list(range(11))
    assert all(isinstance(part, Subset) for part in parts)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: TensorDataset(lightgrad.zeros(2), lightgrad.zeros(3)), ShapeError, r"\(2,\), \(3,\)"),
        (lambda: random_split(range(5), [2, 2]), ArgumentError, "5 samples"),
        (lambda: random_split(range(5), [6, -1]), ArgumentError, "5 samples"),
        (lambda: DataLoader([], 0), ArgumentError, "batch_size"),
        (lambda: DataLoader([], shuffle=True, sampler=[]), ArgumentError, "not both"),
        (lambda: DataLoader([], 2, batch_sampler=[]), ArgumentError, "batch_sampler"),
        (lambda: default_collate([[1], [1, 2]]), ShapeError, r"\[1, 2\]"),
        (lambda: default_collate([None]), TypeError, "NoneType"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("dtype", ["float16", "int16", "int8"])
def test_the_small_dtypes_are_kept(dtype, workers):
    rows = np.array([[-128, 1, 2], [3, 4, 127]], dtype)
    samples = [(row, row[0], lightgrad.from_numpy(row)) for row in rows]
    (batch,) = DataLoader(samples, batch_size=2, num_workers=workers)
    assert {part.dtype for part in batch} == {getattr(lightgrad, dtype)}
    assert [part.tolist() for part in batch] == [rows.tolist(), [-128, 3], rows.tolist()]


def test_joined_data_sets_and_shares_of_them(torch):
    def seen(data):
        class Stream(data.IterableDataset):
            def __iter__(self):
                return iter("ab")

        joined = data.Subset(range(9), [7, 8]) + data.ConcatDataset([[], range(3)])
        stacks = data.StackDataset("abc", range(3))[1], data.StackDataset(x="abc")[-1]
        shares = [
            list(data.DistributedSampler(range(size), 3, rank, shuffle=False, drop_last=drop))
            for size in (1, 6, 7) for rank in range(3) for drop in (False, True)
        ]  # fmt: skip
        return list(joined), joined[-5], joined.cumulative_sizes, stacks, list(Stream() + Stream()), shares

    assert seen(data) == seen(torch.utils.data)


def test_ranks_share_one_shuffle_of_each_epoch():
    samplers = [data.DistributedSampler(range(20), 2, rank) for rank in range(2)]
    first = [*samplers[0], *samplers[1]]
    for sampler in samplers:
        sampler.set_epoch(1)
    second = [*samplers[0], *samplers[1]]
    assert first != second and sorted(first) == sorted(second) == list(range(20))
