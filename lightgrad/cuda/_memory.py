"""Device memory, transfers, and the record of bad indices that every read looks at.

All work goes to CuPy's current stream, so that it is ordered with CuPy's own and with its memory pool.
"""

from __future__ import annotations

import ctypes
import threading
from functools import cache
from typing import Any

import cupy
import numpy as np

from lightgrad.errors import DeviceError, OutOfRangeError

runtime = cupy.cuda.runtime

UPLOAD_PIECE = 16 << 20  # bytes; bounds the pinned memory that one transfer stages

_complaints: list[str] = []  # the device knows each by its position, counted from 1
_fault_lock = threading.Lock()


def allocate(nbytes: int) -> tuple[object, int]:
    """Memory from CuPy's pool: its owner, and an address that is not null even for no bytes."""
    memory = cupy.cuda.alloc(max(nbytes, 1))
    if memory.device_id != 0:
        raise DeviceError(f"cuda: lightgrad uses GPU 0, but the current device is {memory.device_id}")
    return memory, memory.ptr


def upload(address: int, host_address: int, nbytes: int) -> None:
    """Does not wait for the device. The host may change its memory as soon as this returns."""
    stream = cupy.cuda.get_current_stream()
    for start in range(0, nbytes, UPLOAD_PIECE):
        piece = ctypes.string_at(host_address + start, min(UPLOAD_PIECE, nbytes - start))
        staged = cupy.asarray(np.frombuffer(piece, np.uint8))  # by way of pinned memory
        runtime.memcpyAsync(
            address + start, staged.data.ptr, len(piece), runtime.memcpyDeviceToDevice, stream.ptr
        )


def download(host_address: int, address: int, nbytes: int) -> None:
    if nbytes:
        stream = cupy.cuda.get_current_stream()
        runtime.memcpyAsync(host_address, address, nbytes, runtime.memcpyDeviceToHost, stream.ptr)
    raise_if_faulted()


def synchronize() -> None:
    runtime.deviceSynchronize()
    raise_if_faulted()


@cache
def _fault() -> Any:
    """`Fault` of kernels/common.cu."""
    return cupy.zeros(3, np.int64)


def index_guard(complaint: str, size: int, lowest: int = 0) -> tuple[int, int, int, int]:
    """The fields of an `IndexGuard`. `complaint` is a message with places for {index} and {size}."""
    with _fault_lock:
        if complaint not in _complaints:
            _complaints.append(complaint)
        return _fault().data.ptr, _complaints.index(complaint) + 1, lowest, size


def raise_if_faulted() -> None:
    """Waits for the current stream. A fault is raised once, and the device stays usable."""
    with _fault_lock:
        fault = _fault()
    complaint, index, size = fault.get().tolist()
    if complaint:
        fault.fill(0)
        message = _complaints[complaint - 1].format(index=index, size=size)
        raise OutOfRangeError(f"{message} (met earlier, on the GPU; what was computed from it is not valid)")
