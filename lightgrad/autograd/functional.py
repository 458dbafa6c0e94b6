"""Jacobians, Hessians and their products with vectors, for functions of a tensor or a tuple of tensors.

With `create_graph` the results can be differentiated. With `strict`, an input that an output does not depend
on is an error, and not a block of zeros. Rows are always batched, whatever `vectorize` and the strategy say.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lightgrad._declaring import batchable
from lightgrad.autograd import passes
from lightgrad.autograd._batched import for_each_sample
from lightgrad.autograd.grad_mode import enable_grad
from lightgrad.errors import ArgumentError, AutogradError, ShapeError
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.creation import ones_like, zeros
from lightgrad.ops.shapes import cat
from lightgrad.tensor import Tensor

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

_Function = Callable[..., Any]
_MOST_SEED_ELEMENTS = 1 << 22
_cat, _ones_like = batchable(cat), batchable(ones_like)


def pull_back(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor],
    create_graph: bool,
    retain_graph: bool = True,
    strict: bool = False,
    rows: int = 0,
) -> list[Tensor]:
    """The inputs' gradients, which unless `strict` are zeros where no output depends on them.

    Unless `rows` is 0, the seeds and the gradients have a first axis of that size.
    """
    live = [position for position, output in enumerate(outputs) if output.requires_grad]
    if strict and len(live) < len(outputs):
        raise AutogradError("strict=True: a result, or a derivative of one, does not depend on any input")
    gradients: Sequence[Tensor | None] = [None] * len(inputs)
    if live and inputs:
        roots, seeds = [outputs[i] for i in live], [seeds[i] for i in live]
        gradients = passes.grad(
            roots,
            inputs,
            seeds,
            retain_graph,
            create_graph,
            allow_unused=not strict,
            is_grads_batched=rows > 0,
        )
    batch = (rows,) if rows else ()
    return [
        x.new_zeros((*batch, *x.shape)) if found is None else found
        for x, found in zip(inputs, gradients, strict=True)
    ]


def jacobian_blocks(
    output: Tensor,
    inputs: Sequence[Tensor],
    create_graph: bool,
    strict: bool = False,
    chunk_size: int | None = None,
) -> list[Tensor]:
    """For each input, the derivatives in the shape `output.shape + input.shape`. A seed gives one row."""
    count, chunks = output.numel(), []
    step = chunk_size or max(1, _MOST_SEED_ELEMENTS // max(count, 1))
    for start in range(0, count, step):
        seeds = zeros(min(step, count - start), count, dtype=output.dtype, device=output.device)
        seeds.diagonal(start).fill_(1)
        seeds = seeds.view(len(seeds), *output.shape)
        chunks.append(pull_back([output], inputs, [seeds], create_graph, strict=strict, rows=len(seeds)))
    if len(chunks) != 1:
        chunks = [
            [_cat([row[k] for row in chunks]) if chunks else x.new_zeros(0) for k, x in enumerate(inputs)]
        ]
    return [block.reshape((*output.shape, *x.shape)) for block, x in zip(chunks[0], inputs, strict=True)]


def _tensors(op: str, value: Any) -> list[Tensor]:
    return [expect_tensor(op, x) for x in (value if isinstance(value, tuple) else [value])]


def _like(model: Any, values: Sequence[Any]) -> Any:
    return tuple(values) if isinstance(model, tuple) else values[0]


class _Call:
    """One recorded call, on new nodes for the inputs so that other uses of the same tensors do not count."""

    def __init__(self, op: str, func: _Function, inputs: Any, create_graph: bool, strict: bool) -> None:
        self.op, self.create_graph, self.strict = op, create_graph, strict
        self.sources = [
            x.view(x.shape) if create_graph and x.requires_grad else x.detach().requires_grad_()
            for x in map(for_each_sample, _tensors(op, inputs))
        ]
        self.result = func(*self.sources)
        self.outputs = _tensors(op, self.result)

    def value(self) -> Any:
        return _like(self.result, [x if self.create_graph else x.detach() for x in self.outputs])

    def vectors(self, v: Any, models: list[Tensor]) -> list[Tensor]:
        """`v`, which may be left out where it is one number."""
        shapes = [tuple(x.shape) for x in models]
        if v is None and (len(models) != 1 or models[0].numel() != 1):
            raise ArgumentError(f"{self.op}: v can be left out only for one element, not for {shapes}")
        vectors = [_ones_like(models[0])] if v is None else _tensors(self.op, v)
        if (given := [tuple(x.shape) for x in vectors]) != shapes:
            raise ShapeError(f"{self.op}: v must have the shapes {shapes}, got {given}")
        return vectors

    def gradients(self) -> list[Tensor]:
        if isinstance(self.result, tuple) or self.result.numel() != 1:
            shapes = [tuple(x.shape) for x in self.outputs]
            raise ShapeError(f"{self.op}: the function must return one tensor of one element, got {shapes}")
        return pull_back(self.outputs, self.sources, [_ones_like(self.result)], True, strict=self.strict)

    def backward(self, outputs: list[Tensor], v: Any) -> list[Tensor]:
        return pull_back(
            outputs, self.sources, self.vectors(v, outputs), self.create_graph, strict=self.strict
        )

    def forward(self, outputs: list[Tensor], v: Any) -> list[Tensor]:
        """The pullback is linear in its seeds, so its own pullback is the forward derivative."""
        seeds = [for_each_sample(_ones_like(x), as_leaf=True) for x in outputs]
        gradients = pull_back(outputs, self.sources, seeds, True, strict=self.strict)
        return pull_back(gradients, seeds, self.vectors(v, gradients), self.create_graph, strict=self.strict)

    def blocks(self, outputs: list[Tensor], inputs: Any) -> list[Any]:
        return [
            _like(inputs, jacobian_blocks(x, self.sources, self.create_graph, self.strict)) for x in outputs
        ]


def _check_strategy(op: str, strategy: str) -> None:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ArgumentError(f"{op}: the strategy must be 'reverse-mode' or 'forward-mode', got {strategy!r}")


@enable_grad()
def vjp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times its Jacobian."""
    call = _Call("vjp", func, inputs, create_graph, strict)
    return call.value(), _like(inputs, call.backward(call.outputs, v))


@enable_grad()
def jvp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and its Jacobian times `v`."""
    call = _Call("jvp", func, inputs, create_graph, strict)
    return call.value(), _like(call.result, call.forward(call.outputs, v))


@enable_grad()
def vhp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The scalar `func(*inputs)`, and `v` times its Hessian."""
    call = _Call("vhp", func, inputs, create_graph, strict)
    return call.value(), _like(inputs, call.backward(call.gradients(), v))


@enable_grad()
def hvp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The scalar `func(*inputs)`, and its Hessian times `v`. For a smooth function, `vhp` is quicker."""
    call = _Call("hvp", func, inputs, create_graph, strict)
    return call.value(), _like(inputs, call.forward(call.gradients(), v))


@enable_grad()
def jacobian(
    func: _Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian. For tuples, item [i][j] has the derivatives of output i by input j."""
    _check_strategy("jacobian", strategy)
    call = _Call("jacobian", func, inputs, create_graph, strict)
    return _like(call.result, call.blocks(call.outputs, inputs))


@enable_grad()
def hessian(
    func: _Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The Hessian of a scalar. For a tuple, item [i][j] has the derivatives by inputs i and j."""
    _check_strategy("hessian", outer_jacobian_strategy)
    call = _Call("hessian", func, inputs, create_graph, strict)
    return _like(inputs, call.blocks(call.gradients(), inputs))
