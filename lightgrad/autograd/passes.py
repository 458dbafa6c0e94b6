"""Running backward from several outputs, or for chosen inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lightgrad._core.dispatch import running_maps
from lightgrad._core.tape.actions import describe
from lightgrad._core.tape.engine import run_backward
from lightgrad.errors import ArgumentError, AutogradError, UnsupportedError
from lightgrad.ops.basics import expect_tensor
from lightgrad.tensor import Tensor

# Entries whose second input is there only to say that the derivative by it is zero. No gradient is sent.
_PIECEWISE_LINEAR = {"ReluBackward", "Relu", "LeakyRelu", "Hardtanh"}


def _listed(value: Any) -> list[Any]:
    """Several values, or else one, which is checked later like any of them."""
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, Iterable) and not isinstance(value, Tensor) else [value]


def _tensors(op: str, role: str, value: Any) -> list[Tensor]:
    tensors = [expect_tensor(op, x) for x in _listed(value)]
    if not tensors:
        raise ArgumentError(f"{op}: {role} must not be empty")
    return tensors


def _seeds(given: Tensor | Sequence[Tensor | None] | None, count: int) -> list[Any]:
    return [None] * count if given is None else _listed(given)


def _has_zero_gradient(roots: list[Tensor], target: Tensor) -> bool:
    """Whether a path to the target leads through the slope of a function such as ReLU."""
    pending: list[tuple[Any, bool]] = [(x.grad_fn, False) for x in roots if x.grad_fn is not None]
    seen = set()
    while pending:
        action, is_flat = pending.pop()
        if is_flat and target.id in action.output_ids:
            return True
        name, producers, *_ = describe(action)
        for operand, edge in enumerate(producers):
            now_flat = is_flat or (operand == 1 and name in _PIECEWISE_LINEAR)
            if edge is not None and (id(edge[0]), now_flat) not in seen:
                seen.add((id(edge[0]), now_flat))
                pending.append((edge[0], now_flat))
    return False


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
    inputs: Tensor | Sequence[Tensor] | Mapping[str, Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradients of `outputs` with respect to `inputs`. No `.grad` changes.

    Only the ops between the two run. With `create_graph` the results can be differentiated again. An input
    that the outputs do not depend on is an error, unless `allow_unused` asks for None or `materialize_grads`
    for zeros. With `is_grads_batched`, `grad_outputs` and the results have one more axis, in front.

        (slope,) = grad(x.sin().sum(), x, create_graph=True)
        (curvature,) = grad(slope.sum(), x)
    """
    if not only_inputs:
        raise UnsupportedError("grad: only_inputs=False is not supported; backward() fills in every .grad")
    if materialize_grads and allow_unused is False:
        raise ArgumentError("grad: materialize_grads=True contradicts allow_unused=False")
    roots, targets = _tensors("grad", "outputs", outputs), _tensors("grad", "inputs", inputs)
    retain = create_graph if retain_graph is None else retain_graph
    seeds = _seeds(grad_outputs, len(roots))
    if is_grads_batched or running_maps.get():
        from lightgrad.autograd import _batched_passes  # here, to keep importing lightgrad quick

        gradients = _batched_passes.gradients(roots, seeds, targets, retain, create_graph, is_grads_batched)
    else:
        gradients = run_backward(roots, seeds, targets, retain, create_graph, False)
    for position, (gradient, x) in enumerate(zip(gradients, targets, strict=True)):
        if gradient is not None or (allow_unused and not materialize_grads):
            continue
        if not materialize_grads and not _has_zero_gradient(roots, x):
            raise AutogradError(
                f"grad: the outputs do not depend on input {position}; pass allow_unused=True to get None"
            )
        batch = seeds[0].shape[:1] if is_grads_batched else ()
        gradients[position] = x.new_zeros((*batch, *x.shape)).requires_grad_(create_graph)
    return dict(zip(inputs, gradients, strict=True)) if isinstance(inputs, Mapping) else tuple(gradients)
