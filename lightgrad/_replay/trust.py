"""What is known to compute from its arguments alone. Anything else keeps a call from being replayed."""

from __future__ import annotations

import sys
from functools import lru_cache
from types import BuiltinFunctionType, ClassMethodDescriptorType, MethodDescriptorType, WrapperDescriptorType

_HEAP_TYPE = 1 << 9
_NATIVE_METHODS = BuiltinFunctionType, ClassMethodDescriptorType, MethodDescriptorType, WrapperDescriptorType


def _within(prefix: str, names: str) -> tuple[str, ...]:
    return tuple(f"{prefix}{name}." for name in names.split())


# Python code in these is taken at its word about what it calls, but what it reads is guarded all the same.
_LIBRARY = _within(
    "lightgrad.",
    """_core _declaring _extras amp autograd compat._switches cuda distributions errors fft func interop
    linalg nn operations ops optim special tensor utils._gradients utils._hooks utils._pytree""",
)
_LIBRARY_WITH_EFFECTS = _within(
    "lightgrad.", "autograd.anomaly autograd.drawing autograd.profiler nn.parallel"
)
# And these have no state to guard.
_STATELESS = _within(
    "",
    """_collections_abc _weakrefset abc collections contextlib enum functools numbers typing weakref
    cupy cupyx ml_dtypes numpy._core numpy.fft numpy.lib numpy.linalg numpy.polynomial scipy.special""",
)
PRINT_OPTIONS = "format_options", "_format_options"  # but for these globals of NumPy's
_WITH_FILES = _within(
    "numpy.", "_core.memmap _core.records lib._datasource lib._format_impl lib._npyio_impl lib.format"
)
_PURE_NATIVE = _within(
    "",
    """_abc _bisect _collections _functools _heapq _operator _typing _weakref builtins cmath collections
    functools itertools math operator types typing weakref numpy._core numpy.dtypes numpy.fft numpy.linalg
    lightgrad._core""",
)
_IMPURE_NATIVE = _within(
    "lightgrad._core.", "cpu kernels.allocator kernels.pool tape.graph tape.observers tensor.storage"
)
_IMPURE_NAMES = """
    __import__ breakpoint compile datetime64 eval exec fromfile globals hash id input open print seterr
""".split()  # noqa: SIM905

# Attributes that lead to what no guard sees: addresses, frames, files, a GPU, or the bits of a generator.
_LEAKS = "_started warn tofile dump ctypes synchronize used_bytes total_bytes free_all_blocks memGetInfo"
LIBRARY_LEAKS = frozenset(_LEAKS.split())
LEAKS = LIBRARY_LEAKS.union(
    """__builtins__ __closure__ __globals__ __subclasses__ __traceback__ __array_interface__ gi_frame
    __cuda_array_interface__ _base _buffer _version data_ptr grad_fn id numpy storage untyped_storage
    retains_grad _producer""".split()  # noqa: SIM905
)
# These reach attributes by names that are computed.
REFLECTION = frozenset(
    """__dict__ __getattribute__ __getstate__ __reduce__ __reduce_ex__ __setattr__ attrgetter delattr
    dir getattr hasattr methodcaller setattr vars""".split()  # noqa: SIM905
)
# The compiled core looks these up, so no line of Python need name them.
READ_IN_C = """
    _parameters _buffers _modules _forward_hooks _forward_pre_hooks _backward_hooks _backward_pre_hooks
    _call_impl weight bias forward backward setup_context vjp __match_args__
""".split()  # noqa: SIM905
USES_GRADIENTS = frozenset(["backward", "call_live", "clear_grads", "grad"])
USES_OFFSETS = frozenset(["data_ptr", "strided_alias"])


@lru_cache(1024)
def is_library(module: str) -> bool:
    return f"{module}.".startswith(_LIBRARY) and not f"{module}.".startswith(_LIBRARY_WITH_EFFECTS)


@lru_cache(1024)
def is_stateless(module: str) -> bool:
    return f"{module}.".startswith((*_STATELESS, "namedtuple_")) and not f"{module}.".startswith(_WITH_FILES)


def is_users(module: str) -> bool:
    """Whether its author can be expected to be reading our messages."""
    package = module.partition(".")[0]
    return package not in ("lightgrad", "numpy") and package not in sys.stdlib_module_names


def is_pure_native(module: str | None, name: str) -> bool:
    is_pure = module == "numpy" or f"{module}.".startswith(_PURE_NATIVE)
    return is_pure and not f"{module}.".startswith(_IMPURE_NATIVE) and name not in _IMPURE_NAMES


@lru_cache(256)
def is_native(cls: type) -> bool:
    """Whether C defines the class, so that its instances may hold more than their attributes."""
    members = (member for member in vars(cls).values() if type(member) in _NATIVE_METHODS)
    owners = (getattr(member, "__objclass__", getattr(member, "__self__", None)) for member in members)
    return not cls.__flags__ & _HEAP_TYPE or any(owner is cls for owner in owners)
