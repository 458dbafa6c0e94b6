"""Where the time and the memory go, op by op."""

from __future__ import annotations

from typing import NamedTuple, Self

from lightgrad._core.factories import empty
from lightgrad._core.tape.actions import TapeAction
from lightgrad._core.tape.observers import add_observer, remove_observer
from lightgrad.errors import ArgumentError
from lightgrad.tensor import Tensor

_SORT_KEYS = ("seconds", "bytes", "calls")


class ProfileRow(NamedTuple):
    """The totals of one op in one direction. `bytes` is the new memory that its results took."""

    op: str
    phase: str  # "forward" or "backward"
    calls: int = 0
    seconds: float = 0.0
    bytes: int = 0


class profile:
    """Measures the calling thread's ops. Time in a nested op counts for that op alone.

    For example:

        with lightgrad.profile() as measured:
            model(x).sum().backward()
        print(measured)
    """

    def __init__(self) -> None:
        self._rows: dict[tuple[str, str], ProfileRow] = {}

    def __enter__(self) -> Self:
        self._newest_serial = empty(0)._buffer.serial
        add_observer(self._observe)
        return self

    def __exit__(self, *exception: object) -> None:
        remove_observer(self._observe)

    def _observe(
        self,
        op: str,
        action: TapeAction | None,
        seconds: float,
        results: tuple[Tensor, ...],
        operands: tuple[Tensor, ...],
    ) -> None:
        if op == "Read":  # a look at the values from Python, which is no op
            return
        # Older memory was written in place, or has been counted for a nested op.
        buffers = {x._buffer for x in results} - {x._buffer for x in operands}
        new_bytes = sum(buffer.nbytes for buffer in buffers if buffer.serial > self._newest_serial)
        self._newest_serial = max([self._newest_serial, *(buffer.serial for buffer in buffers)])
        key = op, "forward" if action is None else "backward"
        row = self._rows.get(key) or ProfileRow(*key)
        self._rows[key] = ProfileRow(*key, row.calls + 1, row.seconds + seconds, row.bytes + new_bytes)

    def rows(self, sort_by: str = "seconds") -> list[ProfileRow]:
        """A row for each op and direction, largest first by "seconds", "bytes" or "calls"."""
        if sort_by not in _SORT_KEYS:
            raise ArgumentError(f"profile: sort_by must be one of {_SORT_KEYS}, got {sort_by!r}")
        return sorted(self._rows.values(), key=lambda row: getattr(row, sort_by), reverse=True)

    def table(self, sort_by: str = "seconds") -> str:
        """The rows as text."""
        rows = self.rows(sort_by)
        total = sum(row.seconds for row in rows) or 1.0
        width = max((len(row.op) for row in rows), default=2)
        lines = [
            f"{'op':<{width}}  {'phase':<8}  {'calls':>8}  {'time (ms)':>10}  {'share':>6}  {'bytes':>15}"
        ]
        lines += [
            f"{row.op:<{width}}  {row.phase:<8}  {row.calls:>8,}  {row.seconds * 1e3:>10.3f}  "
            f"{row.seconds / total:>6.1%}  {row.bytes:>15,}"
            for row in rows
        ]
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.table()
