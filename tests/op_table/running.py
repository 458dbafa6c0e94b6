"""Running a row and its derivatives on either library, and comparing what comes out."""

from functools import lru_cache

import numpy as np

import lightgrad

from . import layouts
from .inputs import FLOATS, numpy_dtype

# Relative to an element, and again to the largest element of its tensor, since sums cancel.
TOLERANCES = {"float64": 1e-10, "float32": 1e-5, "bfloat16": 2.0**-6, "float16": 2.0**-9}


def dtype_name(x):
    return str(x.dtype).rpartition(".")[2]


class Lightgrad:
    module = lightgrad

    def __init__(self, device="cpu", placements=(layouts.contiguous,)):
        self.device = device
        self.placements = placements

    def tensor(self, values, position=0):
        return self.placements[position % len(self.placements)](values, self.device).detach()

    def array(self, x):
        assert x.device.type == lightgrad.device(self.device).type, f"a result is on {x.device}"
        return np.array(x.detach().cpu().numpy())

    def function_of(self, op):
        return op.function


class PyTorch:
    def __init__(self, torch):
        self.module = torch

    def tensor(self, values, position=0):
        if values.dtype.name == "bfloat16":
            return self.module.tensor(values.astype(np.float32)).bfloat16()
        return self.module.tensor(values)

    def array(self, x):
        wide = x.detach().float() if x.dtype is self.module.bfloat16 else x.detach()
        return wide.numpy().astype(numpy_dtype(dtype_name(x)))

    def function_of(self, op):
        return op.peer


def sample(inputs, dtype, seed=0):
    rng = np.random.default_rng(seed)
    return [input.sample(rng, dtype) for input in inputs]


@lru_cache(maxsize=4096)
def weights(shape, dtype, seed):
    """Random cotangents. They fit in bfloat16, so that they are the same in every dtype."""
    values = np.random.default_rng([1, seed]).standard_normal(shape)
    return np.array(values).astype(numpy_dtype("bfloat16")).astype(numpy_dtype(dtype))


def flattened(result):
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in flattened(item)]
    return [result]


class Run:
    """One call of a row. Its methods give dictionaries from a label to an ndarray."""

    def __init__(self, library, op, arrays, wanted=None):
        """`wanted` has the positions of the inputs that get a gradient; by default all that can."""
        self.library = library
        self.tensors = [library.tensor(values, position) for position, values in enumerate(arrays)]
        self.leaves = {
            position: x.requires_grad_()
            for position, (x, input) in enumerate(zip(self.tensors, op.inputs, strict=True))
            if input.differentiable and x.is_floating_point() and (wanted is None or position in wanted)
        }
        operands = list(self.tensors)
        if op.in_place:  # a leaf cannot be written to, so a copy with its layout is
            operands[0] = library.tensor(arrays[0]).copy_(operands[0])
        arguments, keywords = op.bind(operands)
        self.outputs = flattened(library.function_of(op)(library.module, *arguments, **keywords))
        if op.in_place:
            self.outputs = [x for x in self.outputs if x is not None and x is not operands[0]] + operands[:1]

    def values(self):
        return {
            f"output {position}": self.library.array(x) if self.library.module.is_tensor(x) else np.asarray(x)
            for position, x in enumerate(self.outputs)
        }

    def tracked(self):
        return {position: x for position, x in enumerate(self.outputs) if getattr(x, "requires_grad", False)}

    def _weights_for(self, tensors, seed):
        return {
            position: self.library.tensor(weights(tuple(x.shape), dtype_name(x), seed + position), position)
            for position, x in tensors.items()
        }

    def _differentiate(self, outputs, cotangents, inputs, create_graph=False):
        tracked = [position for position, x in outputs.items() if x.requires_grad]
        found = [None] * len(inputs)
        if tracked and inputs:
            found = self.library.module.autograd.grad(
                [outputs[position] for position in tracked],
                list(inputs.values()),
                [cotangents[position] for position in tracked],
                retain_graph=True,
                create_graph=create_graph,
                allow_unused=True,
            )
        return {
            key: self.library.module.zeros_like(x) if gradient is None else gradient
            for (key, x), gradient in zip(inputs.items(), found, strict=True)
        }

    def _labelled(self, label, tensors):
        return {f"{label} {key}": self.library.array(x) for key, x in tensors.items()}

    def gradients(self):
        """Of the sum of each output k times `weights(seed=k)`."""
        outputs = self.tracked()
        found = self._differentiate(outputs, self._weights_for(outputs, 0), self.leaves)
        return self._labelled("gradient", found)

    def accumulate(self):
        """Runs `backward`, which frees the graph, and gives the same as `gradients` from each `.grad`."""
        outputs = self.tracked()
        cotangents = self._weights_for(outputs, 0)
        if outputs:
            self.library.module.autograd.backward(list(outputs.values()), list(cotangents.values()))
        for position, x in cotangents.items():
            before = weights(tuple(x.shape), dtype_name(x), position)
            assert np.array_equal(self.library.array(x), before), f"backward changed cotangent {position}"
        zeros_like = self.library.module.zeros_like
        found = {position: zeros_like(x) if x.grad is None else x.grad for position, x in self.leaves.items()}
        return self._labelled("gradient", found)

    def second_derivatives(self):
        """Of the sum of each gradient k times `weights(seed=100 + k)`, by the inputs and the cotangents."""
        outputs = self.tracked()
        cotangents = {position: x.requires_grad_() for position, x in self._weights_for(outputs, 0).items()}
        first = self._differentiate(outputs, cotangents, self.leaves, create_graph=True)
        variables = {f"by input {position}": x for position, x in self.leaves.items()}
        variables |= {f"by cotangent {position}": x for position, x in cotangents.items()}
        second = self._differentiate(first, self._weights_for(first, 100), variables)
        return self._labelled("recorded gradient", first) | self._labelled("second derivative", second)

    def values_and_gradients(self):
        return self.values() | self.gradients()


def assert_close(actual, expected, label, rtol=None, of_largest=None, floor=0.0):
    """NaN and infinities must be in the same places. Integers must be equal."""
    assert actual.shape == expected.shape, f"{label}: shape {actual.shape}, expected {expected.shape}"
    if actual.dtype == expected.dtype and actual.tobytes() == expected.tobytes():
        return
    if actual.dtype.name in FLOATS:
        rtol = TOLERANCES[actual.dtype.name] if rtol is None else rtol
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        finite = np.isfinite(expected)
        magnitude = np.where(finite, abs(expected), 0)
        slack = (rtol if of_largest is None else of_largest) * magnitude.max(initial=floor)
        with np.errstate(invalid="ignore", over="ignore"):
            near = abs(actual - expected) <= rtol * magnitude + slack
        agrees = np.where(finite, near, (actual == expected) | (np.isnan(actual) & np.isnan(expected)))
    else:
        agrees = actual == expected
    if not np.all(agrees):
        wrong = np.argwhere(~np.atleast_1d(agrees))
        first = tuple(wrong[0].tolist())
        got, wanted = np.atleast_1d(actual)[first], np.atleast_1d(expected)[first]
        raise AssertionError(
            f"{label}: {len(wrong)} of {actual.size} differ; {got} at {first} is not {wanted}"
        )


def assert_same(actual, expected, context, same_dtype=True, **tolerances):
    """Compares two dictionaries from `Run`."""
    assert list(actual) == list(expected), f"{context}: got {list(actual)}, expected {list(expected)}"
    for label, values in actual.items():
        wanted = expected[label]
        if same_dtype:
            assert values.dtype == wanted.dtype, (
                f"{context}, {label}: {values.dtype}, expected {wanted.dtype}"
            )
        # Inputs and cotangents are of order 1, so a derivative that cancels to 0 leaves noise of that order.
        floor = 0.0 if label.startswith("output") and values.size > 1 else 1.0
        assert_close(values, wanted, f"{context}, {label}", floor=floor, **tolerances)
