"""Copies of tensors that share memory as their originals do."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lightgrad._core.interop import strided_alias

if TYPE_CHECKING:
    from lightgrad.tensor import Tensor


def copy_values(original: Tensor, copied: Tensor, memo: dict[Any, Any]) -> None:
    """Gives `copied` the original's values, as one step of the `deepcopy` that has this memo.

    A lone view gets just its own elements. When a second tensor on the buffer turns up, the whole buffer is
    copied, and both move there.
    """
    buffer = original._buffer
    waiting, whole = memo.get(buffer, ([], None))
    waiting.append((original.data, copied))
    if whole is None and len(waiting) == 1:
        copied.data = original.detach().clone()
    else:
        if whole is None:
            whole = strided_alias(original, (buffer.nbytes // original.element_size(),), (1,), 0).clone()
        for source, target in waiting:
            offset = (source.data_ptr() - buffer.data_ptr()) // source.element_size()
            target.data = strided_alias(whole, source.shape, source.stride(), offset)
        waiting = []
    memo[buffer] = waiting, whole
