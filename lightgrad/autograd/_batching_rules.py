"""How ops run on a whole batch. `RULES` has the table.

A rule is called as `rule(op, level, *args, **kwargs)`. It gives tensors with the samples along their first
axis, or batched tensors. Where it gives NotImplemented or raises, the op runs once for each sample.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad._core.tensor.shapes import axis_index
from lightgrad._declaring import FUNCTIONS, METHODS
from lightgrad.autograd._batched import Batched, Level, bottom, is_at, levels_of, whole, wrapped
from lightgrad.ops.autocasting import names
from lightgrad.ops.creation import arange, empty
from lightgrad.ops.elementwise_compiled import result_type
from lightgrad.ops.index_subscripts import index_items
from lightgrad.ops.sort import Extreme
from lightgrad.tensor import Tensor

Rule: TypeAlias = Callable[..., Any]
Named: TypeAlias = dict[str, Any]

RULES: dict[str, Rule] = {}


def rule(ops: str, *, by_name: bool = False) -> Callable[[Rule], Rule]:
    """With `by_name`, the rule gets one dictionary of all arguments, defaults included."""

    def register(function: Rule) -> Rule:
        def with_names(op: Any, level: Level, /, *args: Any, **kwargs: Any) -> Any:
            return function(op, level, named(op, args, kwargs))

        RULES.update(dict.fromkeys(ops.split(), with_names if by_name else function))
        return function

    return register


@functools.cache
def signature(op: Any) -> tuple[list[str], Named]:
    twin = FUNCTIONS.get(op.name.removesuffix("_"), op) if op.name.endswith("_") else op
    parameters = inspect.signature(twin.function).parameters.values()
    defaults = {x.name: x.default for x in parameters if x.default is not x.empty}
    return [x.name for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD], defaults


def named(op: Any, args: tuple[Any, ...], kwargs: Named) -> Named:
    """The arguments by name, the op's first one first."""
    order, defaults = signature(op)
    given = dict(zip(order, args, strict=False))
    if len(args) > len(order) or not given.keys().isdisjoint(kwargs):
        raise TypeError(f"{op.__name__}: too many arguments")
    return {order[0]: None} | defaults | given | kwargs


def _listed(sizes: tuple[Any, ...], *by_keyword: Any) -> list[Any]:
    (given,) = [x for x in by_keyword if x is not None] or [sizes]
    return list(given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given)


def _shifted(dim: Any, ndim: int) -> Any:
    if isinstance(dim, tuple | list) and dim:
        return [_shifted(one, ndim) for one in dim]
    if not ndim or isinstance(dim, bool):
        raise TypeError("vmap: not an axis of a sample")
    return axis_index("vmap", dim, ndim) + 1


def _aligned(x: Any, level: Level, ndim: int) -> Any:
    """For broadcasting against samples of `ndim` axes. What the samples share stays as it is."""
    if type(x) is not Batched or x._level is not level:
        return x
    return x._whole if x.ndim >= ndim else x._whole.reshape(level.size, *[1] * (ndim - x.ndim), *x.shape)


def _spread(x: Any, level: Level, ndim: int) -> Any:
    return _aligned(Batched(whole(x, level), level), level, ndim)


def _on_batches(op: Any, level: Level, given: Named, batches: Named) -> Any:
    """Calls the op with `batches` in place of some arguments. No other may be batched."""
    if any(is_at(x, level) for name, x in given.items() if name not in batches):
        return NotImplemented
    first, *others = (given | batches).items()  # an in-place twin has another name for the first
    return op(first[1], **dict(others))


def _each(function: Callable[[Any], Any], result: Any) -> Any:
    if not isinstance(result, tuple):
        return result if result is NotImplemented else function(result)
    return getattr(result, "_make", tuple)(map(function, result))


# Elementwise ops


def _with_scalars_promoted(values: list[Any], first: int) -> list[Any]:
    """A 0-d tensor counts for less in type promotion, but a batch of them has an axis."""
    tensors = [x for x in values if isinstance(x, Tensor) and x.dtype is not dtypes.bool_]
    if len({x.dtype for x in tensors}) < 2:
        return values
    models = [
        empty((0,) * has_axes, dtype=functools.reduce(dtypes.promote_types, kinds))
        for has_axes in (False, True)
        if (kinds := [x.dtype for x in tensors if bool(x.ndim) == has_axes])
    ]
    dtype, scalars = result_type(models[0], models[-1]), {id(x) for x in tensors if not x.ndim}
    return [x.to(dtype) if id(x) in scalars and k >= first else x for k, x in enumerate(values)]


@rule("""
    angle bernoulli bernoulli_ binomial cauchy_ clone complex conj conj_physical copy_ detach digamma
    empty_like erfc erfinv exp2 exponential_ geometric_ i0 igamma igammac imag lgamma log_normal_ logit
    mvlgamma normal_ ones_like poisson polar polygamma rand_like randint_like randn_like random_ real
    resolve_conj resolve_neg sgn sinc uniform_ view_as_real xlogy zero_ zeros_like
    bool byte char short int long bfloat16 half float double cfloat cdouble
    alpha_dropout celu dropout elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid
    mish relu6 rrelu selu silu softplus softshrink softsign swiglu tanhshrink threshold
""")
def elementwise(op: Any, level: Level, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs:
        return op(args[0]._whole)
    values, ndim, has_scalar = [*args, *kwargs.values()], 0, False
    for x in values:
        if type(x) is Batched or isinstance(x, Tensor | np.ndarray):
            ndim, has_scalar = max(ndim, x.ndim), has_scalar or not x.ndim
    if has_scalar:
        values = _with_scalars_promoted(values, op.name.endswith("_"))
    if kwargs.get("memory_format") is not None and ndim > 2:
        return NotImplemented
    values = [_aligned(x, level, ndim) for x in values]
    return op(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))


RULES |= {
    name: elementwise
    for name, entry in (FUNCTIONS | METHODS).items()
    if entry.home and entry.home.startswith("lightgrad.ops.elementwise")
    if name not in ("allclose", "apply_", "equal", "is_nonzero", "is_signed", "result_type")
}


@rule("where")
def _where(op: Any, level: Level, condition: Any, input: Any, other: Any) -> Any:
    return elementwise(op, level, condition, input, other)


@rule("masked_fill")
def _masked_fill(op: Any, level: Level, input: Any, mask: Any, value: Any) -> Any:
    if not is_at(value, level):
        return elementwise(op, level, input, mask, value)
    filled = NotImplemented if value.ndim else value.to(input.dtype).where(mask, input)
    return input.copy_(filled) if op.name.endswith("_") else filled


@rule("fill_")
def _fill(op: Any, level: Level, input: Any, value: Any) -> Any:
    return NotImplemented if getattr(value, "ndim", 0) else input.copy_(value)


@rule("to type full_like view_as_complex")
def _of_the_first(op: Any, level: Level, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    if op.name == "to" and args and isinstance(args[0], Tensor):
        return whole(x.to(args[0].device, args[0].dtype, *args[1:], **kwargs), level)
    if any(is_at(value, level) for value in (*args, *kwargs.values())):
        return NotImplemented
    return op(x._whole, *args, **kwargs) if x.ndim or op.name != "view_as_complex" else NotImplemented


@rule("normal", by_name=True)
def _normal(op: Any, level: Level, given: Named) -> Any:
    if given["size"] is None:
        return elementwise(op, level, **given)
    return _on_batches(op, level, given, {"size": (level.size, *given["size"])})


# Shapes


@rule("reshape view")
def _reshape(
    op: Any, level: Level, x: Any, *sizes: Any, shape: Any = None, size: Any = None, **to: Any
) -> Any:
    if to or (sizes and isinstance(sizes[0], dtypes.dtype)):
        return op(x._whole, *sizes, **to) if x.ndim else op(x._whole[:, None], *sizes, **to).view(level.size)
    return op(x._whole, [level.size, *_listed(sizes, shape, size)])


@rule("expand broadcast_to repeat")
def _repeat(op: Any, level: Level, x: Any, *sizes: Any, size: Any = None, repeats: Any = None) -> Any:
    wanted = _listed(sizes, size, repeats)
    return op(_aligned(x, level, len(wanted)), [1 if op.name == "repeat" else level.size, *wanted])


@rule("new_empty new_zeros new_ones rand randn")
def _new(op: Any, level: Level, *args: Any, size: Any = None, **options: Any) -> Any:
    model = [args[0]._whole] if op.name.startswith("new") else []
    return op(*model, [level.size, *_listed(args[len(model) :], size)], **options)


@rule("new_full")
def _new_full(op: Any, level: Level, x: Any, size: Any, fill_value: Any, **options: Any) -> Any:
    return (
        NotImplemented
        if is_at(fill_value, level)
        else op(x._whole, [level.size, *size], fill_value, **options)
    )


@rule("permute flip")
def _reorder(op: Any, level: Level, x: Any, *axes: Any, dims: Any = None) -> Any:
    return op(x._whole, [0] * (op.name == "permute") + [_shifted(k, x.ndim) for k in _listed(axes, dims)])


@rule("squeeze")
def _squeeze(op: Any, level: Level, x: Any, dim: Any = None) -> Any:
    axes = range(x.ndim) if dim is None or (not x.ndim and dim in (0, -1)) else _listed((dim,))
    return op(x._whole, [_shifted(k, x.ndim) for k in axes])


@rule("contiguous")
def _contiguous(op: Any, level: Level, x: Any, **options: Any) -> Any:
    return x if x.is_contiguous(**options) else x.clone(**options)


@rule("as_strided")
def _as_strided(op: Any, level: Level, x: Any, size: Any, stride: Any, storage_offset: Any = None) -> Any:
    step = x._whole.stride(0)
    if step <= sum((n - 1) * abs(s) for n, s in zip(x.shape, x.stride(), strict=True)) and level.size > 1:
        return x.clone().as_strided(size, stride, storage_offset)  # the samples' memory is not apart
    return op(x._whole, (level.size, *size), (step, *stride), storage_offset)


@rule("get_device is_pinned is_shared result_type storage_offset")
def _of_any_sample(op: Any, level: Level, *args: Any) -> Any:
    return op(*(x._whole[0] if is_at(x, level) else x for x in args))


# Ops along axes

_AXES = names("dim dims dim0 dim1 dim2 axis0 axis1 start_dim end_dim dimension source destination")
_OPERANDS = names("input self A x tensor src source indices")


@rule(
    """
    argsort chunk cummax cummin cumprod cumsum diagonal flatten gather glu index_add index_copy index_fill
    index_reduce kthvalue log_softmax logcumsumexp mode moveaxis movedim narrow roll scatter scatter_add
    scatter_reduce select softmax softmin sort split split_with_sizes swapaxes swapdims take_along_dim
    tensor_split topk transpose unbind unfold unsafe_chunk unsqueeze
    fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 hfft2 ihfft2 fftn ifftn rfftn irfftn fftshift
    ifftshift
    """,
    by_name=True,
)
def _along(op: Any, level: Level, given: Named) -> Any:
    x = next(iter(given.values()))
    ndim, batches = x.ndim + (op.name == "unsqueeze"), {}
    if not ndim and op.name == "flatten":
        return x.reshape(1)
    if given.get("dim", 0) is None and op.name.endswith(("chunk", "unbind")):
        given["dim"] = 0
    elif given.get("dim", 0) is None and op.name.endswith(("fftn", "shift")):
        given["dim"] = list(range(ndim - len(given.get("s") or x.shape), ndim))
    for name, value in given.items():
        if isinstance(value, Tensor):
            if name in _OPERANDS or (name == "index" and op.name.startswith(("gather", "scatter"))):
                batches[name] = whole(value, level)
        elif name in _AXES:
            batches[name] = _shifted(value, ndim)
    return _on_batches(op, level, given, batches)


@rule("cat concat concatenate stack")
def _join(op: Any, level: Level, tensors: Any, dim: Any = None) -> Any:
    ndim = max(x.ndim for x in tensors)
    if op.name != "stack" and any(x.ndim != ndim for x in tensors):  # an empty vector joins anything
        tensors = [x for x in tensors if x.shape != (0,)]
    return op([whole(x, level) for x in tensors], _shifted(dim or 0, ndim + (op.name == "stack")))


@rule(
    """
    all amax amin aminmax any argmax argmin count_nonzero logsumexp mean nanmean nansum norm prod std sum var
    linalg.vector_norm max min median nanmedian
    """,
    by_name=True,
)
def _reduce(op: Any, level: Level, given: Named) -> Any:
    (name, x), dim = next(iter(given.items())), given["dim"]
    other = dim if isinstance(dim, Tensor) else given.get("other")
    if other is not None:
        return getattr(x, f"{op.name}imum")(other)
    if op.name in ("max", "min") and dim is None and not given["keepdim"]:
        values, levels = bottom(x), levels_of([x])
        rows = values.reshape(*values.shape[: len(levels)], x.numel())
        return wrapped(Extreme.apply(rows, lambda y: getattr(y, f"a{op.name}")(-1, True)).squeeze(-1), levels)
    if dim is not None:
        return _on_batches(op, level, given, {name: x._whole, "dim": _shifted(dim, x.ndim)})
    if op.name in ("max", "min", "median", "nanmedian"):
        return NotImplemented
    rows = x._whole if x.ndim == 1 else x._whole.reshape(level.size, x.numel())
    result = _on_batches(op, level, given, {name: rows, "dim": 1})
    return _each(lambda y: y.view(level.size, *[1] * x.ndim), result) if given.get("keepdim") else result


# Subscripts


def _subscripted(level: Level, x: Any, items: tuple[Any, ...]) -> tuple[Any, Any, list[int], list[int]]:
    """A view and an index for it that give x[items] for all samples, once some axes are moved to others."""
    skipped = x.ndim - sum(k.ndim if _is_mask(k) else k is not None and k is not ... for k in items)
    basic, axes, arrays, axis = [], [], [], 0
    for item in items:
        if not isinstance(item, Tensor):
            basic.append(item)
            axis += skipped if item is ... else item is None or isinstance(item, slice)
            continue
        for array in item.nonzero(as_tuple=True) if _is_mask(item) else (item,):
            basic.append(slice(None))
            axes.append(axis)
            arrays.append(array)
            axis += 1
    view = x[tuple(basic)].movedim(axes, list(range(len(axes))))
    ndim = max(array.ndim for array in arrays)
    index = [_aligned(array, level, ndim) for array in arrays]
    if is_at(x, level):
        samples = arange(level.size, device=x.device).view(-1, *[1] * ndim)
        index.insert(0, samples if any(is_at(array, level) for array in arrays) else slice(None))
    # A 0-d index counts as a number. If the other arrays are neighbours, their axes stay in their place.
    places = [axes[k] - sum(not a.ndim for a in arrays[:k]) for k, array in enumerate(arrays) if array.ndim]
    start = places[0] if places and places[-1] - places[0] == len(places) - 1 else 0
    source = list(range(1, ndim + 1))
    return view._whole if is_at(x, level) else view, tuple(index), source, [start + k for k in source]


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype is dtypes.bool_


def _fits(level: Level, x: Any, items: tuple[Any, ...]) -> bool:
    """Whether each mask is shared by the samples, and has the shape of the axes that it stands for."""
    widths = [k.ndim if _is_mask(k) else int(k is not None and k is not ...) for k in items]
    axis = 0
    for item, width in zip(items, widths, strict=True):
        if _is_mask(item) and (is_at(item, level) or not width or item.shape != x.shape[axis : axis + width]):
            return False
        axis += x.ndim - sum(widths) if item is ... else width
    return True


@rule("__getitem__ _take")
def _read(op: Any, level: Level, x: Any, index: Any) -> Any:
    items = index_items(index)
    if not any(isinstance(item, Tensor) for item in items):
        return x._whole[(slice(None), *items)]
    if not _fits(level, x, items):
        return NotImplemented
    view, index, source, destination = _subscripted(level, x, items)
    return view[index] if source == destination else view[index].movedim(source, destination)


@rule("__setitem__")
def _write(op: Any, level: Level, x: Any, index: Any, value: Any) -> Any:
    items, is_number = index_items(index), isinstance(value, int | float) or getattr(value, "ndim", 1) == 0
    if len(items) == 1 and _is_mask(mask := items[0]) and mask.shape == x.shape and is_number:
        return x.masked_fill_(mask, value)
    source: list[int] = []
    destination = source
    if not any(isinstance(item, Tensor) for item in items):
        view, index = x[items]._whole, ...
        ndim = view.ndim - 1
    elif _fits(level, x, items):
        view, index, source, destination = _subscripted(level, x, items)
        ndim = view.ndim - len(index) + len(source)
    else:
        return NotImplemented
    if not isinstance(value, int | float):
        if not isinstance(value, Tensor) or value.ndim > ndim:
            return NotImplemented
        value = _spread(value, level, ndim).movedim(destination, source)
    view[index] = value
    return x


@rule("index_select", by_name=True)
def _index_select(op: Any, level: Level, given: Named) -> Any:
    x, index = given["input"], given["index"]
    if not is_at(index, level):
        return _along(op, level, given)
    axis = _shifted(given["dim"], x.ndim) - 1
    sizes = [-1 if k == axis else 1 for k in range(x.ndim)]
    wide = index.long().view(sizes).expand([-1 if k == axis else n for k, n in enumerate(x.shape)])
    return x.gather(axis, wide) if index.ndim < 2 and not index.is_floating_point() else NotImplemented


@rule("embedding", by_name=True)
def _embedding(op: Any, level: Level, given: Named) -> Any:
    ids, weight, padding = given["input"], given["weight"], given["padding_idx"]
    if given["scale_grad_by_freq"] or given["max_norm"] is not None or given["sparse"] or weight.ndim != 2:
        return NotImplemented
    if not is_at(weight, level):
        return op(ids._whole, weight, padding)
    rows = weight.index_select(0, ids.reshape(-1)).view(*ids.shape, weight.shape[1])
    if padding is None:
        return rows
    return rows.where((ids != range(len(weight))[padding]).unsqueeze(-1), rows.detach())


@rule("one_hot")
def _one_hot(op: Any, level: Level, input: Any, num_classes: int = -1) -> Any:
    return op(input._whole, num_classes) if num_classes > 0 else NotImplemented


# Products and factorisations


@rule("matmul")
def _matmul(op: Any, level: Level, input: Any, other: Any) -> Any:
    a, b = input, other
    if not (a.ndim and b.ndim):
        return NotImplemented
    if not is_at(b, level) and b.ndim <= 2:
        return op(a._whole, b)
    if not is_at(a, level) and a.ndim <= 2 and b.ndim == 1:
        return op(b._whole, a.t())
    left, right = a if a.ndim > 1 else a.unsqueeze(0), b if b.ndim > 1 else b.unsqueeze(1)
    ndim = max(left.ndim, right.ndim)
    product = op(_aligned(left, level, ndim), _aligned(right, level, ndim))
    return product.squeeze([-2] * (a.ndim == 1) + [-1] * (b.ndim == 1)) if 1 in (a.ndim, b.ndim) else product


@rule("linear")
def _linear(op: Any, level: Level, input: Any, weight: Any, bias: Any = None) -> Any:
    if not input.ndim or weight.ndim != 2 or (bias is not None and bias.ndim > 1):
        return NotImplemented
    if is_at(weight, level):
        rows = (math.prod(input.shape[:-1]), input.shape[-1])
        x = input._whole.reshape(level.size, *rows) if is_at(input, level) else input.reshape(rows)
        product = FUNCTIONS["matmul"](x, weight._whole.mT).view(level.size, *input.shape[:-1], -1)
    elif is_at(bias, level):
        product = whole(op(input, weight), level)
    else:
        return op(input._whole, weight, bias)
    return product if bias is None else product + _aligned(bias, level, input.ndim).to(product.dtype)


@rule(
    """
    cdist cholesky cholesky_ex cholesky_inverse det eig eigh eigvals eigvalsh inv inv_ex inverse logdet lu
    lu_factor matrix_exp matrix_power pinv pinverse qr slogdet svd svdvals tril triu triangular_solve
    scaled_dot_product_attention
    """,
    by_name=True,
)
def _on_matrices(op: Any, level: Level, given: Named) -> Any:
    tensors = {name: x for name, x in given.items() if isinstance(x, Tensor)}
    if any(x.ndim < 2 and name != "attn_mask" for name, x in tensors.items()):
        return NotImplemented
    ndim = max(x.ndim for x in tensors.values())
    return _on_batches(op, level, given, {name: _spread(x, level, ndim) for name, x in tensors.items()})


@rule("solve solve_triangular cholesky_solve", by_name=True)
def _solve(op: Any, level: Level, given: Named) -> Any:
    matrix, name = ("A", "B") if "A" in given else ("input2", "input")
    a, b = given[matrix], given[name]
    if not given.get("left", True):
        return _on_matrices(op, level, given) if b.ndim == a.ndim else NotImplemented
    if op.__name__ == "solve" and (b.ndim == 1 or b.shape == a.shape[:-1]):
        return _each(lambda x: x.squeeze(-1), _solve(op, level, given | {name: b.unsqueeze(-1)}))
    if is_at(a, level) or (a.ndim, b.ndim) != (2, 2):
        return _on_matrices(op, level, given)
    columns = op(**given | {name: b._whole.transpose(0, 1).flatten(1)})  # so that `a` is factorised once
    return columns.unflatten(1, (level.size, b.shape[1])).transpose(0, 1)


# Layers


def _merged(x: Any, level: Level) -> Any:
    """The samples one after the other along their first axis."""
    return whole(x, level).flatten(0, 1)


def _side_by_side(x: Any, level: Level) -> Any:
    """The samples one after the other along their channels."""
    return whole(x, level).transpose(0, 1).flatten(1, 2)


@rule(
    " ".join(f"{kind}_pool{n}d" for kind in ("avg", "max", "adaptive_avg", "adaptive_max") for n in (1, 2, 3))
    + " dropout2d grid_sample interpolate local_response_norm rope upsample nn.functional.unfold",
    by_name=True,
)
def _as_one_batch(op: Any, level: Level, given: Named) -> Any:
    batches = {
        name: _merged(given[name], level)
        for name in ("input", "grid", "q", "k")
        if isinstance(given.get(name), Tensor)
    }
    if given.get("inplace"):
        return NotImplemented
    return _each(lambda y: y.unflatten(0, (level.size, -1)), _on_batches(op, level, given, batches))


@rule("pad pixel_shuffle pixel_unshuffle layer_norm rms_norm", by_name=True)
def _on_last_axes(op: Any, level: Level, given: Named) -> Any:
    x = given["input"]
    if is_at(given.get("weight"), level) or is_at(given.get("bias"), level):
        return _scaled_afterwards(op, given, x.shape[x.ndim - np.size(given["normalized_shape"]) :])
    used = np.size(given["normalized_shape"]) if "weight" in given else len(given.get("pad", [0] * 6)) // 2
    if given.get("mode", "constant") != "constant":
        return _as_one_batch(op, level, given) if x.ndim > used else NotImplemented
    return _on_batches(op, level, given, {"input": x._whole}) if x.ndim >= used else NotImplemented


def _scaled_afterwards(op: Any, given: Named, shape: tuple[int, ...], trailing: int = 0) -> Any:
    x, parts = given["input"], {name: given[name] for name in ("weight", "bias") if name in given}
    if any(part is not None and part.shape != shape for part in parts.values()):
        return NotImplemented
    y = op(**given | dict.fromkeys(parts))
    for name, part in parts.items():
        if part is not None:
            part = part.view(*shape, *[1] * trailing) if trailing else part
            y = y * part if name == "weight" else y + part
    return y.to(x.dtype) if y.dtype is not x.dtype else y


@rule("batch_norm group_norm instance_norm", by_name=True)
def _normalise(op: Any, level: Level, given: Named) -> Any:
    x, statistics = (
        given["input"],
        [name for name in ("running_mean", "running_var") if given.get(name) is not None],
    )
    if x.ndim < 2:
        return NotImplemented
    if is_at(given["weight"], level) or is_at(given["bias"], level):
        return _scaled_afterwards(op, given, x.shape[1:2], x.ndim - 2)
    if not (given.get("training") or any(is_at(given[name], level) for name in statistics)):
        return _as_one_batch(op, level, given)
    batches = {name: whole(given[name], level).view(-1) for name in statistics}  # views, to be written to
    batches |= {name: _merged(given[name], level) for name in ("weight", "bias") if given[name] is not None}
    y = op(**given | batches | {"input": _side_by_side(x, level)})
    return y.unflatten(1, (level.size, -1)).transpose(0, 1)


@rule(" ".join(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)), by_name=True)
def _convolve(op: Any, level: Level, given: Named) -> Any:
    x, weight, bias = given["input"], given["weight"], given["bias"]
    if x.ndim == weight.ndim - 1:
        return op(**given | {"input": x.unsqueeze(0)}).squeeze(0)
    if not (is_at(weight, level) or is_at(bias, level)):
        return _as_one_batch(op, level, given)
    batches = {"input": _side_by_side(x, level), "weight": _merged(weight, level)}
    batches |= {
        "groups": given["groups"] * level.size,
        "bias": bias if bias is None else _merged(bias, level),
    }
    return op(**given | batches).unflatten(1, (level.size, -1)).transpose(0, 1)


# Losses


def _unreduced(op: Any, level: Level, given: Named, batches: Named) -> Any:
    is_usual = given.get("size_average") is given.get("reduce") is None
    if not (is_usual and given["reduction"] in ("none", "sum", "mean")):
        raise TypeError("vmap: an older way to ask for a reduction")
    return _on_batches(op, level, given, batches | {"reduction": "none"})


@rule(
    """
    binary_cross_entropy binary_cross_entropy_with_logits hinge_embedding_loss huber_loss kl_div l1_loss
    mse_loss poisson_nll_loss smooth_l1_loss soft_margin_loss
    """,
    by_name=True,
)
def _elementwise_loss(op: Any, level: Level, given: Named) -> Any:
    x, target, reduction = given["input"], given["target"], given["reduction"]
    if x.shape != target.shape if op.__name__.startswith("binary") else given.get("weight") is not None:
        return NotImplemented
    ndim = max(x.ndim, target.ndim)
    batches = {name: _aligned(y, level, ndim) for name, y in given.items() if name.endswith("weight")}
    batches |= {"input": _spread(x, level, ndim), "target": _spread(target, level, ndim)}
    if reduction == "batchmean" and op.__name__ == "kl_div":
        return op(**given | {"reduction": "sum"}) / len(x)
    losses = Batched(_unreduced(op, level, given, batches), level)
    return losses if reduction == "none" or not ndim else getattr(losses, reduction)()


@rule("cross_entropy nll_loss", by_name=True)
def _class_loss(op: Any, level: Level, given: Named) -> Any:
    x, target, weight, reduction = (given[name] for name in ("input", "target", "weight", "reduction"))
    if is_at(weight, level) or not x.ndim:
        return NotImplemented
    join = whole if x.ndim == 1 else _merged
    losses = _unreduced(op, level, given, {"input": join(x, level), "target": join(target, level)})
    losses = Batched(losses if x.ndim == 1 else losses.unflatten(0, (level.size, len(x))), level)
    if reduction == "none" or (target.is_floating_point() and reduction == "mean"):
        return losses if reduction == "none" else losses.mean()
    total = losses.sum() if losses.ndim else losses
    if reduction == "sum":
        return total
    counts = target != given["ignore_index"]
    counts = counts if weight is None else weight[target * counts] * counts
    return total / (counts.sum(dtype=dtypes.computed_in(total.dtype)) if counts.ndim else counts)
