"""Finding the op that first makes a NaN or an infinity."""

from __future__ import annotations

import linecache
import os
import sys
from contextlib import ContextDecorator
from types import FrameType

from lightgrad._core.actions import TapeAction, metadata
from lightgrad._core.observers import add_observer, remove_observer
from lightgrad.errors import AutogradError
from lightgrad.tensor import Tensor

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _users_line() -> str:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    if frame is None:
        return "an unknown line"
    path, number = frame.f_code.co_filename, frame.f_lineno
    return f'File "{path}", line {number}\n    {linecache.getline(path, number).strip()}'


def _finite(tensors: tuple[Tensor, ...]) -> bool:
    return all(x.isfinite().all() for x in tensors if x.is_floating_point())


def _has_nan(tensors: tuple[Tensor, ...]) -> bool:
    return any(x.isnan().any() for x in tensors)


class detect_anomaly(ContextDecorator):
    """Checks each result and gradient of the calling thread, and raises AutogradError at the first bad one.

    The error names the op and the line that called it, also for a gradient if the forward pass ran in here
    too. An infinity that an op was given, as in `masked_fill(mask, -inf)`, is let through; a NaN never is.
    """

    def __enter__(self) -> None:
        add_observer(self._check)

    def __exit__(self, *exception: object) -> None:
        remove_observer(self._check)

    def _check(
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
                    metadata(result._producer)["line"] = _users_line()
        if _finite(results):
            return
        if _has_nan(results):
            fault = "was given a NaN" if _has_nan(operands) else "made a NaN"
        elif _finite(operands):
            fault = "made an infinity"
        else:
            return
        if action is None:
            raise AutogradError(
                f"detect_anomaly: the forward pass of {op} {fault}. It was called at\n  {_users_line()}"
            )
        line = metadata(action).get("line", "an unknown line: the forward pass ran outside detect_anomaly()")
        raise AutogradError(f"detect_anomaly: the backward pass of {op} {fault}. It was called at\n  {line}")
