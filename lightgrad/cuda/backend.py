"""Opens the CUDA device for the core, or says what is missing."""

from functools import cache
from types import ModuleType

from numpy.lib import NumpyVersion

from lightgrad.errors import DeviceError

__all__: list[str] = []

OLDEST_CUPY = "14.2.0"  # 14.0 cannot scatter int64, and compiles our kernels anew in each process


def require_gpu() -> None:
    try:
        import cupy
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        raise DeviceError(
            f"cuda: CuPy {'is not installed' if missing else 'cannot be imported'}; install "
            f"'lightgrad[cuda13]' or 'lightgrad[cuda12]', for the CUDA version that nvidia-smi shows"
        ) from error
    if NumpyVersion(cupy.__version__) < OLDEST_CUPY:
        raise DeviceError(f"cuda: CuPy {cupy.__version__} is too old; upgrade it to {OLDEST_CUPY} or later")
    try:
        cause = None if cupy.cuda.runtime.getDeviceCount() else "none is visible"
    except RuntimeError as error:
        cause = str(error)
    if cause is not None:
        raise DeviceError(f"cuda: CuPy is installed, but finds no GPU that it can use ({cause})")


@cache
def open_device() -> ModuleType:
    """Fills the device's kernel table, and returns what allocates its memory."""
    require_gpu()
    from lightgrad._core.kernels import bridge
    from lightgrad.cuda import _table

    bridge.install(_table)
    return _table
