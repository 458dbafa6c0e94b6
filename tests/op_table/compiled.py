"""What must hold for every row under `compile`. The oracle is the plain call."""

from functools import partial

import numpy as np

import lightgrad

from .records import resolve
from .running import Lightgrad, assert_same, flattened, sample


def check_compiled(op, device="cpu"):
    """Values and gradients on inputs that the recording has not seen. Gives the compiled function."""
    library, in_place = Lightgrad(device), op.in_place
    row_function = resolve(lightgrad, op.name) if op.calls_by_name else partial(op.function, lightgrad)

    def function(arguments, keywords, leaves):
        if in_place:
            arguments = [arguments[0].clone(), *arguments[1:]] if arguments else arguments
        results = [*flattened(row_function(*arguments, **keywords)), *arguments[:in_place]]
        tracked = [x for x in results if isinstance(x, lightgrad.Tensor) and x.requires_grad]
        seeds = [x.detach().conj().nan_to_num(1, 1, 1).cos() for x in tracked]
        results += lightgrad.autograd.grad(tracked, leaves, seeds, materialize_grads=True) if tracked else []
        return [x.detach() if isinstance(x, lightgrad.Tensor) else x for x in results]

    def outcome(function, seed):
        tensors = [library.tensor(x) for x in sample(op.inputs, dtype, seed)]
        pairs = zip(tensors, op.inputs, strict=True)
        leaves = [x.requires_grad_() for x, input in pairs if input.differentiable and x.is_floating_point()]
        results = enumerate(function(*op.bind(tensors), leaves))
        return {str(k): library.array(x) if lightgrad.is_tensor(x) else np.asarray(x) for k, x in results}

    dtype = "float32" if "float32" in op.dtypes else op.dtypes[0]
    expected, compiled = outcome(function, 1), lightgrad.compile(function)
    for _ in range(2):
        outcome(compiled, 0)
    assert_same(outcome(compiled, 1), expected, "compiled")
    return compiled
