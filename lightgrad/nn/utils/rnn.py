"""Batches of sequences that differ in length: padded, or packed for the recurrent layers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from lightgrad._core.ops.slicing import cat
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.interop.data import tensor
from lightgrad.ops.basics import expect_tensor
from lightgrad.tensor import Array, Tensor

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class _Packed(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


def _conversion(name: str) -> Callable[..., PackedSequence]:
    def convert(self: PackedSequence, *args: Any, **kwargs: Any) -> PackedSequence:
        data = getattr(self.data, name)(*args, **kwargs)
        orders = (order if order is None else order.to(data.device) for order in self[2:])
        return self if data is self.data else type(self)(data, self.batch_sizes, *orders)

    return convert


class PackedSequence(_Packed):
    """`data` holds the first step of every sequence, longest first, then the second, and so on.

    `batch_sizes` counts the sequences at each step, and stays on the CPU.
    """

    __slots__ = ()

    def __new__(
        cls, data: Tensor, batch_sizes: Any = None, sorted_indices: Any = None, unsorted_indices: Any = None
    ) -> Self:
        if batch_sizes is None:
            data, batch_sizes = data
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    to, cpu, cuda, pin_memory = map(_conversion, ("to", "cpu", "cuda", "pin_memory"))
    double, float, half, long, int = map(_conversion, ("double", "float", "half", "long", "int"))
    is_cuda = property(lambda self: self.data.is_cuda)


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    return None if permutation is None else permutation.argsort()


def checked_batch_sizes(op: str, packed: PackedSequence) -> list[int]:
    sizes: list[int] = packed.batch_sizes.tolist()
    if not sizes or sizes != sorted(sizes, reverse=True) or sizes[-1] < 1 or sum(sizes) != len(packed.data):
        raise ShapeError(f"{op}: batch_sizes must be positive, never rise, and add up to {len(packed.data)}")
    return sizes


def _places(sizes: Array) -> tuple[Array, Array]:
    """Each packed row's step, and the rank of its sequence by length."""
    steps = np.repeat(np.arange(len(sizes)), sizes)
    return steps, np.arange(len(steps)) - (sizes.cumsum() - sizes)[steps]


def _counts_above(descending: Array) -> Array:
    """How many are above 0, above 1, and so on. It turns lengths into batch sizes, and back."""
    return np.searchsorted(-descending, -np.arange(descending[0]))


def _rows(steps: Array, members: Array, length: int, batch: int, batch_first: bool, like: Tensor) -> Tensor:
    """Places in a padded batch whose first two axes are merged."""
    return tensor(members * length + steps if batch_first else steps * batch + members, device=like.device)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Packs (steps, batch, ...). With `enforce_sorted`, the longest sequence must come first."""
    op = "pack_padded_sequence"
    counts = np.array(lengths.tolist() if isinstance(lengths, Tensor) else list(map(int, lengths)), np.int64)
    if expect_tensor(op, input).ndim < 2 or input.numel() == 0:
        raise ShapeError(f"{op}: needs a batch of sequences, got shape {tuple(input.shape)}")
    length, batch = input.shape[1::-1] if batch_first else input.shape[:2]
    if counts.shape != (batch,) or counts.min() < 1 or counts.max() > length:
        raise ArgumentError(f"{op}: needs {batch} lengths from 1 to {length}, got {counts}")
    if enforce_sorted and (counts[1:] > counts[:-1]).any():
        raise ArgumentError(f"{op}: lengths must be in decreasing order, or pass enforce_sorted=False")
    order = np.argsort(-counts, kind="stable")
    sizes = _counts_above(counts[order])
    steps, ranks = _places(sizes)
    data = input.flatten(0, 1).index_select(0, _rows(steps, order[ranks], length, batch, batch_first, input))
    sorted_indices = None if enforce_sorted else tensor(order, device=input.device)
    return PackedSequence(data, tensor(sizes, device="cpu"), sorted_indices)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch and its lengths, in the order that they had before packing."""
    sizes = np.array(checked_batch_sizes("pad_packed_sequence", sequence))
    length, batch = len(sizes) if total_length is None else int(total_length), int(sizes[0])
    if length < len(sizes):
        raise ArgumentError(
            f"pad_packed_sequence: total_length is {length}, but there are {len(sizes)} steps"
        )
    ranks = (
        np.arange(batch)
        if sequence.unsorted_indices is None
        else np.array(sequence.unsorted_indices.tolist())
    )
    steps, packed_ranks = _places(sizes)
    data = sequence.data
    rows = _rows(steps, ranks.argsort()[packed_ranks], length, batch, batch_first, data)
    padded = data.new_full((length * batch, *data.shape[1:]), padding_value).index_put_((rows,), data)
    padded = padded.unflatten(0, (batch, length) if batch_first else (length, batch))
    return padded, tensor(_counts_above(sizes)[ranks], device="cpu")


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks tensors (steps, ...), padded to the longest."""
    sequences = [expect_tensor("pad_sequence", x) for x in sequences]
    if not sequences or padding_side not in ("left", "right"):
        raise ArgumentError("pad_sequence: needs a sequence or more, and a padding_side of 'left' or 'right'")
    first, length = sequences[0], max(map(len, sequences))
    filler = first.new_full((length, *first.shape[1:]), padding_value)
    pairs = [(x.to(first.dtype), filler[len(x) :]) for x in sequences]
    parts = [part for pair in pairs for part in (pair if padding_side == "right" else pair[::-1])]
    padded = cat(parts).unflatten(0, (len(sequences), length))
    return padded if batch_first else padded.transpose(0, 1).contiguous()


def unpad_sequence(padded_sequences: Tensor, lengths: Any, batch_first: bool = False) -> list[Tensor]:
    members = padded_sequences.unbind(0 if batch_first else 1)
    return [x[: int(length)].clone() for x, length in zip(members, lengths, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), False, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
