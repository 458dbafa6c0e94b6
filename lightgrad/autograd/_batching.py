"""`vmap`, as a loop over the batch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from lightgrad._declaring import op
from lightgrad.autograd import _trees as trees
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.ops.arguments import existing_axis
from lightgrad.ops.random import get_rng_state, set_rng_state
from lightgrad.ops.shapes import stack
from lightgrad.tensor import Tensor


def _dim_of_each(name: str, dims: Any, tree: Any) -> list[int | None]:
    """A dim for each leaf. One that stands for a container is for all that is in it."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(trees.leaves(tree))
    if isinstance(dims, dict) and isinstance(tree, dict) and dims.keys() == tree.keys():
        return [dim for key in tree for dim in _dim_of_each(name, dims[key], tree[key])]
    if isinstance(dims, tuple | list) and isinstance(tree, tuple | list) and len(dims) == len(tree):
        return [dim for pair in zip(dims, tree, strict=True) for dim in _dim_of_each(name, *pair)]
    raise ArgumentError(f"vmap: {name} {dims!r} is not nested as {trees.outline(tree)}")


def _samples(x: Any, dim: int) -> tuple[Tensor, ...]:
    """The slices along `dim`. An empty batch gets one of zeros, which shows the shapes of the results."""
    if not isinstance(x, Tensor):
        raise ArgumentError(f"vmap: cannot map over a {type(x).__name__}; give it None in in_dims")
    return x.unbind(dim) if x.shape[existing_axis("vmap", x, dim)] else (x.sum(dim, dtype=x.dtype),)


def _joined(results: tuple[Any, ...], dim: int | None, size: int) -> Any:
    first, is_tensor = results[0], isinstance(results[0], Tensor)
    if dim is None:
        if not all(x is first or (first.equal(x) if is_tensor else first == x) for x in results):
            raise ArgumentError("vmap: a result with None in out_dims must be the same for every sample")
        return first
    if not is_tensor:
        raise ArgumentError(f"vmap: the function must return tensors, got {type(first).__name__}")
    return stack(results, dim) if size else first.unsqueeze(dim).narrow(dim, 0, 0)


@op(method=False)
def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """The function that calls `func` on each slice along `in_dims`, and stacks the results along `out_dims`.

    An argument with a dim of None, and a keyword argument, goes whole to every call. Draws from the default
    generator are an "error", the "same" in every call, or "different".
    """
    if randomness not in ("error", "same", "different"):
        raise ArgumentError(f"vmap: randomness must be 'error', 'same' or 'different', got {randomness!r}")
    if chunk_size is not None and chunk_size < 1:
        raise ArgumentError(f"vmap: chunk_size must be None or positive, got {chunk_size}")

    @functools.wraps(func, updated=())
    def batched(*args: Any, **kwargs: Any) -> Any:
        leaves, dims = trees.leaves(args), _dim_of_each("in_dims", in_dims, args)
        samples = {k: _samples(leaves[k], dim) for k, dim in enumerate(dims) if dim is not None}
        sizes = {leaves[k].shape[dims[k]] for k in samples}
        if len(sizes) != 1:
            raise ShapeError(f"vmap: needs one size along the mapped dims, got {sorted(sizes)}")
        shared = [x._buffer for k, x in enumerate(leaves) if k not in samples and isinstance(x, Tensor)]
        versions, start, results = [buffer.version for buffer in shared], get_rng_state(), []
        for sample in zip(*samples.values(), strict=True):
            if randomness == "same":
                set_rng_state(start)
            slices = dict(zip(samples, sample, strict=True))
            results.append(
                func(*trees.refilled(args, [slices.get(k, x) for k, x in enumerate(leaves)]), **kwargs)
            )
            if len(results) == 1 and randomness == "error" and not get_rng_state().equal(start):
                raise ArgumentError(
                    "vmap: the function draws random numbers; say randomness='same' or 'different'"
                )
            if len(results) == 1 and versions != [buffer.version for buffer in shared]:
                raise ArgumentError("vmap: the function writes to an argument that all samples share")
        is_one = isinstance(results[0], Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1
        places = _dim_of_each("out_dims", out_dims[0] if is_one else out_dims, results[0])
        columns = zip(*(trees.leaves_like("vmap: each result", x, results[0]) for x in results), strict=True)
        return trees.refilled(
            results[0], [_joined(*pair, *sizes) for pair in zip(columns, places, strict=True)]
        )

    return batched
