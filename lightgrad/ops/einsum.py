"""`einsum` and `tensordot`, as views, sums and batched matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lightgrad._core.kernels.dtypes import NARROW_FLOATS
from lightgrad._declaring import op
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.interop.data import is_tensor
from lightgrad.ops.arguments import check_alike, distinct_axes, expect_tensors, in_common_dtype
from lightgrad.ops.basics import widened
from lightgrad.tensor import Tensor

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


class Term(NamedTuple):
    """A tensor with a label for each axis."""

    tensor: Tensor
    labels: list[str]

    def ordered(self, labels: list[str]) -> Tensor:
        return self.tensor.permute([self.labels.index(label) for label in labels])

    def sizes(self, labels: list[str]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]


def _summed_except(term: Term, needed: set[str]) -> Term:
    """A sum stays wide: in int64 for integers and bools, and in float32 for bfloat16."""
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    kept = [label for label in term.labels if label in needed]
    return Term(widened(term.tensor).sum(axes), kept)


def _rounded(total: Tensor, operand: Tensor) -> Tensor:
    """Back from the wide type of a sum, but not from the narrow one of autocast."""
    return total.to(operand.dtype) if operand.dtype in NARROW_FLOATS else total


def _contracted(left: Term, right: Term, needed: set[str]) -> Term:
    """The product of two terms, summed over the labels that are not needed later."""
    left = _summed_except(left, needed | set(right.labels))
    right = _summed_except(right, needed | set(left.labels))
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows = [label for label in left.labels if label not in shared]
    columns = [label for label in right.labels if label not in shared]

    def matrices(term: Term, *groups: list[str]) -> Tensor:
        merged = [math.prod(term.sizes(group)) for group in groups]
        return term.ordered([label for group in groups for label in group]).reshape(merged)

    a, b = in_common_dtype([matrices(left, batch, rows, inner), matrices(right, batch, inner, columns)])
    product = a @ b if inner else a * b
    return Term(product.reshape(left.sizes(batch + rows) + right.sizes(columns)), batch + rows + columns)


def _labels(subscripts: str, ellipsis_axes: int) -> list[str]:
    """The axes under an ellipsis are labelled by their distance from its end, which is how they broadcast."""
    before, ellipsis, after = subscripts.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise ArgumentError(f"einsum: subscripts are letters and at most one '...', got {subscripts!r}")
    hidden = [f"...[{axis}]" for axis in range(-ellipsis_axes, 0)] if ellipsis else []
    return [*before, *hidden, *after]


def _input_term(subscripts: str, x: Tensor) -> Term:
    labels = _labels(subscripts, x.ndim - len(subscripts.replace("...", "")))
    if len(labels) != x.ndim:
        raise ShapeError(f"einsum: subscripts {subscripts!r} do not fit shape {tuple(x.shape)}")
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        second = labels.index(repeated[0], first + 1)
        if x.shape[first] != x.shape[second]:
            raise ShapeError(
                f"einsum: {repeated[0]} is repeated in {subscripts!r}, but its sizes differ: "
                f"{x.shape[first]} != {x.shape[second]}"
            )
        x = x.diagonal(0, first, second)
        labels = [label for axis, label in enumerate(labels) if axis not in (first, second)] + repeated[:1]
    return Term(x, labels)


def _output_labels(inputs: str, output: str | None, terms: list[Term]) -> list[str]:
    known = {label for term in terms for label in term.labels}
    if output is None:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    labels = _labels(output, sum(label.startswith("...") for label in known))
    if len(set(labels)) != len(labels) or not known.issuperset(labels):
        raise ArgumentError(f"einsum: the output {output!r} repeats a letter, or has one not in {inputs!r}")
    return labels


def _without_broadcast_axes(terms: list[Term]) -> list[Term]:
    """Drops each axis of size 1 whose label has another size elsewhere."""
    sizes: dict[str, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.tensor.shape, strict=True):
            if size != 1 and sizes.setdefault(label, size) != size:
                raise ShapeError(f"einsum: the sizes of {label} do not broadcast: {sizes[label]} != {size}")

    def without(term: Term) -> Term:
        kept = [label for label in term.labels if term.sizes([label]) == [sizes.get(label, 1)]]
        return term if kept == term.labels else Term(term.tensor.reshape(term.sizes(kept)), kept)

    return [without(term) for term in terms]


def _from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """`x, [0, 1], y, [1], [0]` as `"AB,B->A", (x, y)`."""
    letters: dict[Any, str] = {...: "...", **dict(enumerate(_LETTERS))}

    def subscripts(sublist: Any) -> str:
        if not isinstance(sublist, list | tuple) or not letters.keys() >= set(sublist):
            raise ArgumentError(
                f"einsum: a sublist holds Ellipsis and integers from 0 to 51, got {sublist!r}"
            )
        return "".join(letters[item] for item in sublist)

    inputs = ",".join(map(subscripts, arguments[1::2]))
    if len(arguments) % 2:
        return f"{inputs}->{subscripts(arguments[-1])}", arguments[:-1:2]
    return inputs, arguments[::2]


@op(method=False)
def einsum(equation: Any, *operands: Any) -> Tensor:
    """Sums products of the operands' elements in Einstein's notation, contracting from left to right.

    For example, `einsum("bqd,bkd->bqk", q, k)` is `q @ k.mT`, and `einsum("...ii", x)` gives traces.
    """
    given: Any = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    if not isinstance(equation, str):
        equation, given = _from_sublists((equation, *operands))
    tensors = in_common_dtype(expect_tensors("einsum", given))
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(tensors):
        raise ArgumentError(f"einsum: {equation!r} does not have subscripts for {len(tensors)} operands")
    terms = [_input_term(subscripts, x) for subscripts, x in zip(inputs.split(","), tensors, strict=True)]
    wanted = _output_labels(inputs, output if arrow else None, terms)
    result, *rest = _without_broadcast_axes(terms)
    while rest:
        term = rest.pop(0)
        result = _contracted(result, term, set(wanted).union(*(later.labels for later in rest)))
    total = _summed_except(result, set(wanted)).ordered(wanted)
    return _rounded(total, tensors[0])


@op(method=False)
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Sums products over the last `dims` axes of `a` and the first of `b`, or over two lists of axes."""
    check_alike("tensordot", a, b)
    if is_tensor(dims):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    if isinstance(dims, int):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise ShapeError(
                f"tensordot: cannot sum over {dims} axes of {tuple(a.shape)} and {tuple(b.shape)}"
            )
        dims = range(-dims, 0), range(dims)
    if not isinstance(dims, Sequence) or len(dims) != 2:
        raise TypeError(f"tensordot: dims must be an integer or two lists of axes, got {dims!r}")
    axes_of_a, axes_of_b = (distinct_axes("tensordot", x, axes) for x, axes in zip((a, b), dims, strict=True))
    pairs = list(zip(axes_of_a, axes_of_b, strict=False))
    if len(axes_of_a) != len(axes_of_b) or any(len({a.shape[i], b.shape[j]} - {1}) > 1 for i, j in pairs):
        raise ShapeError(
            f"tensordot: axes {axes_of_a} of {tuple(a.shape)} do not match "
            f"axes {axes_of_b} of {tuple(b.shape)}"
        )
    left, right = [f"a{axis}" for axis in range(a.ndim)], [f"b{axis}" for axis in range(b.ndim)]
    for i, j in pairs:
        right[j] = left[i]
    first, second = _without_broadcast_axes([Term(a, left), Term(b, right)])
    total = _contracted(first, second, set(left) ^ set(right)).tensor
    return _rounded(total, a) if a.is_floating_point() else total.to(a.dtype)
