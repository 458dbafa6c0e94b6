"""Runs a function on both devices. The CPU, which the other tests hold against PyTorch, is the oracle."""

from unittest.mock import patch

import numpy as np

import lightgrad
from lightgrad._core.kernels import launches
from lightgrad.cuda import _table
from lightgrad.cuda._views import View
from tests.op_table import layouts
from tests.op_table.inputs import numpy_dtype
from tests.op_table.running import assert_close, flattened, weights

FLOATS = ("bfloat16", "float32", "float64")


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(numpy_dtype(dtype))


def host(x):
    return x.detach().cpu().numpy()


def results(function, arrays, device, layout=layouts.contiguous):
    """The outputs, and then the gradients of the floating inputs under random cotangents."""
    inputs = [layout(values, device).detach() for values in arrays]
    leaves = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    outputs = flattened(function(*inputs))
    tracked = [x for x in outputs if x.requires_grad]
    cotangents = [
        layout(weights(tuple(x.shape), host(x).dtype.name, k), device) for k, x in enumerate(tracked)
    ]
    gradients = lightgrad.autograd.grad(tracked, leaves, cotangents) if tracked else ()
    assert all(x.device.type == device for x in (*outputs, *gradients))
    return [host(x) for x in (*outputs, *gradients)]


def assert_agrees(function, *arrays, layout=layouts.contiguous, **tolerances):
    on_gpu, on_cpu = results(function, arrays, "cuda", layout), results(function, arrays, "cpu")
    for position, (actual, expected) in enumerate(zip(on_gpu, on_cpu, strict=True)):
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, f"result {position}", **tolerances)


def run_in_backend(function, *arguments):
    """Runs one of the backend's functions on views of the tensors, in the place of a fill."""
    views = [
        View(x.data_ptr(), x.dtype, tuple(x.shape), x.stride()) if lightgrad.is_tensor(x) else x
        for x in arguments
    ]
    with patch.object(_table, "copy", lambda *_: function(*views)), patch.dict(launches.prepared):
        launches.prepared.clear()
        lightgrad.zeros((), device="cuda")
