"""NumPy's functions and ufuncs in tensor ops, with NumPy's argument names and meanings.

Each takes tensors where NumPy takes arrays; `numpy_dispatch` converts the operands and finds the function.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lightgrad import linalg
from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import elementwise as core
from lightgrad._core.ops import slicing
from lightgrad._core.tensor.shapes import axis_index
from lightgrad.errors import DTypeError, ShapeError, UnsupportedError
from lightgrad.interop.data import as_tensor, first_leaf, is_tensor
from lightgrad.ops import (
    diagonals,
    einsum,
    elementwise,
    elementwise_compiled,
    elementwise_logic,
    index,
    matmul,
    scan,
    shapes,
    shapes_joining,
)
from lightgrad.ops.arguments import as_tuple, at_least_vector, distinct_axes, in_common_dtype
from lightgrad.tensor import Axes, Tensor


def _tensors(*operands: Any) -> list[Tensor]:
    """Operands as tensors of their common dtype, which NumPy's products and joins convert to."""
    return in_common_dtype([operand(value) for value in operands])


def operand(value: Any) -> Tensor:
    """A tensor as it is, nested sequences that hold tensors stacked, and anything else copied."""
    if is_tensor(value):
        return as_tensor(value)
    first_leaf(value)
    if isinstance(value, list | tuple) and any(
        is_tensor(item) or isinstance(item, list | tuple) for item in value
    ):
        return shapes.stack(_tensors(*value))
    return as_tensor(np.array(value, subok=True))


def loose_operand(value: Any) -> Any:
    """For the ops that also take numbers and arrays, and know how each of them promotes."""
    return operand(value) if isinstance(value, list | tuple) else value


def _dtype(numpy_type: Any) -> dtypes.dtype | None:
    if numpy_type is None:
        return None
    name = np.dtype(numpy_type).name
    if name not in dtypes.NAMES:
        raise DTypeError(f"lightgrad has no dtype {name}")
    return dtypes.dtype_named(name)


def _inexact(value: Any) -> Tensor:
    x = operand(value)
    return x if x.is_floating_point() else x.double()


def _reduce(
    reduction: Callable[..., Tensor], x: Tensor, axis: Axes, keepdims: bool, **options: Any
) -> Tensor:
    if axis is not None and not as_tuple(axis):  # no axes in NumPy, but all of them in PyTorch
        return reduction(x.unsqueeze(0), 0, keepdim=False, **options)
    return reduction(x, axis, keepdim=keepdims, **options)


def _product(x: Tensor, dim: Axes, keepdim: bool, dtype: dtypes.dtype | None) -> Tensor:
    if dim is None:
        return x.prod(None, keepdim, dtype=dtype)
    for axis in sorted(distinct_axes("prod", x, dim), reverse=True):
        x = x.prod(axis, keepdim, dtype=dtype)
    return x


def _method(name: str) -> Callable[..., Tensor]:
    def call(x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        result: Tensor = getattr(x, name)(*arguments, **options)
        return result

    return call


def _total(reduction: Callable[..., Tensor], convert: Callable[[Any], Tensor]) -> Callable[..., Tensor]:
    def function(a: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
        return _reduce(reduction, convert(a), axis, keepdims, dtype=_dtype(dtype))

    return function


def _choice(name: str) -> Callable[..., Tensor]:
    def function(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return _reduce(_method(name), operand(a), axis, keepdims)

    return function


def _spread(name: str) -> Callable[..., Tensor]:
    def function(a: Any, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        return _reduce(_method(name), _inexact(a), axis, keepdims, correction=ddof)

    return function


def _along(a: Any, axis: int | None) -> tuple[Tensor, int]:
    """To NumPy, an axis of None means the flattened array."""
    return (operand(a).flatten(), 0) if axis is None else (operand(a), axis)


def _scan(name: str) -> Callable[..., Tensor]:
    def function(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
        return _method(name)(*_along(a, axis), dtype=_dtype(dtype))

    return function


def _sort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Tensor:
    x, dim = _along(a, axis)
    return x.sort(dim).values  # always stable, which satisfies every kind


def _diff(a: Any, n: int = 1, axis: int = -1) -> Tensor:
    return scan.diff(operand(a), n, axis)


def _concatenate(arrays: Sequence[Any], /, axis: int | None = 0) -> Tensor:
    return slicing.cat([_along(x, axis)[0] for x in _tensors(*arrays)], axis or 0)


def _split(ary: Any, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    x = operand(ary)
    length = x.size(axis)
    if np.ndim(indices_or_sections):
        bounds = [0, *np.asarray(indices_or_sections).tolist(), length]
        before = (slice(None),) * axis_index("split", axis, x.ndim)
        return [x[(*before, slice(*ends))] for ends in itertools.pairwise(bounds)]
    sections = int(np.asarray(indices_or_sections))
    if sections < 1 or length % sections:
        raise ShapeError(f"split: cannot cut axis {axis} of size {length} into {sections} equal parts")
    return list(x.chunk(sections, axis))


def _transpose(a: Any, axes: Sequence[int] | None = None) -> Tensor:
    return operand(a).T if axes is None else operand(a).permute(axes)


def _squeeze(a: Any, axis: Axes = None) -> Tensor:
    x = operand(a)
    if axis is not None and any(x.size(dim) != 1 for dim in as_tuple(axis)):
        raise ShapeError(f"squeeze: axis {axis} of shape {tuple(x.shape)} does not have size 1")
    return x.squeeze(axis)


def _expand_dims(a: Any, axis: int | Sequence[int]) -> Tensor:
    x, count = operand(a), len(as_tuple(axis))
    return x[(None,) * count].movedim(range(count), axis)


def _flip(m: Any, axis: Axes = None) -> Tensor:
    x = operand(m)
    return x.flip(tuple(range(x.ndim)) if axis is None else as_tuple(axis))


def _roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return operand(a).roll(int(np.sum(shift)))
    return operand(a).roll(*(part.ravel().tolist() for part in np.broadcast_arrays(shift, axis)))


def _take(a: Any, indices: Any, axis: int | None = None) -> Tensor:
    x, dim = _along(a, axis)
    picks = operand(indices)
    if picks.is_floating_point():
        raise DTypeError(f"take: the indices must be integers, not {picks.dtype}")
    return x[(*[slice(None)] * axis_index("take", dim, x.ndim), picks.long().flatten())].reshape(
        *x.shape[: dim % x.ndim], *picks.shape, *x.shape[dim % x.ndim + 1 :]
    )


def _where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    return index.where(operand(condition).bool(), loose_operand(x), loose_operand(y))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    if not (a_min is None and a_max is None) and not (min is None and max is None):
        raise TypeError("give a_min and a_max, or min and max, not both")
    given = (min, max) if a_min is None and a_max is None else (a_min, a_max)
    low, high = map(loose_operand, given)
    return operand(a).clone() if low is None and high is None else operand(a).clamp(low, high)


def _summed_products(function: Callable[..., Tensor], *operands: Any) -> Tensor:
    """Long integers meet floats in float64, as in NumPy: a sum can cancel all the digits that float32 has."""
    given = [operand(value) for value in operands]
    tensors = in_common_dtype(given)
    dtype = tensors[0].dtype
    if dtype.is_floating_point and any(x.dtype in (dtypes.int32, dtypes.int64) for x in given):
        tensors = [x.double() for x in given]
    return function(*tensors).to(dtype)


def _dot(x: Tensor, y: Tensor) -> Tensor:
    if x.ndim == 0 or y.ndim == 0:
        return x * y
    inner = -2 if y.ndim > 1 else -1
    if x.shape[-1] != y.shape[inner]:
        raise ShapeError(f"dot: shapes {tuple(x.shape)} and {tuple(y.shape)} do not align")
    return x @ y if y.ndim <= 2 else einsum.tensordot(x, y, ([-1], [inner]))


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    return _summed_products(lambda x, y: einsum.tensordot(x, y, axes), a, b)


def _matmul(a: Any, b: Any) -> Tensor:
    if (
        isinstance(a, np.ndarray)
        and is_tensor(b)
        and a.dtype.name in dtypes.NAMES
        and _dtype(a.dtype) is b.dtype
    ):
        return b.__rmatmul__(a)  # which copies the array only if backward needs it
    return _summed_products(operator.matmul, a, b)


def _einsum(subscripts: Any, /, *operands: Any, optimize: Any = False) -> Tensor:
    if not isinstance(subscripts, str):
        raise UnsupportedError("the subscripts must be a string")
    return _summed_products(lambda *tensors: einsum.einsum(subscripts, tensors), *operands)


def _solve(a: Any, b: Any) -> Tensor:
    x, y = map(_inexact, _tensors(a, b))
    # NumPy sees vectors only in a 1-D b. An extra axis keeps `solve` from seeing them elsewhere.
    if y.ndim > 1 and y.shape == x.shape[:-1]:
        y = y.unsqueeze(0)
    return linalg.solve(x, y)


def _svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return linalg.svd(_inexact(a), full_matrices) if compute_uv else linalg.svdvals(_inexact(a))


def _vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    return _reduce(
        lambda v, dim, keepdim: linalg.vector_norm(v, ord, dim, keepdim), _inexact(x), axis, keepdims
    )


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    # Reductions and scans
    np.sum: _total(_method("sum"), operand),
    np.mean: _total(_method("mean"), _inexact),
    np.prod: _total(_product, operand),
    np.max: _choice("amax"),
    np.amax: _choice("amax"),
    np.min: _choice("amin"),
    np.amin: _choice("amin"),
    np.argmax: _choice("argmax"),
    np.argmin: _choice("argmin"),
    np.all: _choice("all"),
    np.any: _choice("any"),
    np.var: _spread("var"),
    np.std: _spread("std"),
    np.cumsum: _scan("cumsum"),
    np.cumprod: _scan("cumprod"),
    np.sort: _sort,
    np.diff: _diff,
    # Shapes
    np.shape: lambda a: tuple(a.shape),
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.numel() if axis is None else a.size(axis),
    np.reshape: lambda a, /, shape: operand(a).reshape(shape),
    np.ravel: lambda a: operand(a).flatten(),
    np.copy: lambda a: operand(a).clone(),
    np.transpose: _transpose,
    np.swapaxes: lambda a, axis1, axis2: operand(a).transpose(axis1, axis2),
    np.moveaxis: lambda a, source, destination: operand(a).movedim(source, destination),
    np.squeeze: _squeeze,
    np.expand_dims: _expand_dims,
    np.atleast_1d: lambda a, /: at_least_vector("atleast_1d", operand(a)),
    np.broadcast_to: lambda array, shape: operand(array).expand(shape),
    np.concatenate: _concatenate,
    np.stack: lambda arrays, axis=0: shapes.stack(_tensors(*arrays), axis),
    np.hstack: lambda tup: shapes_joining.hstack(_tensors(*tup)),
    np.vstack: lambda tup: shapes_joining.vstack(_tensors(*tup)),
    np.split: _split,
    np.flip: _flip,
    np.roll: _roll,
    np.tile: lambda A, reps: operand(A).tile(reps),
    np.repeat: lambda a, repeats, axis=None: operand(a).repeat_interleave(operand(repeats), axis),
    np.take: _take,
    np.diag: lambda v, k=0: diagonals.diag(operand(v), k),
    np.diagonal: lambda a, offset=0, axis1=0, axis2=1: operand(a).diagonal(offset, axis1, axis2),
    np.trace: lambda a, offset=0, axis1=0, axis2=1: operand(a).diagonal(offset, axis1, axis2).sum(-1),
    np.tril: lambda m, k=0: diagonals.tril(operand(m), k),
    np.triu: lambda m, k=0: diagonals.triu(operand(m), k),
    # Elementwise
    np.where: _where,
    np.clip: _clip,
    np.round: lambda a, decimals=0: operand(a).round(decimals=decimals),
    np.nan_to_num: lambda x, *, nan=0.0, posinf=None, neginf=None: operand(x).nan_to_num(nan, posinf, neginf),
    # Products and linear algebra
    np.dot: lambda a, b: _summed_products(_dot, a, b),
    np.outer: lambda a, b: matmul.outer(operand(a).flatten(), operand(b).flatten()),
    np.tensordot: _tensordot,
    np.einsum: _einsum,
    np.linalg.norm: lambda x, ord=None, axis=None, keepdims=False: linalg.norm(
        _inexact(x), ord, axis, keepdims
    ),
    np.linalg.vector_norm: _vector_norm,
    np.linalg.inv: lambda a: linalg.inv(_inexact(a)),
    np.linalg.det: lambda a: linalg.det(_inexact(a)),
    np.linalg.slogdet: lambda a: linalg.slogdet(_inexact(a)),
    np.linalg.solve: _solve,
    np.linalg.cholesky: lambda a, /, *, upper=False: linalg.cholesky(_inexact(a), upper=upper),
    np.linalg.eigh: lambda a, UPLO="L": linalg.eigh(_inexact(a), UPLO),
    np.linalg.eigvalsh: lambda a, UPLO="L": linalg.eigvalsh(_inexact(a), UPLO),
    np.linalg.svd: _svd,
}


def _on_tensors(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For the ops that take neither numbers nor arrays."""
    return lambda *operands: function(*_tensors(*operands))


UFUNCS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: core.add,
    np.subtract: core.sub,
    np.multiply: core.mul,
    np.divide: core.true_divide,
    np.floor_divide: elementwise.floor_divide,
    np.remainder: elementwise.remainder,
    np.power: core.pow,
    np.maximum: core.maximum,
    np.minimum: core.minimum,
    np.arctan2: elementwise.atan2,
    np.logaddexp: elementwise.logaddexp,
    np.matmul: _matmul,
    np.negative: elementwise_compiled.neg,
    np.positive: _method("clone"),
    np.absolute: elementwise_compiled.abs,
    np.fabs: lambda x: _inexact(x).abs(),
    np.sign: lambda x: core.where(x != x, x.detach(), x.sign()),  # PyTorch's sign of NaN is 0
    np.square: elementwise.square,
    np.sqrt: elementwise_compiled.sqrt,
    np.exp: elementwise_compiled.exp,
    np.exp2: lambda x: 2.0**x,
    np.expm1: elementwise_compiled.expm1,
    np.log: elementwise_compiled.log,
    np.log2: elementwise_compiled.log2,
    np.log10: elementwise_compiled.log10,
    np.log1p: elementwise_compiled.log1p,
    np.sin: elementwise_compiled.sin,
    np.cos: elementwise_compiled.cos,
    np.tan: elementwise_compiled.tan,
    np.arcsin: elementwise_compiled.asin,
    np.arccos: elementwise_compiled.acos,
    np.arctan: elementwise_compiled.atan,
    np.sinh: elementwise_compiled.sinh,
    np.cosh: elementwise_compiled.cosh,
    np.tanh: elementwise_compiled.tanh,
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.reciprocal: lambda x: x.reciprocal().to(x.dtype),
    np.floor: elementwise_compiled.floor,
    np.ceil: elementwise_compiled.ceil,
    np.trunc: elementwise_compiled.trunc,
    np.rint: elementwise.round,
    np.equal: core.eq,
    np.not_equal: core.ne,
    np.less: core.lt,
    np.less_equal: core.le,
    np.greater: core.gt,
    np.greater_equal: core.ge,
    np.isnan: elementwise_logic.isnan,
    np.isinf: elementwise_logic.isinf,
    np.isfinite: elementwise_logic.isfinite,
    np.logical_not: elementwise_logic.logical_not,
    np.logical_and: _on_tensors(elementwise_logic.logical_and),
    np.logical_or: _on_tensors(elementwise_logic.logical_or),
    np.logical_xor: _on_tensors(elementwise_logic.logical_xor),
    np.invert: elementwise_logic.bitwise_not,
    np.bitwise_and: elementwise_logic.bitwise_and,
    np.bitwise_or: elementwise_logic.bitwise_or,
    np.bitwise_xor: elementwise_logic.bitwise_xor,
}

# Their results are constant between jumps, so NumPy may compute them without losing a gradient.
WITHOUT_GRADIENT: set[Callable[..., Any]] = {
    np.empty_like, np.zeros_like, np.ones_like, np.argsort, np.nonzero,
    np.argwhere, np.count_nonzero, np.isclose, np.allclose, np.array_equal, np.may_share_memory,
    np.shares_memory, np.iscomplexobj, np.isrealobj,
}  # fmt: skip
