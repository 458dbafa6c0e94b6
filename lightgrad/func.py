"""Derivatives as functions of functions.

Arguments and results may be nested in dictionaries, lists and tuples. The function itself always sees
tensors. If the arguments to differentiate are NumPy arrays or floats, so are the answers. The transforms
nest, work under `no_grad`, and change no `.grad`.

    scipy.optimize.minimize(value_and_grad(f), x0, jac=True)
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from lightgrad._core.tape.engine import leaves_behind
from lightgrad._core.tape.recording import running_transforms, tape_position
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad._core.tensor.ids import TensorId
from lightgrad._declaring import batchable
from lightgrad.autograd import _trees as trees
from lightgrad.autograd._batched import active_levels, bottom, for_each_sample, private_copy
from lightgrad.autograd._batching import vmap
from lightgrad.autograd._stateless import functional_call, stack_module_state
from lightgrad.autograd.functional import jacobian_blocks, pull_back
from lightgrad.autograd.grad_mode import enable_grad
from lightgrad.errors import (
    ArgumentError,
    AutogradError,
    DTypeError,
    OutOfRangeError,
    ShapeError,
    UnsupportedError,
)
from lightgrad.interop.data import as_tensor
from lightgrad.ops.creation import ones_like
from lightgrad.tensor import Tensor

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "stack_module_state",
    "value_and_grad",
    "vjp",
    "vmap",
]

_Function: TypeAlias = Callable[..., Any]
_Argnums: TypeAlias = int | tuple[int, ...]
_ones_like = batchable(ones_like)


def grad(func: _Function, argnums: _Argnums = 0, has_aux: bool = False) -> _Function:
    """The function that gives the gradient of the scalar `func` by its argument, or arguments, `argnums`.

    With `has_aux`, `func` returns `(value, aux)` and the new function `(gradient, aux)`.

        grad(grad(lightgrad.sin))(1.0)  # -sin(1)
    """

    @_named_after(func)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        trace = _Trace("grad", func, argnums, has_aux, args, kwargs)
        return (trace.gradient(), trace.aux()) if has_aux else trace.gradient()

    return gradient


def value_and_grad(func: _Function, argnums: _Argnums = 0, has_aux: bool = False) -> _Function:
    """Like `grad`, but gives `(value, gradient)`, or with `has_aux`, `((value, aux), gradient)`."""

    @_named_after(func)
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        trace = _Trace("value_and_grad", func, argnums, has_aux, args, kwargs)
        return (trace.value(), trace.aux()) if has_aux else trace.value(), trace.gradient()

    return value_and_gradient


def grad_and_value(func: _Function, argnums: _Argnums = 0, has_aux: bool = False) -> _Function:
    """`value_and_grad` in PyTorch's order: `(gradient, value)`, or `(gradient, (value, aux))`."""
    both = value_and_grad(func, argnums, has_aux)
    return _named_after(func)(lambda *args, **kwargs: both(*args, **kwargs)[::-1])


def vjp(func: _Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(func(*primals), pullback)`, and `aux` after them with `has_aux`.

    `pullback(cotangents)` takes values shaped like the result, and gives a tuple with a gradient for each
    primal. It can be called many times.
    """
    trace = _Trace("vjp", func, tuple(range(len(primals))), has_aux, primals, {})

    def pullback(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        seeds = _directions("vjp: the cotangents", cotangents, trace.result)
        record = trace.must_record(seeds) if create_graph is None else create_graph
        gradients = pull_back(trace.outputs, trace.sources, seeds, record, retain_graph)
        return trace.in_kind(trees.refilled(trace.primals, gradients))

    return (trace.value(), pullback, trace.aux()) if has_aux else (trace.value(), pullback)


def jvp(
    func: _Function,
    primals: tuple[Any, ...],
    tangents: tuple[Any, ...],
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`func(*primals)` and its derivative along `tangents`, and `aux` after them with `has_aux`.

    It differentiates the backward pass, so each op of `func` needs a second derivative.
    """
    if not (isinstance(primals, tuple) and isinstance(tangents, tuple)):
        raise TypeError("jvp: primals and tangents must be tuples, with one item for each argument")
    trace = _Trace("jvp", func, tuple(range(len(primals))), has_aux, primals, {})
    directions = _directions("jvp: the tangents", tangents, trace.primals)
    if strict and not all(output.requires_grad for output in trace.outputs):
        raise AutogradError("jvp: with strict=True, every result must depend on the primals")
    slopes = pull_back(*trace.transposed(), directions, trace.must_record(directions))
    results = trace.value(), trace.in_kind(trees.refilled(trace.result, slopes))
    return (*results, trace.aux()) if has_aux else results


def linearize(func: _Function, *primals: Any) -> tuple[Any, _Function]:
    """`func(*primals)`, and the function from tangents to what `jvp` gives. `func` runs only once."""
    trace = _Trace("linearize", func, tuple(range(len(primals))), False, primals, {})
    gradients, seeds = trace.transposed()

    def push_forward(*tangents: Any) -> Any:
        directions = _directions("linearize: the tangents", tangents, trace.primals)
        slopes = pull_back(gradients, seeds, directions, trace.must_record(directions))
        return trace.in_kind(trees.refilled(trace.result, slopes))

    return trace.value(), push_forward


def jacrev(
    func: _Function, argnums: _Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> _Function:
    """The function that gives the Jacobian, of shape `result.shape + argument.shape`.

    A backward pass gives many rows, `chunk_size` at most. Nested results hold nested arguments.
    """
    if chunk_size is not None and chunk_size < 1:
        raise ArgumentError(f"jacrev: chunk_size must be None or positive, got {chunk_size}")

    @_named_after(func)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        trace = _Trace("jacrev", func, argnums, has_aux, args, kwargs)
        blocks = trace.in_kind(trees.mapped(lambda y: trace.jacobian_of(y, chunk_size), trace.result))
        return (blocks, trace.aux()) if has_aux else blocks

    return jacobian


def jacfwd(
    func: _Function, argnums: _Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> _Function:
    """Like `jacrev`, but by columns if the arguments have fewer elements than the result."""
    if randomness not in ("error", "same"):
        raise UnsupportedError(f"jacfwd: randomness must be 'error' or 'same', got {randomness!r}")

    @_named_after(func)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        trace = _Trace("jacfwd", func, argnums, has_aux, args, kwargs)
        if sum(x.numel() for x in trace.sources) < sum(x.numel() for x in trace.outputs):
            blocks = trace.in_kind(trace.jacobian_by_columns())
        else:
            blocks = trace.in_kind(trees.mapped(trace.jacobian_of, trace.result))
        return (blocks, trace.aux()) if has_aux else blocks

    return jacobian


def hessian(func: _Function, argnums: _Argnums = 0) -> _Function:
    """The function that gives the second derivatives, of shape `result.shape + 2 * argument.shape`."""
    return jacrev(jacrev(func, argnums), argnums)


def _named_after(func: _Function) -> Callable[[_Function], _Function]:
    if not callable(func):
        raise TypeError(f"expected a function to differentiate, got {type(func).__name__}")
    return functools.wraps(func, updated=())


class _Trace:
    """One recorded call of a function, on private copies of the arguments to differentiate."""

    def __init__(
        self,
        op: str,
        func: _Function,
        argnums: _Argnums,
        has_aux: bool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.op = op
        positions = _positions(op, argnums, len(args))
        chosen = tuple(args[position] for position in positions)
        enclosing = running_transforms.get()
        # Inside another transform, an array would hide what the answer depends on.
        is_nested = bool(enclosing or active_levels())
        self.wants_numpy = not is_nested and not any(isinstance(x, Tensor) for x in trees.leaves(chosen))
        recording = is_grad_enabled() and not self.wants_numpy
        private: set[TensorId] = set()  # the leaves that this transform and those inside it make
        token = running_transforms.set((*enclosing, (tape_position(), private)))
        try:
            with enable_grad():
                primals = trees.mapped(lambda x: self._source(x, recording), chosen)
                # The function gets copies, so that its in-place writes reach neither us nor the caller.
                copies = dict(zip(positions, trees.mapped(private_copy, primals), strict=True))
                arguments = [copies[i] if i in copies else _as_tensors(x) for i, x in enumerate(args)]
                returned = func(*arguments, **kwargs)
        finally:
            running_transforms.reset(token)
        if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise TypeError(f"{op}: with has_aux=True the function must return a pair (value, aux)")
        self.result = returned[0] if has_aux else returned
        self._aux = returned[1] if has_aux else None
        self.primals = primals if isinstance(argnums, tuple | list) else primals[0]
        self.sources: list[Tensor] = trees.leaves(primals)
        self.outputs: list[Tensor] = trees.leaves(self.result)
        self._check_outputs()
        self.connected = recording and (
            not all(source.is_leaf for source in self.sources)
            or _reaches_other_leaf(trees.leaves(returned), private)
        )

    def _source(self, value: Any, recording: bool) -> Tensor:
        """A new node for an argument, so that other uses of the same tensor do not count."""
        if not isinstance(value, Tensor | np.ndarray | np.generic | float | int):
            raise TypeError(f"{self.op}: cannot differentiate by a {type(value).__name__}")
        x = value if isinstance(value, Tensor) else as_tensor(np.asarray(value))
        if not (x.is_floating_point() or (x.is_complex() and not self.op.startswith("jac"))):
            raise DTypeError(
                f"{self.op}: the arguments to differentiate must be floating point, not {x.dtype}"
            )
        return private_copy(for_each_sample(x)) if recording and x.requires_grad else _private_leaf(x)

    def _check_outputs(self) -> None:
        # A float may be math.sin(x), which has lost its gradient, so it is not taken for a constant.
        for output in self.outputs or [self.result]:
            if not isinstance(output, Tensor):
                raise TypeError(f"{self.op}: the function must return tensors, got {type(output).__name__}")
            if not (output.is_floating_point() or (output.is_complex() and self.op in ("vjp", "jvp"))):
                raise DTypeError(f"{self.op}: the function must return floating point, not {output.dtype}")

    def must_record(self, directions: Sequence[Tensor] = ()) -> bool:
        """Whether something outside may differentiate the answer."""
        if self.wants_numpy or not is_grad_enabled():
            return False
        return self.connected or any(direction.requires_grad for direction in directions)

    def in_kind(self, tree: Any) -> Any:
        return trees.mapped(_to_numpy, tree) if self.wants_numpy else tree

    def value(self) -> Any:
        return self._released(self.result)

    def aux(self) -> Any:
        has_tensors = any(isinstance(x, Tensor) for x in trees.leaves(self._aux))
        return self._released(self._aux) if has_tensors else self._aux

    def _released(self, tree: Any) -> Any:
        if self.connected:
            return tree
        return self.in_kind(trees.mapped(lambda x: x.detach() if isinstance(x, Tensor) else x, tree))

    def gradient(self) -> Any:
        output = self.result
        if not isinstance(output, Tensor):
            raise TypeError(
                f"{self.op}: the function must return one tensor, got a {type(output).__name__}; "
                f"for a pair (value, aux), pass has_aux=True"
            )
        if output.numel() != 1:
            raise ShapeError(
                f"{self.op}: the function must return a scalar, got shape {tuple(output.shape)}; use jacrev"
            )
        record = self.must_record()
        gradients = pull_back([output], self.sources, [_ones_like(output)], record, retain_graph=record)
        return self.in_kind(trees.refilled(self.primals, gradients))

    def jacobian_of(self, output: Tensor, chunk_size: int | None = None) -> Any:
        blocks = jacobian_blocks(output, self.sources, self.must_record(), chunk_size=chunk_size)
        return trees.refilled(self.primals, blocks)

    def transposed(self) -> tuple[list[Tensor], list[Tensor]]:
        """Gradients, and the seeds that they are linear in. Their pullback is the forward derivative."""
        seeds = [_private_leaf(_ones_like(output)) for output in self.outputs]
        return pull_back(self.outputs, self.sources, seeds, create_graph=True), seeds

    def jacobian_by_columns(self) -> Any:
        gradients, seeds = self.transposed()
        columns = [jacobian_blocks(gradient, seeds, self.must_record()) for gradient in gradients]
        rows = [
            [
                blocks[k].movedim(tuple(range(x.ndim)), tuple(range(-x.ndim, 0))).contiguous()
                for blocks, x in zip(columns, self.sources, strict=True)
            ]
            for k in range(len(seeds))
        ]
        return trees.refilled(self.result, [trees.refilled(self.primals, row) for row in rows])


def _positions(op: str, argnums: _Argnums, count: int) -> list[int]:
    numbers = [operator.index(n) for n in (argnums if isinstance(argnums, tuple | list) else [argnums])]
    if not all(-count <= number < count for number in numbers):
        raise OutOfRangeError(f"{op}: argnums={argnums}, but the call has {count} positional arguments")
    positions = [number % count for number in numbers]
    if not positions or len(set(positions)) < len(positions):
        raise ArgumentError(f"{op}: needs one or more distinct arguments to differentiate, got {argnums}")
    return positions


def _private_leaf(x: Tensor) -> Tensor:
    leaf: Tensor = for_each_sample(x, as_leaf=True)
    for _, leaves in running_transforms.get():
        leaves.add(leaf.id)
    return leaf


def _reaches_other_leaf(values: list[Any], private: set[TensorId]) -> bool:
    """Whether the values depend on a tensor that the function captured, such as a model's parameter."""
    tensors = [bottom(x) for x in values if isinstance(x, Tensor) and x.requires_grad]
    return any(x.is_leaf for x in tensors) or not leaves_behind(tensors) <= private


def _as_tensors(argument: Any) -> Any:
    """An argument that is not differentiated, with tensors for its arrays; itself if it has none."""

    def converted(value: Any) -> Any:
        with suppress(DTypeError):  # an array of strings, say
            return as_tensor(value) if isinstance(value, np.ndarray) else value
        return value

    has_arrays = any(isinstance(value, np.ndarray) for value in trees.leaves(argument))
    return trees.mapped(converted, argument) if has_arrays else argument


def _to_numpy(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    # A copy, since the values may be saved for another backward pass.
    return value.item() if value.ndim == 0 else np.array(value.cpu())


def _directions(what: str, given: Any, model: Any) -> list[Tensor]:
    """Tangents or cotangents, as one tensor for each leaf of `model`."""
    directions = []
    for value, like in zip(trees.leaves_like(what, given, model), trees.leaves(model), strict=True):
        direction = as_tensor(value, dtype=like.dtype, device=like.device)
        if direction.shape != like.shape:
            raise ShapeError(f"{what} must have shape {tuple(like.shape)}, got {tuple(direction.shape)}")
        directions.append(direction)
    return directions
