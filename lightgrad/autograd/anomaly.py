"""Finding the op that first makes a NaN or an infinity."""

from __future__ import annotations

import linecache
import os
import sys
import threading
from contextlib import ContextDecorator
from types import FrameType

from lightgrad._core.tape.actions import TapeAction, metadata
from lightgrad._core.tape.observers import add_observer, remove_observer
from lightgrad.errors import AutogradError, UnsupportedError
from lightgrad.tensor import Tensor

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_VIEWS = ("Expand", "Permute", "Reshape", "Slice")  # they make no values, and may be of uninitialised memory


def _users_line() -> str:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    if frame is None:
        return "an unknown line"
    path, number = frame.f_code.co_filename, frame.f_lineno
    return f'File "{path}", line {number}\n    {linecache.getline(path, number).strip()}'


def _finite(tensors: tuple[Tensor, ...]) -> bool:
    return all(x.data.isfinite().all() for x in tensors if x.dtype.to_real().is_floating_point)


def _has_nan(tensors: tuple[Tensor, ...]) -> bool:
    return any(x.data.isnan().any() for x in tensors)


class _Detector(threading.local):
    """The calling thread's anomaly mode."""

    def __init__(self) -> None:
        self.enabled = False
        self.outer_modes: list[bool] = []
        # An in-place op's old values are gone when it is checked, so allowed infinities are remembered.
        self.serials_with_infinity: set[int] = set()

    def switch(self, enabled: bool) -> bool:
        """Sets the mode, and returns the one before."""
        previous, self.enabled = self.enabled, enabled
        if enabled != previous:
            (add_observer if enabled else remove_observer)(self.check)
            self.serials_with_infinity.clear()
        return previous

    def check(
        self,
        op: str,
        action: TapeAction | None,
        seconds: float,
        results: tuple[Tensor, ...],
        operands: tuple[Tensor, ...],
    ) -> None:
        if action is None:
            for result in results:
                if result._producer is not None:
                    metadata(result._producer).setdefault("line", _users_line())
        fault = None if action is None and op in _VIEWS else self.fault_in(results, operands)
        if fault is None:
            return
        if action is None:
            phase, line = "forward", _users_line()
        else:
            unknown = "an unknown line: the forward pass ran outside detect_anomaly()"
            phase, line = "backward", metadata(action).get("line", unknown)
        raise AutogradError(f"detect_anomaly: the {phase} pass of {op} {fault}. It was called at\n  {line}")

    def fault_in(self, results: tuple[Tensor, ...], operands: tuple[Tensor, ...]) -> str | None:
        if _finite(results):
            return None
        if _has_nan(results):
            return "was given a NaN" if _has_nan(operands) else "made a NaN"
        serials = {x._buffer.serial for x in results}
        if _finite(operands) and not serials & self.serials_with_infinity:
            return "made an infinity"
        self.serials_with_infinity |= serials
        return None


_detector = _Detector()


def _require_checks(op: str, check_nan: bool) -> None:
    if not check_nan:
        raise UnsupportedError(f"{op}: check_nan=False is not supported")


class detect_anomaly(ContextDecorator):
    """Checks each result and gradient of the calling thread, and raises AutogradError at the first bad one.

    The error names the op and the line that called it, also for a gradient if the forward pass ran in here
    too. An infinity that an op was given, as in `masked_fill(mask, -inf)`, is let through; a NaN never is.
    """

    def __init__(self, check_nan: bool = True) -> None:
        _require_checks("detect_anomaly", check_nan)

    def __enter__(self) -> None:
        _detector.outer_modes.append(_detector.switch(True))

    def __exit__(self, *exception: object) -> None:
        _detector.switch(_detector.outer_modes.pop())


class set_detect_anomaly:
    """Turns `detect_anomaly` on or off at once for the calling thread; in a `with`, only for its extent."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        _require_checks("set_detect_anomaly", check_nan or not mode)
        self._previous = _detector.switch(bool(mode))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _detector.switch(self._previous)
