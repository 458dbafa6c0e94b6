"""lightgrad: eager automatic differentiation with PyTorch's API, on a compiled tape."""

# ruff: noqa: F401
import contextlib as _contextlib
import importlib as _importlib
import sys as _sys
from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any

from lightgrad import _declaring, _pickled_paths, autograd, errors
from lightgrad._core import cpu as _cpu  # fills in the CPU's kernel table
from lightgrad._core.dispatch import set_handlers as _set_handlers
from lightgrad._core.interop import from_numpy
from lightgrad._core.kernels import devices as _devices
from lightgrad._core.kernels.devices import device
from lightgrad._core.kernels.dtypes import (
    bfloat16,
    complex64,
    complex128,
    dtype,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    set_default_dtype,
    uint8,
)
from lightgrad._core.kernels.dtypes import bool_ as bool
from lightgrad._core.kernels.pool import get_num_threads, set_num_threads
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad._core.tensor.formats import layout, memory_format
from lightgrad._core.tensor.shapes import Size
from lightgrad.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from lightgrad.autograd.profiler import profile
from lightgrad.tensor import Tensor

__version__ = "0.1.0"

_SUBPACKAGES = """
    amp compat cuda distributed distributions fft func hub library linalg models multiprocessing nn
    operations optim quasirandom scalar serialization special storage testing utils
""".split()  # noqa: SIM905
_LATE_NAMES = {
    "amp": "GradScaler autocast get_autocast_dtype is_autocast_enabled",
    "interop.data": """
        BFloat16Tensor BoolTensor ByteTensor CharTensor DoubleTensor FloatTensor HalfTensor IntTensor
        LongTensor ShortTensor
    """,
    "nn._compiled": "compile",
    "ops.limits": "finfo iinfo",
    "ops.random": "Generator",
    "serialization": "load save",
    "storage": "TypedStorage UntypedStorage",
}
_HOMES = {name: home for home, names in _LATE_NAMES.items() for name in names.split()}


def _import_part(name: str) -> Any:
    """Whatever a module makes as it is imported must not follow the caller's default device."""
    modes = _devices.swap_modes(_devices.NO_MODES)
    try:
        return _importlib.import_module(name)
    finally:
        _devices.swap_modes(modes)


def _first_intercept(*call: Any) -> Any:
    intercept = _import_part("lightgrad.ops.intercepting").intercept
    _set_handlers(Tensor, _import_part, intercept)
    return intercept(*call)


_set_handlers(Tensor, _import_part, _first_intercept)
_devices.set_cuda_opener(lambda: _import_part("lightgrad.cuda.backend").open_device())


def _imported_late(name: str) -> Any:
    """Imports the larger parts on first use, which keeps `import lightgrad` quick."""
    if name in _SUBPACKAGES:
        return _import_part(f"lightgrad.{name}")
    if name.startswith("_foreach_"):
        return _import_part("lightgrad.ops.foreach").function_named(name)
    if name in _HOMES:
        return globals().setdefault(name, getattr(_import_part(f"lightgrad.{_HOMES[name]}"), name))
    if not name.startswith("__"):  # perhaps one of PyTorch's switches, such as `backends` or `jit`
        with _contextlib.suppress(KeyError):
            return _importlib.import_module("lightgrad.compat._table").look_up("", name)
    raise AttributeError(f"module 'lightgrad' has no attribute {name!r}")


class _OtherPaths:
    """Python's last resort for a module of this package: PyTorch's paths, such as `nn.parameter`."""

    def find_spec(self, name: str, *_: object) -> Any:
        if name.startswith("lightgrad."):
            return _importlib.import_module("lightgrad.compat._importer").made_up(name)
        return None


_sys.meta_path += [_pickled_paths.Finder(), _OtherPaths()]

float, double, half = float32, float64, float16
cfloat, cdouble = complex64, complex128
short, int, long = int16, int32, int64
contiguous_format, preserve_format, channels_last, channels_last_3d = memory_format
strided, sparse_coo, sparse_csr, jagged = layout

if TYPE_CHECKING:
    from lightgrad import (
        amp,
        compat,
        cuda,
        distributed,
        distributions,
        fft,
        func,
        hub,
        library,
        linalg,
        models,
        multiprocessing,
        nn,
        operations,
        optim,
        quasirandom,
        scalar,
        serialization,
        special,
        storage,
        testing,
        utils,
    )
    from lightgrad._declared import *  # noqa: F403
    from lightgrad.amp import GradScaler, autocast, get_autocast_dtype, is_autocast_enabled
    from lightgrad.interop.data import (
        BFloat16Tensor,
        BoolTensor,
        ByteTensor,
        CharTensor,
        DoubleTensor,
        FloatTensor,
        HalfTensor,
        IntTensor,
        LongTensor,
        ShortTensor,
    )
    from lightgrad.nn._compiled import compile
    from lightgrad.ops.limits import finfo, iinfo
    from lightgrad.ops.random import Generator
    from lightgrad.serialization import load, save
    from lightgrad.storage import TypedStorage, UntypedStorage
else:  # a type checker would take these for leave to accept any name
    _not_public = {"Any", "TYPE_CHECKING", "interop", "ops"}
    _public = {name for name in globals() if not name.startswith("_")} - _not_public
    __all__ = sorted({*_public, *_declaring.FUNCTIONS, *_SUBPACKAGES, *_HOMES})
    __getattr__, __dir__ = _imported_late, __all__.copy
    globals().update(_declaring.FUNCTIONS)  # last, since `tensor` hides the module of that name
