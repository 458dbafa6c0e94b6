"""Putting off Ctrl-C, and a job scheduler's SIGTERM, until the run can be saved."""

import signal
import threading
import time
from typing import Any, Self

from lightgrad import distributed
from lightgrad.interop.data import tensor

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ECHO_SECONDS = 1.0  # a launcher may pass on a signal that the terminal has delivered already


class Interruption:
    """Inside the context a signal is only noted. A second one raises KeyboardInterrupt at once."""

    def __init__(self) -> None:
        self._signal = 0
        self._noted_at = 0.0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in _SIGNALS}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: object) -> None:
        if not self._signal:
            self._signal, self._noted_at = number, time.monotonic()
        elif time.monotonic() - self._noted_at > _ECHO_SECONDS:
            raise KeyboardInterrupt

    def exit_status(self) -> int:
        """What a shell reports for the signal that any rank has noted, or 0. Every rank must ask."""
        noted = tensor([int(self._signal == number) for number in _SIGNALS])
        distributed.all_reduce(noted)
        return next(
            (128 + number for number, ranks in zip(_SIGNALS, noted.tolist(), strict=True) if ranks), 0
        )
