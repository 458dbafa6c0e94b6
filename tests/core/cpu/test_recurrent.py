"""The LSTM and GRU loops against NumPy, whose gradients come from a step along the imaginary axis."""

import numpy as np
import pytest

import lightgrad
from lightgrad._core.ops.recurrent import run_steps, run_steps_backward
from lightgrad.errors import DTypeError, ShapeError
from lightgrad.ops.recurrent import Weights, recurrent
from tests.core.harness import as_array, at_any_thread_count, fenced, tensor

# (steps, batch, units), for each way of sharing out the work
SHAPES = {
    "one unit": (3, 2, 1),
    "groups of rows": (3, 101, 21),
    "slices of units, and blocks of depth": (3, 1, 259),
}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def layer(reverse, x, weight_ih, weight_hh, bias_ih, bias_hh, hidden, memory=None):
    outputs = []
    for row in x[::-1] if reverse else x:
        given, scores = row @ weight_ih.T + bias_ih, hidden @ weight_hh.T + bias_hh
        if memory is None:
            reset, keep, _ = np.split(sigmoid(given + scores), 3, -1)
            candidate = np.tanh(np.split(given, 3, -1)[2] + reset * np.split(scores, 3, -1)[2])
            hidden = (1 - keep) * candidate + keep * hidden
        else:
            admit, keep, candidate, emit = np.split(given + scores, 4, -1)
            memory = sigmoid(keep) * memory + sigmoid(admit) * np.tanh(candidate)
            hidden = sigmoid(emit) * np.tanh(memory)
        outputs.append(hidden)
    return [np.stack(outputs[::-1] if reverse else outputs), hidden, *([] if memory is None else [memory])]


def operands(rng, gates, steps, batch, units, dtype):
    rows, state = gates * units, (batch, units)
    shapes = [(steps, batch, 3), (rows, 3), (rows, units), (rows,), (rows,), *[state] * (gates - 2)]
    arrays = [rng.uniform(-1, 1, shape) for shape in shapes]
    arrays[2] /= units**0.5
    return [array.astype(dtype) for array in arrays]


def run_layer(leaves, reverse):
    x, weights, state = leaves[0], Weights(*leaves[1:5]), leaves[5:]
    mode = "LSTM" if len(state) == 2 else "GRU"
    rows, *last = recurrent("test", mode, x.flatten(0, 1), state, weights, [x.shape[:2]], reverse)
    return [rows.unflatten(0, x.shape[:2]), *last]


def results_and_gradients(reverse, arrays, cotangents):
    leaves = [tensor(fenced(array), True) for array in arrays]
    results = run_layer(leaves, reverse)
    gradients = lightgrad.autograd.grad(results, leaves, [tensor(fenced(each)) for each in cotangents])
    return [as_array(x) for x in (*results, *gradients)]


@pytest.mark.parametrize(("dtype", "reverse"), [(np.float32, False), (np.float64, True)])
@pytest.mark.parametrize("gates", [3, 4])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_values_and_gradients(isa, rng, shape, gates, dtype, reverse):
    arrays = operands(rng, gates, *shape, dtype)
    directions = [rng.uniform(-1, 1, array.shape) for array in arrays]
    expected = layer(reverse, *(a + 1e-30j * d for a, d in zip(arrays, directions, strict=True)))
    cotangents = [rng.uniform(-1, 1, each.shape).astype(dtype) for each in expected]
    actual, eps = results_and_gradients(reverse, arrays, cotangents), np.finfo(dtype).eps
    for ours, theirs in zip(actual, expected, strict=False):
        np.testing.assert_allclose(ours, theirs.real, rtol=0, atol=20 * eps)
    terms = np.concatenate(
        [(g * d).ravel() for g, d in zip(actual[len(expected) :], directions, strict=True)]
    )
    slope = sum((c * each.imag).sum() * 1e30 for c, each in zip(cotangents, expected, strict=True))
    assert abs(terms.sum() - slope) <= 50 * eps * np.linalg.norm(terms)


@pytest.mark.parametrize("gates", [3, 4])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_the_threads_change_no_bit(rng, shape, gates):
    arrays = operands(rng, gates, *shape, np.float32)
    cotangents = [rng.uniform(-1, 1, each.shape).astype(np.float32) for each in layer(False, *arrays)]
    at_any_thread_count(lambda: results_and_gradients(False, arrays, cotangents))


@pytest.mark.parametrize("gates", [3, 4])
def test_a_fading_gradient_skips_the_denormals(rng, gates):
    leaves = [tensor(array, True) for array in operands(rng, gates, 900, 1, 4, np.float32)]
    run_layer(leaves, False)[1].sum().backward()
    sizes = np.abs(as_array(leaves[0].grad))
    assert sizes[0].max() == 0 and np.finfo(np.float32).tiny < sizes[sizes > 0].min() < 1e-28


def test_operands_that_do_not_fit_are_refused():
    zeros = lightgrad.zeros
    gates, weight, state, states = zeros(2, 3, 8), zeros(8, 2), zeros(3, 2), zeros(3, 3, 2)
    for run, given in (
        (run_steps, [gates, weight, zeros(8), state, state]),
        (run_steps_backward, [gates, weight, states, states, states[1:], state, state]),
    ):
        run(True, False, *given)
        for position, x in enumerate(given):
            for wrong in (x[1:], x[..., 1:], x[0], x.long()):
                if position == 0 and run is run_steps and wrong.shape == (1, 3, 8):
                    continue  # a shorter sequence
                with pytest.raises((ShapeError, DTypeError), match="LSTM"):
                    run(True, False, *given[:position], wrong, *given[position + 1 :])
