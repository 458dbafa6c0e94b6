"""The CUDA device, through CuPy. Importing this package does not import CuPy."""

from types import SimpleNamespace as _SimpleNamespace
from typing import Any as _Any

from lightgrad._core.kernels.devices import device as _Device
from lightgrad.cuda import backend as _backend
from lightgrad.cuda._settings import matmul_settings as _matmul_settings
from lightgrad.errors import DeviceError as _DeviceError
from lightgrad.interop.data import TENSOR_TYPES as _TENSOR_TYPES
from lightgrad.ops import random as _random_ops

__all__ = [
    "OutOfMemoryError",
    "current_device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "is_available",
    "is_bf16_supported",
    "is_tf32_allowed",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "set_allow_tf32",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "synchronize",
]

# cuda.FloatTensor and its kin.
globals().update({kind.__name__: kind for kind in _TENSOR_TYPES.values() if kind.is_cuda})


def is_available() -> bool:
    """Whether CuPy is installed, finds a GPU, and can compile for it."""
    try:
        _backend.require_gpu()
    except _DeviceError:
        return False
    return True


def device_count() -> int:
    """How many GPUs lightgrad can use: 1, the first visible one, or 0."""
    return int(is_available())


def synchronize(device: _Any = None) -> None:
    """Waits for all work on the GPU, and raises OutOfRangeError if a kernel has met a bad index."""
    _backend.open_device().synchronize()


def current_device() -> int:
    """0, if there is a GPU."""
    _backend.require_gpu()
    return 0


def set_device(device: _Any) -> None:
    """Checks that this is the one GPU that lightgrad uses. As in PyTorch, a negative index is passed over."""
    if not isinstance(device, int) or device >= 0:
        _Device(f"cuda:{device}" if isinstance(device, int) else device)
        _backend.require_gpu()


def _cupy() -> _Any:
    _backend.require_gpu()
    import cupy

    return cupy


def get_device_properties(device: _Any = None) -> _Any:
    """The GPU's `name`, `major`, `minor`, `total_memory` and `multi_processor_count`."""
    found = _cupy().cuda.runtime.getDeviceProperties(0)
    return _SimpleNamespace(
        name=found["name"].decode(),
        major=found["major"],
        minor=found["minor"],
        total_memory=found["totalGlobalMem"],
        multi_processor_count=found["multiProcessorCount"],
    )


def get_device_name(device: _Any = None) -> str:
    return str(get_device_properties().name)


def get_device_capability(device: _Any = None) -> tuple[int, int]:
    properties = get_device_properties()
    return properties.major, properties.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """bfloat16 is computed in float32, so every GPU has it."""
    return is_available()


def mem_get_info(device: _Any = None) -> tuple[int, int]:
    """The GPU's free and total bytes."""
    free, total = _cupy().cuda.runtime.memGetInfo()
    return free, total


def memory_allocated(device: _Any = None) -> int:
    """The bytes in use from CuPy's pool."""
    return int(_cupy().get_default_memory_pool().used_bytes()) if is_available() else 0


def memory_reserved(device: _Any = None) -> int:
    """The size of CuPy's pool. It shrinks only when it is emptied, so it is also a bound on the peak use."""
    return int(_cupy().get_default_memory_pool().total_bytes()) if is_available() else 0


def empty_cache(device: _Any = None) -> None:
    """Gives the pool's idle memory back to the GPU."""
    if is_available():
        _cupy().get_default_memory_pool().free_all_blocks()


max_memory_allocated = max_memory_reserved = memory_reserved
reset_peak_memory_stats = empty_cache
OutOfMemoryError = MemoryError  # from which CuPy's derives


def get_rng_state(device: _Any = "cuda") -> _Any:
    """The state of the one generator that serves both devices."""
    return _random_ops.get_rng_state()


def set_rng_state(new_state: _Any, device: _Any = "cuda") -> None:
    _random_ops.set_rng_state(new_state)


def get_rng_state_all() -> list[_Any]:
    return [get_rng_state() for _ in range(device_count())]


def set_rng_state_all(new_states: _Any) -> None:
    for state in list(new_states)[: device_count()]:
        set_rng_state(state)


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
