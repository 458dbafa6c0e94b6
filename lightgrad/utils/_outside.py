"""Whether a checkpointed function would compute the same again, judged by the tensors that it uses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from lightgrad._core.actions import TapeAction
from lightgrad._core.factories import empty
from lightgrad._core.interop import numpy_view
from lightgrad._core.observers import add_observer, remove_observer
from lightgrad._core.storage import Buffer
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


def _digest(tensor: Tensor) -> int:
    return hash(numpy_view(tensor.data.cpu()).tobytes())


def _modified_and_used(seen: _Sighting) -> AutogradError:
    return AutogradError(
        f"checkpoint: the function both modifies {seen}, in place and computes activations from it, so it "
        f"cannot be run again; modify a clone()"
    )


class OutsideTensors:
    """Watches a function's ops for memory that is older than the call: arguments, parameters and buffers.

    What the function only reads must stay as it is until backward. What it updates itself, such as running
    statistics, may change, but only if no saved tensor is computed from it.

    Values that leave the tape, as an index or a number, cannot be followed. If they came from something that
    the function updates, the tensors saved from then on are compared between the two runs.
    """

    def __init__(self) -> None:
        self.op_count = 0
        self._first_inside = empty(0)._buffer.serial
        self._seen: dict[int, _Sighting] = {}  # by the tensor's id(); it is kept alive
        self._updated: set[Buffer] = set()
        self._used: set[int] = set()  # the serials of the operands' buffers
        # A set of outside buffers is an integer with a bit for each.
        self._bits: dict[Buffer, int] = {}
        self._sources: dict[int, int] = {}  # a buffer's serial -> the outside buffers that went into it
        self._sources_of_saved = 0
        self._sources_of_read = 0
        self._saved_after_read: dict[int, Tensor] = {}  # by number, until the function returns
        self._digests: dict[int, int] = {}

    @contextmanager
    def watching(self, arguments: Iterable[Tensor]) -> Iterator[None]:
        for argument in arguments:
            self._sources_of(argument)
        add_observer(self._observe)
        try:
            yield
        finally:
            remove_observer(self._observe)
            self._sources.clear()
            suspects, self._saved_after_read = self._saved_after_read, {}
        self._updated |= {seen.buffer for seen in self._seen.values() if seen.buffer.version != seen.version}
        if self._updated_among(self._sources_of_read):
            self._digests = {number: _digest(tensor) for number, tensor in suspects.items()}

    def note_saved(self, number: int, tensor: Tensor) -> None:
        self._sources_of_saved |= self._sources_of(tensor)
        if self._sources_of_read:
            self._saved_after_read[number] = tensor

    def forget(self, tensors: Iterable[Tensor]) -> None:
        """Lets go of tensors that something else watches."""
        for buffer in {x._buffer for x in tensors} - self._updated:
            self._bits.pop(buffer, None)
        self._seen = {key: seen for key, seen in self._seen.items() if seen.buffer in self._bits}

    def check_unchanged(self) -> None:
        for seen in self._seen.values():
            if seen.buffer in self._updated:
                if self._bits[seen.buffer] & self._sources_of_saved:
                    raise _modified_and_used(seen)
            elif seen.tensor._buffer is not seen.buffer or seen.buffer.version != seen.version:
                raise AutogradError(
                    f"checkpoint: backward needs the old values of {seen}, which the function read, but it "
                    f"was modified in place after the forward pass"
                )
            elif seen.tensor.requires_grad != seen.requires_grad:
                raise AutogradError(f"checkpoint: requires_grad of {seen}, changed after the forward pass")

    def check_saved_again(self, saved: Sequence[Tensor]) -> None:
        if any(_digest(saved[number]) != digest for number, digest in self._digests.items()):
            raise _modified_and_used(self._updated_among(self._sources_of_read)[0])

    @contextmanager
    def expecting_the_same(self) -> Iterator[None]:
        """Refuses a second run that leaves out a tensor with a gradient, since it then has used another."""
        used: set[int] = set()

        def observe(op: str, action: TapeAction | None, seconds: float, *groups: tuple[Tensor, ...]) -> None:
            used.update([x._buffer.serial for tensors in groups for x in tensors])

        add_observer(observe)
        try:
            yield
        finally:
            remove_observer(observe)
        if not used:  # observers hear nothing from inside an op that is itself being observed
            return
        left_out = self._used - used
        for seen in self._seen.values():
            if seen.requires_grad and seen.buffer.serial in left_out:
                raise AutogradError(
                    f"checkpoint: the function used {seen}, but not when it ran again; it must do the same "
                    f"each time. In a loop, a lambda sees the last values of the loop's variables"
                )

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

    def _updated_among(self, sources: int) -> list[_Sighting]:
        updated = [seen for seen in self._seen.values() if seen.buffer in self._updated]
        return [seen for seen in updated if self._bits[seen.buffer] & sources]

    def _sources_of(self, tensor: Tensor) -> int:
        buffer = tensor._buffer
        sources = self._sources.get(buffer.serial, 0)
        if buffer.serial > self._first_inside:
            return sources
        if id(tensor) not in self._seen:
            self._seen[id(tensor)] = _Sighting(tensor, buffer, buffer.version, tensor.requires_grad)
        return sources | self._bits.setdefault(buffer, 1 << len(self._bits))

    def _observe(
        self,
        op: str,
        action: TapeAction | None,
        seconds: float,
        results: tuple[Tensor, ...],
        operands: tuple[Tensor, ...],
    ) -> None:
        self.op_count += 1
        sources = 0
        for operand in operands:
            sources |= self._sources_of(operand)
            self._used.add(operand._buffer.serial)
        if op == "Read":
            self._sources_of_read |= sources
        for result in results:
            buffer = result._buffer
            self._sources[buffer.serial] = sources | self._sources_of(result)
            # An op that only takes a view lists the same memory among its operands.
            written = action is None and buffer.version and all(x._buffer is not buffer for x in operands)
            if written and buffer in self._bits:
                self._updated.add(buffer)
