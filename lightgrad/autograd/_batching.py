"""`vmap`, and what becomes of an op or a Function that is called inside it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from lightgrad._core.dispatch import Entry, set_batcher
from lightgrad._core.tape.function import Function, set_function_batcher
from lightgrad._declaring import FUNCTIONS, op
from lightgrad.autograd import _trees as trees
from lightgrad.autograd._batched import Batched, Level, active_levels, is_at, levels_of, paused, whole
from lightgrad.autograd._batching_rules import RULES, Named, Rule, elementwise, named, signature
from lightgrad.errors import ArgumentError, LightgradError, ShapeError, UnsupportedError
from lightgrad.ops.arguments import existing_axis
from lightgrad.ops.intercepting import intercept
from lightgrad.ops.random import Generator, default_generator
from lightgrad.tensor import Tensor

# What a rule or an op's own code raises where it cannot take a batch. The loop then does the work, or raises
# the op's own error, in the shapes of one sample.
_CANNOT = LightgradError, TypeError, AttributeError, ValueError, IndexError
_RESHAPING = frozenset(["squeeze_", "unsqueeze_", "transpose_", "swapaxes_", "swapdims_", "t_"])
_ASSIGNING = {
    "_assign",
    "__setitem__",
    *(f"__i{x}__" for x in ["and", "or", "xor", "mod", "floordiv", "lshift", "rshift"]),
}
_REFUSED = frozenset(["resize_", "resize_as_", "set_", "as_strided_", "share_memory_", "as_subclass"])


@functools.cache
def _rule_of(name: str) -> Rule | None:
    """An in-place op, and one of the same name in another module, share a rule."""
    short = name.rpartition(".")[2]
    found = RULES.get(name) or RULES.get(short) or RULES.get(short.removesuffix("_"))
    return None if name == "linalg.norm" else found or (elementwise if name.startswith("special.") else None)


def _written(entry: Entry, args: tuple[Any, ...], kwargs: Named) -> list[Any]:
    """The tensors that the op is to write to."""
    name = entry.name
    if (name[-1] == "_" and name[-2] != "_") or name in _ASSIGNING:
        return trees.leaves(args[0] if args else kwargs["input"])
    if not name.startswith("nn.") or signature(entry)[1].keys().isdisjoint(("inplace", "momentum")):
        return []
    given = named(entry, args, kwargs)
    written = [
        given.get("running_mean"),
        given.get("running_var"),
        given["input"] if given.get("inplace") else None,
    ]
    return (
        trees.leaves(written)
        if given.get("training", given.get("use_input_stats", True)) or "rrelu" in name
        else []
    )


def _draws(entry: Entry, args: tuple[Any, ...], kwargs: Named) -> bool:
    """A layer draws only in training."""
    given = named(entry, args, kwargs) if entry.name.startswith("nn.") and entry.name[-1] != "_" else {}
    return bool(given.get("training", True) and given.get("dropout_p", given.get("p", True)))


def _innermost(values: Any) -> Any:
    level = None
    for x in values:
        found = x._level if type(x) is Batched else _innermost(x) if isinstance(x, list | tuple) else None
        if found is not None and (level is None or found.depth > level.depth):
            level = found
    return level


def _batch(entry: Entry, args: tuple[Any, ...], kwargs: Named) -> Any:
    if kwargs:
        if (out := kwargs.pop("out", None)) is not None:
            result = entry(*args, **kwargs)
            pairs = zip(trees.leaves(out), trees.leaves(result), strict=True)
            return trees.refilled(result, [_copied(entry.__name__, *pair) for pair in pairs])
        if "axis" in kwargs and "dim" not in kwargs:
            kwargs["dim"] = kwargs.pop("axis")
        if "keepdims" in kwargs:
            kwargs["keepdim"] = kwargs.pop("keepdims") or kwargs.get("keepdim", False)
    level = _innermost((*args, *kwargs.values()) if kwargs else args)
    drawing = active_levels()[-1:] if entry.draws else ()
    if drawing and drawing[0].randomness != "error" and _draws(entry, args, kwargs):
        return _draw(entry, drawing[0], level is drawing[0], args, kwargs)
    if level is None:
        return entry.function(*args, **kwargs) if entry.is_inner else intercept(entry, args, kwargs)
    return _run(entry, level, args, kwargs, _rule_of(entry.name))


def _copied(name: str, out: Any, result: Any) -> Any:
    if out.shape != result.shape:
        raise ShapeError(f"{name}: inside vmap, out must have the result's shape {tuple(result.shape)}")
    return out.copy_(result)


def _run(entry: Entry, level: Level, args: tuple[Any, ...], kwargs: Named, rule: Rule | None) -> Any:
    """By the op's rule; else by its own code, if that is made of other ops; else sample by sample."""
    level.check_open()
    name, written = entry.name, _written(entry, args, kwargs)
    if written:
        if not all(is_at(x, level) for x in written):
            raise ArgumentError(
                f"vmap: {entry.__name__} writes each sample to a tensor that all samples share"
            )
        if name in _REFUSED:
            raise UnsupportedError(f"vmap: {name} is not supported for a batched tensor")
        if name in _RESHAPING:
            args[0].__init__(getattr(args[0], name[:-1])(*args[1:], **kwargs)._whole, level)
            return args[0]
    try:
        if rule is not None:
            result = rule(entry, level, *args, **kwargs)
            if result is not NotImplemented:
                return args[0] if written and args and name[-1] == "_" else _as_batched(result, level, args)
        elif not written:
            return entry.function(*args, **kwargs) if entry.is_inner else intercept(entry, args, dict(kwargs))
    except _CANNOT:
        pass
    return _looped(entry, level, args, kwargs)


def _as_batched(result: Any, level: Level, args: tuple[Any, ...]) -> Any:
    if type(result) is Batched and result._level is level:
        return result
    if not isinstance(result, Tensor):
        return trees.mapped(lambda x: _as_batched(x, level, args) if isinstance(x, Tensor) else x, result)
    if len(result) != level.size:
        raise ShapeError("vmap: a result lacks the axis of the samples")
    is_input = args and type(args[0]) is Batched and args[0]._whole is result and args[0]._level is level
    return args[0] if is_input else Batched(result, level)


def _no_batching(*_: Any, **__: Any) -> Any:
    return NotImplemented


def _draw(entry: Entry, level: Level, is_batched: bool, args: tuple[Any, ...], kwargs: Named) -> Any:
    rule = _rule_of(entry.name)
    if level.randomness == "same":
        if is_batched:
            return _run(entry, level, args, kwargs, rule and _no_batching)
        with paused(level.depth, lambda _: True):
            return entry(*args, **kwargs)
    # The first tensor gives the draw its shape, so each sample needs its own.
    first = next((x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)), None)
    if first is not None and not is_at(first, level) and not _written(entry, args, kwargs):
        own = Batched(whole(first, level), level)
        args, kwargs = trees.mapped(lambda x: own if x is first else x, (args, kwargs))
    if rule is None:
        return _run(entry, level, args, kwargs, _no_batching if first is None else None)
    with paused(level.depth, lambda _: True):
        return _run(entry, level, args, kwargs, rule)


def _rewinder(level_randomness: str, values: list[Any]) -> Callable[[], None]:
    """For randomness="same": takes the generators back to where they are now."""
    generators = [default_generator, *(x for x in values if isinstance(x, Generator))]
    states = [(x, x.get_state()) for x in generators] if level_randomness == "same" else []

    def rewind() -> None:
        for generator, state in states:
            generator.set_state(state)

    return rewind


def _looped(function: Any, level: Level, args: tuple[Any, ...], kwargs: Named) -> Any:
    name, values = function.__name__, trees.leaves((args, kwargs))
    samples = {id(x): x._whole.unbind() for x in values if is_at(x, level)}
    shared = [(x, x._version) for x in values if isinstance(x, Tensor) and id(x) not in samples]
    rewind, results = _rewinder(level.randomness, values), []
    call = function if isinstance(function, Entry) else function.apply
    with paused(level.depth, lambda other: other is level or other.may_draw):
        for k in range(level.size):
            rewind()
            own = trees.mapped(lambda x, k=k: samples[id(x)][k] if id(x) in samples else x, (args, kwargs))  # type: ignore[misc]
            results.append(call(*own[0], **own[1]))
            if not k and any(x._version != version for x, version in shared):
                raise ArgumentError(f"vmap: {name} writes each sample to a tensor that all samples share")

    def joined(column: tuple[Any, ...]) -> Any:
        if not isinstance(column[0], Tensor):
            if any(x is not column[0] and x != column[0] for x in column):
                raise ArgumentError(f"vmap: {name} gives a Python value that differs between samples")
            return column[0]
        if len({x.shape for x in column}) > 1:
            raise ShapeError(f"vmap: {name} gives the samples results of different shapes")
        if any(other.depth >= level.depth for other in levels_of(column)):
            raise ArgumentError(f"vmap: {name} must take the batched tensors that it uses as arguments")
        for x in values:  # an op may return its argument
            if id(x) in samples and all(a is b for a, b in zip(column, samples[id(x)], strict=True)):
                return x
        return Batched(FUNCTIONS["stack"](column), level)

    rows = [trees.leaves_like(f"vmap: each result of {name}", x, results[0]) for x in results]
    return trees.refilled(results[0], map(joined, zip(*rows, strict=True)))


def _apply(function: Any, args: tuple[Any, ...]) -> Any:
    """`function.apply(*args)`, by its `vmap` method, by a generated rule, or sample by sample."""
    level = _innermost(args)
    level.check_open()
    dims = trees.mapped(lambda x: 0 if is_at(x, level) else None, args)
    wholes = trees.mapped(lambda x: x._whole if is_at(x, level) else x, args)
    is_flat = not levels_of(trees.leaves([x for x in args if type(x) is not Batched]))
    if is_flat and getattr(function, "generate_vmap_rule", False):
        results = _Mapped.apply(SimpleNamespace(function=function, level=level, dims=dims), *wholes)
        return _as_batched(results, level, ())
    if not hasattr(function, "vmap"):
        return _looped(function, level, args, {})
    with paused(level.depth, lambda other: other is level or other.may_draw):
        info = SimpleNamespace(batch_size=level.size, randomness=level.randomness)
        results, places = function.vmap(info, dims, *wholes)
    pairs = zip(trees.leaves(results), _dim_of_each("out_dims", places, results), strict=True)
    return trees.refilled(
        results, [x if dim is None else Batched(x.movedim(dim, 0), level) for x, dim in pairs]
    )


def _wholes(values: Any, level: Level) -> Any:
    return trees.mapped(lambda x: whole(x, level) if isinstance(x, Tensor) else x, values)


class _SampleContext:
    """The `ctx` of a Function that runs on batched tensors."""

    def __init__(self, ctx: Any, level: Level) -> None:
        self._ctx, self._level, self.needs_input_grad = ctx, level, ctx.needs_input_grad[1:]
        self.save_for_forward, self.set_materialize_grads = ctx.save_for_forward, ctx.set_materialize_grads

    def save_for_backward(self, *tensors: Any) -> None:
        self._is_batched = [is_at(x, self._level) for x in tensors]
        self._ctx.save_for_backward(*(x._whole if is_at(x, self._level) else x for x in tensors))

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        saved = enumerate(self._ctx.saved_tensors)
        return tuple(Batched(x, self._level) if self._is_batched[k] else x for k, x in saved)

    def mark_dirty(self, *tensors: Any) -> None:
        self._ctx.mark_dirty(*_wholes(tensors, self._level))

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self._ctx.mark_non_differentiable(*_wholes(tensors, self._level))


class _Mapped(Function):
    """Runs both halves of a Function that has `generate_vmap_rule` inside the map."""

    generate_vmap_rule = True

    @staticmethod
    def forward(ctx: Any, call: Any, *wholes: Any) -> Any:
        ctx.call, ctx.inner, function = call, _SampleContext(ctx, call.level), call.function
        args = [Batched(x, call.level) if dim == 0 else x for x, dim in zip(wholes, call.dims, strict=True)]
        if function.setup_context is Function.setup_context:
            return _wholes(function.forward(ctx.inner, *args), call.level)
        results = function.forward(*args)
        function.setup_context(ctx.inner, tuple(args), results)
        return _wholes(results, call.level)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        function, level = ctx.call.function, ctx.call.level
        backward = function.vjp if function.backward is Function.backward else function.backward
        with level.running():
            found = backward(ctx.inner, *_as_batched(grads, level, ()))
            return None, *_wholes(found if isinstance(found, tuple | list) else (found,), level)


set_batcher(Batched, _batch)
set_function_batcher(Batched, _apply)


def _dim_of_each(name: str, dims: Any, tree: Any) -> list[int | None]:
    """A dim for each leaf. One that stands for a container is for all that is in it."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(trees.leaves(tree))
    if isinstance(dims, dict) and isinstance(tree, dict) and dims.keys() == tree.keys():
        return [dim for key in tree for dim in _dim_of_each(name, dims[key], tree[key])]
    if isinstance(dims, tuple | list) and isinstance(tree, tuple | list) and len(dims) == len(tree):
        return [dim for pair in zip(dims, tree, strict=True) for dim in _dim_of_each(name, *pair)]
    raise ArgumentError(f"vmap: {name} {dims!r} is not nested as {trees.outline(tree)}")


def _samples_first(x: Any, dim: int) -> Any:
    if not isinstance(x, Tensor):
        raise ArgumentError(f"vmap: cannot map over a {type(x).__name__}; give it None in in_dims")
    return x.movedim(axis, 0) if (axis := existing_axis("vmap", x, dim)) else x.view(x.shape)


def _released(x: Any, dim: int | None, level: Level) -> Any:
    for other in levels_of([x]):
        other.check_open()
    if dim is None:
        if is_at(x, level):
            raise ArgumentError("vmap: a result with None in out_dims must be the same for every sample")
        return x
    if not isinstance(x, Tensor):
        raise ArgumentError(f"vmap: the function must return tensors, got {type(x).__name__}")
    return whole(x, level).movedim(0, dim) if dim else whole(x, level)


@op(method=False)
def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """The function that gives `func` of each slice along `in_dims`, stacked along `out_dims`.

    `func` runs once, on all slices or on `chunk_size` at a time. An argument with a dim of None, and a
    keyword argument, is shared. Random draws are an "error", the "same" for every slice, or "different".
    """
    if randomness not in ("error", "same", "different"):
        raise ArgumentError(f"vmap: randomness must be 'error', 'same' or 'different', got {randomness!r}")
    if chunk_size is not None and chunk_size < 1:
        raise ArgumentError(f"vmap: chunk_size must be None or positive, got {chunk_size}")

    @functools.wraps(func, updated=())
    def batched(*args: Any, **kwargs: Any) -> Any:
        leaves, dims = trees.leaves(args), _dim_of_each("in_dims", in_dims, args)
        batches = {k: _samples_first(leaves[k], dim) for k, dim in enumerate(dims) if dim is not None}
        sizes = {x.shape[0] for x in batches.values()}
        if len(sizes) != 1:
            raise ShapeError(f"vmap: needs one size along the mapped dims, got {sorted(sizes)}")
        (size,) = sizes
        if not size:  # one sample of zeros shows the shapes of the results
            batches = {k: x.sum(0, keepdim=True, dtype=x.dtype) for k, x in batches.items()}
        step = min(chunk_size or size, size) or 1
        rewind, chunks = _rewinder(randomness if step < size else "", [*leaves, *kwargs.values()]), []
        for start in range(0, size or 1, step):
            level = Level(min(step, size - start) or 1, randomness)
            own = {
                k: Batched(x if step >= size else x[start : start + step], level) for k, x in batches.items()
            }
            rewind()
            with level.running():
                result = func(*trees.refilled(args, [own.get(k, x) for k, x in enumerate(leaves)]), **kwargs)
                is_one = isinstance(result, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1
                places = _dim_of_each("out_dims", out_dims[0] if is_one else out_dims, result)
                pairs = zip(trees.leaves(result), places, strict=True)
                chunks.append([_released(x, dim, level) for x, dim in pairs])
        joined = chunks[0]
        if step != size:
            joined = [
                parts[0] if dim is None else FUNCTIONS["cat"](parts, dim).narrow(dim, 0, size)
                for dim, *parts in zip(places, *chunks, strict=True)
            ]
        return trees.refilled(result, joined)

    return batched
