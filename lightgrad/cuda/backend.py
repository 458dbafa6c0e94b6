"""Opens the CUDA device for the core, or says what is missing."""

from functools import cache
from types import ModuleType

import numpy as np
from numpy.lib import NumpyVersion

from lightgrad.errors import DeviceError

__all__: list[str] = []

OLDEST_CUPY = "14.2.0"  # 14.0 cannot scatter int64, and compiles our kernels anew in each process
OLDEST_NUMPY = "2.1.2"  # below it, CuPy has no bfloat16
OLDEST_FOR_CUDA_13 = (7, 5)  # the compute capability


def require_gpu() -> None:
    try:
        import cupy
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        raise DeviceError(
            f"cuda: CuPy {'is not installed' if missing else 'cannot be imported'}; install "
            f"'lightgrad[cuda13]' or 'lightgrad[cuda12]', for the CUDA version that nvidia-smi shows"
        ) from error
    for name, found, oldest in (
        ("CuPy", cupy.__version__, OLDEST_CUPY),
        ("NumPy", np.__version__, OLDEST_NUMPY),
    ):
        if NumpyVersion(found) < oldest:
            raise DeviceError(f"cuda: {name} {found} is too old; upgrade it to {oldest} or later")
    try:
        cause = None if cupy.cuda.runtime.getDeviceCount() else "none is visible"
    except RuntimeError as error:
        cause = str(error)
    if cause is not None:
        raise DeviceError(f"cuda: CuPy is installed, but finds no GPU that it can use ({cause})")
    _require_compiler(cupy)


@cache
def _require_compiler(cupy: ModuleType) -> None:
    """A driver is not enough: CuPy compiles each kernel, with NVRTC and CUDA's headers."""
    from cuda.pathfinder import find_nvidia_header_directory

    try:
        major, _ = cupy.cuda.nvrtc.getVersion()
        cause = None if find_nvidia_header_directory("cudart") else "its headers are missing"
    except (ImportError, RuntimeError) as error:
        cause = str(error)
    if cause is not None:
        package = f"cupy-cuda{cupy.cuda.runtime.runtimeGetVersion() // 1000}x[ctk]"
        raise DeviceError(f"cuda: CuPy finds no CUDA Toolkit ({cause}); install one, or '{package}'")
    gpu = cupy.cuda.runtime.getDeviceProperties(0)
    if major >= 13 and (gpu["major"], gpu["minor"]) < OLDEST_FOR_CUDA_13:
        raise DeviceError(
            f"cuda: CUDA {major} cannot compile for the {gpu['name'].decode()}, whatever nvidia-smi shows; "
            f"uninstall cupy-cuda{major}x and install 'lightgrad[cuda12]'"
        )


@cache
def open_device() -> ModuleType:
    """Fills the device's kernel table, and returns what allocates its memory."""
    require_gpu()
    from lightgrad._core.kernels import bridge
    from lightgrad.cuda import _table

    bridge.install(_table)
    return _table
