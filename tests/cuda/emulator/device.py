"""The emulated device's memory and streams, under the names of cupy.cuda.

Device memory is host memory whose addresses carry a tag. So a kernel that is given a host address is refused,
and host code that reads a device address crashes, as both would with a GPU.
"""

import ctypes
import mmap
import threading
from collections import Counter
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

TAG = 1 << 60

_first_poisoned_byte = ctypes.CDLL(None)["__asan_region_is_poisoned"]
_first_poisoned_byte.argtypes, _first_poisoned_byte.restype = (
    [ctypes.c_void_p, ctypes.c_size_t],
    ctypes.c_void_p,
)


@dataclass
class Activity:
    """What the device has been asked to do."""

    synchronizations: int = 0
    largest_allocation: int = 0
    launches: Counter = field(default_factory=Counter)
    products: list = field(default_factory=list)  # the compute type of each cuBLAS call
    waits: list = field(default_factory=list)  # (the stream that waits, the stream that it waits for)


activity = Activity()
_downloads = []  # they reach the host only when it waits


def host_address(address):
    if address and not address & TAG:
        raise ValueError(f"{address:#x} is not a device address")
    return address & ~TAG


def host_bytes(address, size):
    """Device memory as an array. It must lie within one allocation."""
    start = host_address(address)
    if _first_poisoned_byte(start, size):
        raise ValueError(f"{size} bytes at {address:#x} are not all allocated")
    return np.frombuffer((ctypes.c_char * size).from_address(start), np.uint8)


def synchronize():
    activity.synchronizations += 1
    while _downloads:
        target, data = _downloads.pop(0)
        ctypes.memmove(target, data, len(data))


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.size, self.owner, self.device_id = ptr, size, owner, device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


def pointer_to(values):
    return MemoryPointer(UnownedMemory(values.ctypes.data | TAG, values.nbytes, values, 0), 0)


def alloc(size):
    activity.largest_allocation = max(activity.largest_allocation, size)
    return pointer_to(np.full(size, 0xFF, np.uint8))  # NaN in every floating type


def untouched(size):
    """A large allocation, which takes memory only where it is used."""
    no_reserve = 0x4000  # MAP_NORESERVE
    return pointer_to(np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | no_reserve), np.uint8))


class Stream:
    _local = threading.local()

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else id(self)

    def __enter__(self):
        self._outer, Stream._local.current = get_current_stream(), self
        return self

    def __exit__(self, *exception):
        Stream._local.current = self._outer

    def synchronize(self):
        synchronize()


_NULL_STREAM = Stream(null=True)


def get_current_stream():
    return getattr(Stream._local, "current", _NULL_STREAM)


def _copy(target, source, size, kind, stream):
    assert stream == get_current_stream().ptr, "a copy is not ordered with the kernels"
    if kind == runtime.memcpyDeviceToDevice:
        host_bytes(target, size)[:] = host_bytes(source, size)
    else:
        assert kind == runtime.memcpyDeviceToHost and not target & TAG
        _downloads.append((target, host_bytes(source, size).tobytes()))


def _memory_info():
    """Like most calls of the runtime, it gives the thread a context."""
    Stream._local.has_context = True
    return 1 << 33, 1 << 34


def has_context():
    return hasattr(Stream._local, "has_context")


runtime = SimpleNamespace(
    deviceSynchronize=synchronize,
    getDeviceCount=lambda: 1,
    getDeviceProperties=lambda index: {"name": b"emulator", "major": 9, "minor": 0},
    memGetInfo=_memory_info,
    memcpyAsync=_copy,
    memcpyDeviceToDevice=3,
    memcpyDeviceToHost=2,
    runtimeGetVersion=lambda: 13000,
    streamLegacy=1,
)
