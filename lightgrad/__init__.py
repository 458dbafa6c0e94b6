"""lightgrad: eager automatic differentiation with PyTorch's API, on a compiled tape."""

import importlib
from math import e, inf, nan, pi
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
)
from lightgrad._core.ops.products import matmul
from lightgrad._core.ops.reductions import amax, amin, mean, sum
from lightgrad._core.ops.rowwise import log_softmax, softmax
from lightgrad._core.ops.slicing import cat, diagonal, narrow, select
from lightgrad._core.ops.views import clone, flatten, permute, reshape, squeeze, transpose, unsqueeze
from lightgrad._core.pool import get_num_threads, set_num_threads
from lightgrad._core.shapes import Size
from lightgrad._core.threads import is_grad_enabled
from lightgrad.autograd.grad_mode import enable_grad, no_grad, set_grad_enabled
from lightgrad.autograd.profiler import profile
from lightgrad.ops.comparisons import (
    allclose,
    equal,
    isclose,
    isfinite,
    isinf,
    isnan,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
)
from lightgrad.ops.creation import (
    BoolTensor,
    DoubleTensor,
    FloatTensor,
    IntTensor,
    LongTensor,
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
from lightgrad.ops.diagonals import diag, diag_embed, trace, tril, triu
from lightgrad.ops.einsum import einsum, tensordot
from lightgrad.ops.exchange import from_dlpack
from lightgrad.ops.limits import finfo, iinfo
from lightgrad.ops.pointwise import (
    acos,
    addcdiv,
    addcmul,
    asin,
    atan,
    atan2,
    ceil,
    clamp,
    cosh,
    div,
    expm1,
    floor,
    floor_divide,
    lerp,
    log1p,
    log2,
    log10,
    logaddexp,
    nan_to_num,
    remainder,
    round,
    sinh,
    square,
    tan,
    trunc,
)
from lightgrad.ops.products import addmm, bmm, dot, mm, mv, outer
from lightgrad.ops.random import (
    Generator,
    bernoulli,
    manual_seed,
    multinomial,
    normal,
    rand,
    rand_like,
    randint,
    randn,
    randn_like,
    randperm,
)
from lightgrad.ops.reductions import all, any, logsumexp, norm, std, var
from lightgrad.ops.rope import rope
from lightgrad.ops.scans import cumprod, cumsum, prod
from lightgrad.ops.scattering import (
    gather,
    index_add,
    index_select,
    masked_fill,
    masked_select,
    nonzero,
    scatter,
    scatter_add,
    where,
)
from lightgrad.ops.shapes import (
    broadcast_to,
    chunk,
    flip,
    hstack,
    meshgrid,
    movedim,
    numel,
    repeat_interleave,
    roll,
    split,
    stack,
    t,
    tile,
    unbind,
    unflatten,
    vstack,
)
from lightgrad.ops.sorting import argmax, argmin, argsort, max, min, sort, topk
from lightgrad.ops.special import lgamma
from lightgrad.tensor import Tensor

# isort: split
from lightgrad.ops.creation import tensor  # after the module of that name, which it hides

if TYPE_CHECKING:
    from lightgrad import cuda, func, linalg, models, nn, operations, optim, scalar, utils
    from lightgrad.serialization import load, save

__version__ = "0.1.0"

float, double, int, long = float32, float64, int32, int64
clip = clamp
concat = concatenate = cat

__all__ = [
    "BoolTensor",
    "DoubleTensor",
    "FloatTensor",
    "Generator",
    "IntTensor",
    "LongTensor",
    "Size",
    "Tensor",
    "abs",
    "acos",
    "add",
    "addcdiv",
    "addcmul",
    "addmm",
    "all",
    "allclose",
    "amax",
    "amin",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "as_tensor",
    "asin",
    "atan",
    "atan2",
    "autograd",
    "bernoulli",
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
    "concat",
    "concatenate",
    "cos",
    "cosh",
    "cuda",
    "cumprod",
    "cumsum",
    "device",
    "diag",
    "diag_embed",
    "diagonal",
    "div",
    "dot",
    "double",
    "dtype",
    "e",
    "einsum",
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
    "finfo",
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
    "hstack",
    "iinfo",
    "index_add",
    "index_select",
    "inf",
    "inference_mode",
    "int",
    "int32",
    "int64",
    "is_grad_enabled",
    "is_tensor",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "le",
    "lerp",
    "lgamma",
    "linalg",
    "linspace",
    "load",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "long",
    "lt",
    "manual_seed",
    "masked_fill",
    "masked_select",
    "matmul",
    "max",
    "maximum",
    "mean",
    "meshgrid",
    "min",
    "minimum",
    "mm",
    "models",
    "movedim",
    "mul",
    "multinomial",
    "mv",
    "nan",
    "nan_to_num",
    "narrow",
    "ne",
    "neg",
    "nn",
    "no_grad",
    "nonzero",
    "norm",
    "normal",
    "numel",
    "ones",
    "ones_like",
    "operations",
    "optim",
    "outer",
    "permute",
    "pi",
    "pow",
    "prod",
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
    "roll",
    "rope",
    "round",
    "rsqrt",
    "save",
    "scalar",
    "scatter",
    "scatter_add",
    "select",
    "set_default_dtype",
    "set_grad_enabled",
    "set_num_threads",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softmax",
    "sort",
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
    "tensordot",
    "tile",
    "topk",
    "trace",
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
    "vstack",
    "where",
    "zeros",
    "zeros_like",
]

_SUBPACKAGES = ("cuda", "func", "linalg", "models", "nn", "operations", "optim", "scalar", "utils")


def inference_mode(mode: Any = True) -> Any:
    """`no_grad`, or with False `enable_grad`: a context manager or a decorator."""
    if callable(mode):
        return no_grad(mode)
    return no_grad() if mode else enable_grad()


def __getattr__(name: str) -> Any:
    """Imports the larger parts on first use, which keeps `import lightgrad` quick."""
    if name in _SUBPACKAGES:
        return importlib.import_module(f"lightgrad.{name}")
    if name in ("save", "load"):
        return getattr(importlib.import_module("lightgrad.serialization"), name)
    raise AttributeError(f"module 'lightgrad' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
