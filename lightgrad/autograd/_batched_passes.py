"""Backward passes inside `vmap`, and passes for many seeds at once.

The tape records whole batches. Samples do not mix, so one ordinary pass gives each its own gradient. Seeds
may also vary where the graph does not, as for the rows of a Jacobian: then the pass carries a batch.
"""

from __future__ import annotations

from typing import Any

from lightgrad._core.ops.slicing import cat, stack
from lightgrad._core.tape.engine import run_backward, run_batched_backward, set_stacker, widest_gradient
from lightgrad.autograd._batched import bottom, levels_of, paused, unwrapped, wrapped
from lightgrad.autograd.grad_mode import enable_grad, set_grad_enabled
from lightgrad.errors import AutogradError, ShapeError
from lightgrad.ops.basics import expect_tensor
from lightgrad.tensor import Tensor

MOST_ELEMENTS = 1 << 21  # of a batch of gradients inside a pass; more seeds take several passes


def _stacked(gradients: list[Any]) -> Any:
    """None stands for zeros, unless there is nothing else."""
    model = next((x for x in gradients if x is not None), None)
    if model is None:
        return None
    return stack([model.new_zeros(model.shape) if x is None else x for x in gradients])


set_stacker(_stacked)


def _for_many_seeds(
    roots: list[Any], seeds: list[Any], targets: list[Any], retain: bool, record: bool
) -> Any:
    count = len(seeds[0])
    widest = widest_gradient(roots, targets) if count > 1 else None
    step = 1 if widest is None else max(1, MOST_ELEMENTS // widest)
    passes = []
    for start in range(0, count, step):
        keep = retain or start + step < count
        if step == 1:
            passes.append(run_backward(roots, [x[start] for x in seeds], targets, keep, record, False))
        else:
            part = seeds if step >= count else [x[start : start + step] for x in seeds]
            passes.append(run_batched_backward(roots, part, targets, keep, record))
    if len(passes) == 1:
        return [x if x is None or step > 1 else x.unsqueeze(0) for x in passes[0]]
    columns = map(list, zip(*passes, strict=True))
    return [_stacked(x) if step == 1 or x[0] is None else cat(x) for x in columns]


def _checked_seed(root: Tensor, seed: Any, has_rows: bool) -> Tensor:
    if seed is None and root.numel() == 1 and not root.is_complex():
        return root.new_ones(root.shape)
    if seed is None:
        raise AutogradError(f"grad: an output of shape {tuple(root.shape)} needs a gradient argument")
    if expect_tensor("grad", seed).shape[has_rows:] != root.shape:
        shapes = f"{tuple(seed.shape[has_rows:])} for a tensor of shape {tuple(root.shape)}"
        raise ShapeError(f"grad: got a gradient of shape {shapes}")
    return seed  # type: ignore[no-any-return]


def gradients(
    roots: list[Any], seeds: list[Any], targets: list[Any], retain: bool, record: bool, has_rows: bool
) -> list[Any]:
    """As `run_backward`. With `has_rows`, the seeds and the gradients have one more axis, in front."""
    if len(seeds) != len(roots):
        raise ShapeError(f"grad: got {len(seeds)} gradients for {len(roots)} outputs")
    if has_rows:
        sizes = {expect_tensor("grad", seed).shape[:1] for seed in seeds}
        if len(sizes) != 1 or sizes & {(), (0,)}:
            raise ShapeError(
                "grad: with is_grads_batched, grad_outputs must share a first axis that is not empty"
            )
    seeds = [_checked_seed(*pair, has_rows) for pair in zip(roots, seeds, strict=True)]
    recorded, levels = levels_of(roots), levels_of(roots + seeds)
    axes = [axis for axis, level in enumerate(levels) if level not in recorded] + [len(levels)] * has_rows
    front = list(range(len(axes)))
    with enable_grad():
        roots = [unwrapped(x, recorded) for x in roots]
    with set_grad_enabled(record), paused(0, lambda level: level.randomness == "different"):
        seeds, inputs = [unwrapped(x, levels) for x in seeds], [bottom(x) for x in targets]
        if not axes:
            found = run_backward(roots, seeds, inputs, retain, record, False)
        elif axes == [0]:
            found = _for_many_seeds(roots, seeds, inputs, retain, record)
        else:
            counts = [seeds[0].shape[axis] for axis in axes]
            seeds = [x.movedim(axes, front).flatten(0, len(axes) - 1) for x in seeds]
            found = _for_many_seeds(roots, seeds, inputs, retain, record)
            found = [x if x is None else x.unflatten(0, counts).movedim(front, axes) for x in found]
    for gradient, x in zip(found, targets, strict=True):
        if gradient is not None and levels_of([x]) != recorded:
            raise AutogradError("grad: inside vmap, use func.grad for an input that the samples share")
    return [None if x is None else wrapped(x, levels) for x in found]
