"""lightgrad: eager automatic differentiation with PyTorch's API, on a compiled tape."""

import importlib
from typing import TYPE_CHECKING, Any

from lightgrad import autograd, errors
from lightgrad._core import cpu as _cpu  # noqa: F401  (fills in the CPU's kernel table)
from lightgrad._core.devices import device
from lightgrad._core.dtypes import (
    bfloat16,
    dtype,
    float32,
    float64,
    get_default_dtype,
    int32,
    int64,
    set_default_dtype,
    uint8,
)
from lightgrad._core.dtypes import bool_ as bool
from lightgrad._core.factories import empty, full, ones, zeros
from lightgrad._core.interop import from_numpy
from lightgrad._core.ops.elementwise import (
    abs,
    add,
    cos,
    eq,
    erf,
    exp,
    ge,
    gt,
    le,
    log,
    lt,
    maximum,
    minimum,
    mul,
    ne,
    neg,
    pow,
    reciprocal,
    relu,
    result_type,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sqrt,
    sub,
    tanh,
    where,
)
from lightgrad._core.ops.products import matmul
from lightgrad._core.ops.reductions import amax, amin, mean, sum
from lightgrad._core.ops.rowwise import log_softmax, softmax
from lightgrad._core.ops.slicing import cat, narrow, select
from lightgrad._core.ops.views import clone, flatten, permute, reshape, squeeze, transpose, unsqueeze
from lightgrad._core.pool import get_num_threads, set_num_threads
from lightgrad._core.shapes import Size
from lightgrad._core.threads import is_grad_enabled
from lightgrad.autograd.grad_mode import enable_grad, no_grad, set_grad_enabled
from lightgrad.autograd.profiler import profile
from lightgrad.ops.creation import (
    arange,
    as_tensor,
    empty_like,
    eye,
    full_like,
    is_tensor,
    linspace,
    ones_like,
    zeros_like,
)
from lightgrad.ops.exchange import from_dlpack
from lightgrad.ops.indexing import gather
from lightgrad.ops.pointwise import (
    ceil,
    clamp,
    div,
    expm1,
    floor,
    floor_divide,
    isfinite,
    isinf,
    isnan,
    log1p,
    log2,
    log10,
    logical_and,
    logical_not,
    logical_or,
    masked_fill,
    remainder,
    round,
    square,
    tan,
    trunc,
)
from lightgrad.ops.products import bmm, dot, mm, mv, outer
from lightgrad.ops.random import (
    Generator,
    manual_seed,
    multinomial,
    rand,
    rand_like,
    randint,
    randn,
    randn_like,
    randperm,
)
from lightgrad.ops.reductions import (
    all,
    allclose,
    any,
    argmax,
    argmin,
    equal,
    logsumexp,
    max,
    min,
    norm,
    std,
    var,
)
from lightgrad.ops.rope import rope
from lightgrad.ops.shapes import (
    broadcast_to,
    chunk,
    flip,
    numel,
    repeat_interleave,
    split,
    stack,
    t,
    tril,
    triu,
    unbind,
    unflatten,
)
from lightgrad.tensor import Tensor

# isort: split
from lightgrad.ops.creation import tensor  # after the module of that name, which it hides

if TYPE_CHECKING:
    from lightgrad import cuda, func, models, nn, operations, optim, scalar, utils
    from lightgrad.serialization import load, save

__version__ = "0.1.0"

float, double, int, long = float32, float64, int32, int64
clip = clamp

__all__ = [
    "Generator",
    "Size",
    "Tensor",
    "abs",
    "add",
    "all",
    "allclose",
    "amax",
    "amin",
    "any",
    "arange",
    "argmax",
    "argmin",
    "as_tensor",
    "autograd",
    "bfloat16",
    "bmm",
    "bool",
    "broadcast_to",
    "cat",
    "ceil",
    "chunk",
    "clamp",
    "clip",
    "clone",
    "cos",
    "cuda",
    "device",
    "div",
    "dot",
    "double",
    "dtype",
    "empty",
    "empty_like",
    "enable_grad",
    "eq",
    "equal",
    "erf",
    "errors",
    "exp",
    "expm1",
    "eye",
    "flatten",
    "flip",
    "float",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "from_dlpack",
    "from_numpy",
    "full",
    "full_like",
    "func",
    "gather",
    "ge",
    "get_default_dtype",
    "get_num_threads",
    "gt",
    "int",
    "int32",
    "int64",
    "is_grad_enabled",
    "is_tensor",
    "isfinite",
    "isinf",
    "isnan",
    "le",
    "linspace",
    "load",
    "log",
    "log10",
    "log1p",
    "log2",
    "log_softmax",
    "logical_and",
    "logical_not",
    "logical_or",
    "logsumexp",
    "long",
    "lt",
    "manual_seed",
    "masked_fill",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mm",
    "models",
    "mul",
    "multinomial",
    "mv",
    "narrow",
    "ne",
    "neg",
    "nn",
    "no_grad",
    "norm",
    "numel",
    "ones",
    "ones_like",
    "operations",
    "optim",
    "outer",
    "permute",
    "pow",
    "profile",
    "rand",
    "rand_like",
    "randint",
    "randn",
    "randn_like",
    "randperm",
    "reciprocal",
    "relu",
    "remainder",
    "repeat_interleave",
    "reshape",
    "result_type",
    "rope",
    "round",
    "rsqrt",
    "save",
    "scalar",
    "select",
    "set_default_dtype",
    "set_grad_enabled",
    "set_num_threads",
    "sigmoid",
    "sign",
    "sin",
    "softmax",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "sub",
    "sum",
    "t",
    "tan",
    "tanh",
    "tensor",
    "transpose",
    "tril",
    "triu",
    "trunc",
    "uint8",
    "unbind",
    "unflatten",
    "unsqueeze",
    "utils",
    "var",
    "where",
    "zeros",
    "zeros_like",
]

_SUBPACKAGES = ("cuda", "func", "models", "nn", "operations", "optim", "scalar", "utils")


def __getattr__(name: str) -> Any:
    """Imports the larger parts on first use, which keeps `import lightgrad` quick."""
    if name in _SUBPACKAGES:
        return importlib.import_module(f"lightgrad.{name}")
    if name in ("save", "load"):
        return getattr(importlib.import_module("lightgrad.serialization"), name)
    raise AttributeError(f"module 'lightgrad' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
