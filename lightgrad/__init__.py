"""lightgrad: eager automatic differentiation with PyTorch's API, on a compiled tape."""

# ruff: noqa: F401
import contextlib as _contextlib
import importlib as _importlib
import sys as _sys
from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any

from lightgrad import _declaring, _pickled_paths, autograd, errors
from lightgrad._core import cpu as _cpu  # fills in the CPU's kernel table
from lightgrad._core.interop import from_numpy
from lightgrad._core.kernels.devices import device
from lightgrad._core.kernels.devices import set_cuda_opener as _set_cuda_opener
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
from lightgrad._core.tensor.formats import memory_format
from lightgrad._core.tensor.shapes import Size
from lightgrad.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from lightgrad.autograd.profiler import profile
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
from lightgrad.ops.limits import finfo, iinfo
from lightgrad.ops.random import Generator
from lightgrad.tensor import Tensor

# isort: split
# Importing these declares their ops.
import lightgrad.interop.exchange
import lightgrad.interop.numpy_protocols
import lightgrad.interop.printing
import lightgrad.ops.creation
import lightgrad.ops.diagonals
import lightgrad.ops.einsum
import lightgrad.ops.elementwise
import lightgrad.ops.elementwise_compiled
import lightgrad.ops.elementwise_logic
import lightgrad.ops.elementwise_rare
import lightgrad.ops.index
import lightgrad.ops.index_reduce
import lightgrad.ops.index_subscripts
import lightgrad.ops.linalg_older
import lightgrad.ops.matmul
import lightgrad.ops.reduce
import lightgrad.ops.rope
import lightgrad.ops.scan
import lightgrad.ops.search
import lightgrad.ops.shapes
import lightgrad.ops.shapes_joining
import lightgrad.ops.softmax
import lightgrad.ops.sort
import lightgrad.ops.special

__version__ = "0.1.0"

_SUBPACKAGES = [
    "compat",
    "cuda",
    "distributed",
    "distributions",
    "func",
    "hub",
    "library",
    "linalg",
    "models",
    "multiprocessing",
    "nn",
    "operations",
    "optim",
    "scalar",
    "serialization",
    "special",
    "testing",
    "utils",
]

_pickled_paths.register()
_set_cuda_opener(lambda: _importlib.import_module("lightgrad.cuda.backend").open_device())


def _imported_late(name: str) -> Any:
    """Imports the larger parts on first use, which keeps `import lightgrad` quick."""
    if name in _SUBPACKAGES:
        return _importlib.import_module(f"lightgrad.{name}")
    if name.startswith("_foreach_"):
        return _importlib.import_module("lightgrad.ops.foreach").function_named(name)
    if name in ("save", "load"):
        return getattr(_importlib.import_module("lightgrad.serialization"), name)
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


_sys.meta_path.append(_OtherPaths())

float, double, half = float32, float64, float16
cfloat, cdouble = complex64, complex128
short, int, long = int16, int32, int64
contiguous_format, preserve_format, channels_last, channels_last_3d = memory_format

if TYPE_CHECKING:
    from lightgrad import (
        compat,
        cuda,
        distributed,
        func,
        hub,
        library,
        linalg,
        models,
        multiprocessing,
        nn,
        operations,
        optim,
        scalar,
        serialization,
        special,
        testing,
        utils,
    )
    from lightgrad._declared import *  # noqa: F403
    from lightgrad.serialization import load, save
else:  # a type checker would take these for leave to accept any name
    _not_public = {"Any", "TYPE_CHECKING", "interop", "lightgrad", "ops"}
    _public = {name for name in globals() if not name.startswith("_")} - _not_public
    __all__ = sorted({*_public, *_declaring.FUNCTIONS, *_SUBPACKAGES, "load", "save"})
    __getattr__, __dir__ = _imported_late, __all__.copy
    globals().update(_declaring.FUNCTIONS)  # last, since `tensor` hides the module of that name
    del lightgrad
