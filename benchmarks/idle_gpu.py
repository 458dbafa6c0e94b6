"""A CuPy whose GPU does nothing, so that lightgrad's CUDA host code can be timed on any machine.

Each of CuPy's functions is one trivial call of Python here. So times include all of lightgrad's work, and
leave out what CuPy's memory pool, its transfers, cuBLAS and the driver do inside those calls.
"""

from __future__ import annotations

import contextlib
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

launches = 0  # of kernels, of cuBLAS's products, and of transfers


def _launch(*arguments: Any) -> None:
    global launches
    launches += 1


def _nothing(*arguments: Any) -> None:
    pass


class _Memory:
    __slots__ = ("device_id", "ptr")
    end = 1 << 40

    def __init__(self, nbytes: int) -> None:
        self.ptr, self.device_id = _Memory.end, 0
        _Memory.end += (nbytes | 511) + 1


class _Array(np.ndarray[Any, Any]):
    """Stands for the few arrays that CuPy's own functions compute, such as RoPE's table."""

    @property
    def data(self) -> Any:  # type: ignore[override]
        return _Memory(self.nbytes)

    def get(self) -> Any:
        return self


def install() -> None:
    stream, function = SimpleNamespace(ptr=0), SimpleNamespace(kernel=SimpleNamespace(ptr=1))
    runtime = SimpleNamespace(
        deviceSynchronize=_nothing,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda index: {"major": 9, "minor": 0},
        memGetInfo=_nothing,
        memcpyAsync=_launch,
        memcpyDeviceToDevice=3,
        memcpyDeviceToHost=2,
    )
    cuda = SimpleNamespace(
        alloc=_Memory,
        driver=SimpleNamespace(launchKernel=_launch),
        get_current_stream=lambda: stream,
        MemoryPointer=_nothing,
        nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
        runtime=runtime,
        UnownedMemory=_nothing,
    )
    cublas = SimpleNamespace(create=int, destroy=_nothing, setMathMode=_nothing, gemmStridedBatchedEx=_launch)
    modules: dict[str, dict[str, Any]] = {
        "cuda.pathfinder": {"find_nvidia_header_directory": str},
        "cupy": {
            **vars(np),
            "__version__": "14.2.0",
            "asarray": lambda values: np.asarray(values).view(_Array),
            "cuda": cuda,
            "ndarray": lambda shape, dtype, *_: np.zeros(shape, dtype).view(_Array),
            "RawModule": lambda **_: SimpleNamespace(get_function=lambda name: function),
            "zeros": lambda shape, dtype: np.zeros(shape, dtype).view(_Array),
        },
        "cupy_backends.cuda.libs": {"cublas": cublas},
        "cupyx": {"errstate": lambda **_: contextlib.nullcontext()},
    }
    for name, members in modules.items():
        sys.modules[name] = module = ModuleType(name)
        vars(module).update(members)
