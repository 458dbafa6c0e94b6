"""The CUDA device, through CuPy. Importing this package does not import CuPy."""

from lightgrad.cuda import backend as _backend
from lightgrad.cuda._settings import matmul_settings as _matmul_settings
from lightgrad.errors import DeviceError as _DeviceError
from lightgrad.interop.data import TENSOR_TYPES as _TENSOR_TYPES
from lightgrad.ops import random as _random_ops

__all__ = [
    "device_count",
    "is_available",
    "is_tf32_allowed",
    "manual_seed",
    "manual_seed_all",
    "set_allow_tf32",
    "synchronize",
]

# cuda.FloatTensor and its kin.
globals().update({kind.__name__: kind for kind in _TENSOR_TYPES.values() if kind.is_cuda})


def is_available() -> bool:
    """Whether CuPy is installed and finds a GPU."""
    try:
        _backend.require_gpu()
    except _DeviceError:
        return False
    return True


def device_count() -> int:
    """How many GPUs lightgrad can use: 1, the first visible one, or 0."""
    return int(is_available())


def synchronize() -> None:
    """Waits for all work on the GPU, and raises OutOfRangeError if a kernel has met a bad index."""
    _backend.open_device().synchronize()


def manual_seed(seed: int) -> None:
    """Seeds the one generator that serves both devices. Without a GPU it does nothing, as in PyTorch."""
    if is_available():
        _random_ops.manual_seed(seed)


manual_seed_all = manual_seed


def set_allow_tf32(allowed: bool) -> None:
    """Lets float32 matrix products use tensor cores, which keep 10 bits of each operand. Off at first."""
    if not isinstance(allowed, bool):
        raise TypeError(f"set_allow_tf32: expected True or False, got {allowed!r}")
    _matmul_settings.allow_tf32 = allowed


def is_tf32_allowed() -> bool:
    """What `set_allow_tf32` last chose."""
    return _matmul_settings.allow_tf32
