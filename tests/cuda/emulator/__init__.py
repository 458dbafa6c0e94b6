"""Runs lightgrad's real CUDA code on the CPU: the .cu source, and the host code above it.

    device.h, scheduler.cpp   CUDA's execution model, with a block's threads as fibers
    kernels.py                RawModule: compiles with g++ and its sanitizers, and checks each launch
    device.py                 memory, streams and copies
    cublas.py                 the one cuBLAS call, at the level of pointers
    arrays.py                 cupy.ndarray and CuPy's functions over NumPy's, as strict as CuPy

It cannot show races between blocks or streams, tensor cores, speed, or a fault in CuPy itself.
"""

import sys
from operator import attrgetter
from types import FunctionType, SimpleNamespace


def _native(function):
    """Hides a function's Python from tracers such as `compile`'s, since in CuPy it has none."""

    def call(*arguments):
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            return function(*arguments)
        finally:
            sys.settrace(tracer)

    return FunctionType(call.__code__, {"__name__": "cupy", "sys": sys}, closure=call.__closure__)


def install():
    """Puts the stand-in where `import cupy` finds it. The real CuPy says which names it may have."""
    import cupy as real
    from cupy_backends.cuda import libs

    from . import arrays, cublas, device, kernels

    stand_in = arrays.mirror(real)
    stand_in.__version__, stand_in.RawModule = real.__version__, kernels.RawModule
    stand_in.cuda = SimpleNamespace(
        alloc=device.alloc,
        driver=SimpleNamespace(launchKernel=_native(kernels.launchKernel)),
        get_current_stream=_native(device.get_current_stream),
        MemoryPointer=device.MemoryPointer,
        nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
        Stream=device.Stream,
        UnownedMemory=device.UnownedMemory,
        runtime=device.runtime,
    )
    device.runtime.memGetInfo = _native(device.runtime.memGetInfo)
    for path in ("cuda", "cuda.driver", "cuda.nvrtc", "cuda.runtime"):
        ours, theirs = map(attrgetter(path), (stand_in, real))
        assert set(vars(ours)) <= set(dir(theirs))
    libs.cublas = cublas
    sys.modules["cupyx.scipy.special"] = arrays.special_functions()
    sys.modules["cupy"] = stand_in
