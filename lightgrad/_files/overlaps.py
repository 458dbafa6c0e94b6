"""Which saved tensors lie on the same memory, and laying them out so again."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lightgrad._core.interop import from_numpy, numpy_view, strided_alias
from lightgrad.tensor import Tensor

# For each name, the first element's place in a stretch of memory, and the strides. Both count elements.
Group: TypeAlias = dict[str, tuple[int, Sequence[int]]]

# A file holds no gaps, so a small one could ask for any amount of memory.
_FREE_SPAN, _SPAN_PER_ELEMENT = 1 << 28, 64


def _extent(shape: Sequence[int], offset: int, strides: Sequence[int]) -> tuple[int, int]:
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return offset + sum(min(reach, 0) for reach in reaches), offset + sum(
        max(reach, 0) for reach in reaches
    ) + 1


def _window(memory: Any, shape: Sequence[int], offset: int, strides: Sequence[int]) -> Any:
    size = memory.itemsize
    return np.ndarray(shape, memory.dtype, memory, offset * size, [stride * size for stride in strides])


def _neighbours(tensors: Mapping[str, Tensor]) -> Iterator[tuple[Group, int]]:
    """The runs of tensors whose extents meet, each with the length of the run."""
    kinds: dict[Any, list[tuple[int, int, int, str]]] = {}
    for name, x in tensors.items():
        if x.numel():
            place = x.data_ptr() // x.element_size()
            kinds.setdefault((x.device, x.dtype), []).append(
                (*_extent(x.shape, place, x.stride()), place, name)
            )
    for extents in kinds.values():
        group: Group = {}
        origin = reached = 0
        for start, end, place, name in sorted(extents):
            if start >= reached:
                yield group, reached - origin
                group, origin = {}, start
            group[name], reached = (place - origin, tensors[name].stride()), max(reached, end)
        yield group, reached - origin


def _share_an_element(group: Group, span: int, tensors: Mapping[str, Tensor]) -> bool:
    """Interleaved tensors, such as two columns of a matrix, do not."""
    taken = np.zeros(span, bool)
    for name, (offset, strides) in group.items():
        own = _window(taken, tensors[name].shape, offset, strides)
        if own.any():
            return True
        own[...] = True
    return False


def _check_span(group: Group, span: int, tensors: Mapping[str, Tensor]) -> None:
    count = sum(math.prod(tensors[name].shape) for name in group)
    if span > max(_FREE_SPAN, _SPAN_PER_ELEMENT * count):
        raise ValueError(f"overlapping views {list(group)[:3]} of {count:,} elements span {span:,}")


def find_groups(tensors: Mapping[str, Tensor]) -> list[Group]:
    """Raises ValueError for a group that `shared_again` would refuse."""
    groups = []
    for group, span in _neighbours(tensors):
        if len(group) > 1 and _share_an_element(group, span, tensors):
            _check_span(group, span, tensors)
            groups.append(group)
    return groups


def shared_again(
    group: Group, tensors: Mapping[str, Tensor], move: Callable[[Tensor], Tensor]
) -> dict[str, Tensor]:
    """The group's tensors, which are separate and on the CPU, as views of one new buffer, after `move`."""
    extents = [_extent(tensors[name].shape, offset, strides) for name, (offset, strides) in group.items()]
    if len({tensors[name].dtype for name in group}) != 1 or min(extents)[0] != 0:
        raise ValueError(f"the views {list(group)[:3]} do not lie in one stretch of one dtype")
    span = max(end for _, end in extents)
    _check_span(group, span, tensors)
    arrays = {name: numpy_view(tensors[name]) for name in group}
    memory = np.zeros(span, next(iter(arrays.values())).dtype)
    for name, (offset, strides) in group.items():
        _window(memory, arrays[name].shape, offset, strides)[...] = arrays[name]
    whole = move(from_numpy(memory))
    return {
        name: strided_alias(whole, tensors[name].shape, strides, offset)
        for name, (offset, strides) in group.items()
    }
