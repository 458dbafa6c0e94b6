"""Running backward from several outputs, or for chosen inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from lightgrad._core.tape.engine import run_backward
from lightgrad.errors import ArgumentError, AutogradError, UnsupportedError
from lightgrad.ops.basics import expect_tensor
from lightgrad.tensor import Tensor


def _listed(value: Any) -> list[Any]:
    """Several values, or else one, which is checked later like any of them."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, Tensor) else [value]


def _tensors(op: str, role: str, value: Tensor | Sequence[Tensor]) -> list[Tensor]:
    tensors = [expect_tensor(op, x) for x in _listed(value)]
    if not tensors:
        raise ArgumentError(f"{op}: {role} must not be empty")
    return tensors


def _seeds(given: Tensor | Sequence[Tensor | None] | None, count: int) -> list[Tensor | None]:
    return [None] * count if given is None else _listed(given)


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """`Tensor.backward` for several outputs in one pass."""
    outputs = _tensors("backward", "tensors", tensors)
    targets = None if inputs is None else _tensors("backward", "inputs", inputs)
    retain = create_graph if retain_graph is None else retain_graph
    run_backward(outputs, _seeds(grad_tensors, len(outputs)), targets, retain, create_graph, True)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` with respect to `inputs`. No `.grad` changes.

    Only the ops between the two run. With `create_graph` the results can be differentiated again. An input
    that the outputs do not depend on is an error, unless `allow_unused` asks for None or `materialize_grads`
    for zeros.

        (slope,) = grad(x.sin().sum(), x, create_graph=True)
        (curvature,) = grad(slope.sum(), x)
    """
    if not only_inputs:
        raise UnsupportedError("grad: only_inputs=False is not supported; backward() fills in every .grad")
    if materialize_grads and allow_unused is False:
        raise ArgumentError("grad: materialize_grads=True contradicts allow_unused=False")
    roots, targets = _tensors("grad", "outputs", outputs), _tensors("grad", "inputs", inputs)
    retain = create_graph if retain_graph is None else retain_graph
    gradients = run_backward(roots, _seeds(grad_outputs, len(roots)), targets, retain, create_graph, False)
    for position, gradient in enumerate(gradients):
        if gradient is None and materialize_grads:
            gradients[position] = targets[position].new_zeros(
                targets[position].shape, requires_grad=create_graph
            )
        elif gradient is None and not allow_unused:
            raise AutogradError(
                f"grad: the outputs do not depend on input {position}; pass allow_unused=True to get None"
            )
    return tuple(gradients)
