"""The tensors that a checkpointed function uses, but did not make."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lightgrad._core.factories import empty
from lightgrad._core.tape.actions import TapeAction
from lightgrad._core.tape.observers import add_observer, remove_observer
from lightgrad._core.tensor.storage import Buffer
from lightgrad.errors import AutogradError
from lightgrad.tensor import Tensor


@dataclass
class _Sighting:
    """A tensor as it was when the function first used it."""

    tensor: Tensor
    buffer: Buffer
    version: int
    requires_grad: bool

    def __str__(self) -> str:
        return f"{self.tensor.id}, of shape {tuple(self.tensor.shape)}"


class OutsideTensors:
    """Watches a function's ops for memory that is older than the call: arguments, parameters and buffers.

    What the function only reads must stay as it is until backward. What it updates itself, such as running
    statistics, may change, and is put back after a second run.

    Of nested functions only the innermost is watched, and it tells the outer ones what is news to them.
    """

    def __init__(self) -> None:
        self.op_count = 0
        self._first_inside = empty(0)._buffer.serial
        self._seen: dict[int, _Sighting] = {}  # by the tensor's id(); it is kept alive
        self._updated: set[Buffer] = set()
        self._outer: OutsideTensors | None = None

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor._buffer.serial < self._first_inside

    @contextmanager
    def watching(self, arguments: Iterable[Tensor], outer: OutsideTensors | None) -> Iterator[None]:
        self._outer = outer
        for argument in arguments:
            self._note(argument)
        add_observer(self._observe)
        if outer is not None:
            remove_observer(outer._observe)
        try:
            yield
        finally:
            remove_observer(self._observe)
            self._outer = None
            if outer is not None:
                add_observer(outer._observe)
                outer.op_count += self.op_count
        self._updated |= {seen.buffer for seen in self._seen.values() if seen.buffer.version != seen.version}

    def forget(self, tensors: Iterable[Tensor]) -> None:
        """Lets go of tensors that something else watches."""
        buffers = {x._buffer for x in tensors} - self._updated
        self._seen = {key: seen for key, seen in self._seen.items() if seen.buffer not in buffers}

    def check_unchanged(self) -> None:
        for seen in self._seen.values():
            if seen.buffer in self._updated:
                continue
            if seen.tensor._buffer is not seen.buffer or seen.buffer.version != seen.version:
                raise AutogradError(
                    f"checkpoint: backward needs the old values of {seen}, which the function read, but it "
                    f"was modified in place after the forward pass"
                )
            if seen.tensor.requires_grad != seen.requires_grad:
                raise AutogradError(f"checkpoint: requires_grad of {seen}, changed after the forward pass")

    def first_updated(self) -> _Sighting | None:
        return next((seen for seen in self._seen.values() if seen.buffer in self._updated), None)

    @contextmanager
    def undoing_updates(self) -> Iterator[None]:
        """Keeps a second run from counting its batch twice in running statistics."""
        updated = [seen.tensor.data for seen in self._seen.values() if seen.buffer in self._updated]
        # An expanded view cannot be written to, and the tensor that it came from is here as well.
        before = [(x, x.clone()) for x in updated if x.is_contiguous() or 0 not in x.stride()]
        try:
            yield
        finally:
            for x, values in before:
                x.copy_(values)

    def _note(self, tensor: Tensor) -> None:
        buffer = tensor._buffer
        level: OutsideTensors | None = self
        while level is not None and buffer.serial < level._first_inside and id(tensor) not in level._seen:
            level._seen[id(tensor)] = _Sighting(tensor, buffer, buffer.version, tensor.requires_grad)
            level = level._outer

    def _note_update(self, buffer: Buffer) -> None:
        level: OutsideTensors | None = self
        while level is not None and buffer.serial < level._first_inside and buffer not in level._updated:
            level._updated.add(buffer)
            level = level._outer

    def _observe(
        self,
        op: str,
        action: TapeAction | None,
        seconds: float,
        results: tuple[Tensor, ...],
        operands: tuple[Tensor, ...],
    ) -> None:
        self.op_count += 1
        for tensor in (*operands, *results):
            self._note(tensor)
        for buffer in [result._buffer for result in results if result in self]:
            # An op that only takes a view lists the same memory among its operands.
            if action is None and buffer.version and all(x._buffer is not buffer for x in operands):
                self._note_update(buffer)
