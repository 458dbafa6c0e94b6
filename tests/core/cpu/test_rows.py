"""Softmax, cross-entropy, RMSNorm, SwiGLU, embedding, RoPE and Adam, against their definitions in float64."""

import itertools

import numpy as np
import pytest

import lightgrad
from lightgrad._core.ops.optimizer import adam_step
from lightgrad.errors import OutOfRangeError
from lightgrad.nn import functional
from tests.core.harness import (
    FLOATS,
    LAYOUTS,
    assert_rounded_once,
    at_any_thread_count,
    tensor,
    wide,
)

# Vector tails, whole vectors, batches and groups of rows, and the lengths at which a row is cut or spilled.
SHAPES = [(0, 3), (2, 3), (35, 10), (17, 16), (33, 37), (9, 515), (3, 2047), (2, 2049), (2, 9001), (700, 65)]
NARROW_ROWS = [(256, 1), (301, 3), (1000, 7)]  # softmax transposes these

# For softmax down columns: too few of them, vector tails, several bands, and sums of several stretches.
STACKS = [(0, 3, 8), (2, 5, 3), (1, 1, 4), (3, 7, 19), (1, 32, 64), (2, 33, 531), (1, 5000, 17)]

each_float = pytest.mark.parametrize("dtype", FLOATS)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def random_rows(rng, shape, dtype):
    layout = LAYOUTS["padded rows" if shape[0] % 2 else "contiguous"]
    return tensor(layout(rng.normal(size=shape).astype(dtype)), requires_grad=True)


def backward_from_noise(rng, y):
    """Returns the gradient that it fed in."""
    cotangent = np.asarray(rng.normal(size=y.shape)).astype(y.detach().numpy().dtype)
    y.backward(tensor(cotangent))
    return wide(cotangent)


def log_softmax(x):
    """Along axis 1."""
    shifted = x - x.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


@each_float
def test_softmax(isa, dtype, rng):
    for shape in SHAPES + NARROW_ROWS + STACKS:
        x = random_rows(rng, shape, dtype)
        y = x.softmax(1)
        grad = backward_from_noise(rng, y)
        assert_rounded_once(y, np.exp(log_softmax(wide(x))))
        assert_rounded_once(x.grad, wide(y) * (grad - (grad * wide(y)).sum(1, keepdims=True)))


@each_float
def test_log_softmax(isa, dtype, rng):
    for shape in SHAPES + NARROW_ROWS + STACKS:
        x = random_rows(rng, shape, dtype)
        y = x.log_softmax(1)
        grad = backward_from_noise(rng, y)
        assert_rounded_once(y, log_softmax(wide(x)))
        assert_rounded_once(x.grad, grad - np.exp(wide(y)) * grad.sum(1, keepdims=True))


@each_float
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_cross_entropy(isa, dtype, reduction, rng):
    for rows, classes in [*SHAPES, *NARROW_ROWS, (1, 9), (19, 17)]:
        x = random_rows(rng, (rows, classes), dtype)
        target = rng.integers(0, classes, rows)
        target[:1], target[1::3] = classes - 1, -100
        loss = functional.cross_entropy(x, tensor(target), reduction=reduction)
        grad = backward_from_noise(rng, loss)

        counted, one_hot = target != -100, np.arange(classes) == target[:, None]
        divisor = counted.sum() if reduction == "mean" else 1
        losses = -(log_softmax(wide(x)) * one_hot).sum(1)
        assert_rounded_once(loss, losses if reduction == "none" else losses.sum() / divisor)
        weights = (counted * grad / divisor)[:, None]
        assert_rounded_once(x.grad, (np.exp(log_softmax(wide(x))) - one_hot) * weights)


@each_float
def test_infinite_and_huge_logits(isa, dtype):
    inf, nan = np.inf, np.nan
    rows = [[0, -inf, 0], [-inf, 1, 1], [1e30, 1e30, 0], [-1e30] * 3, [-inf] * 3, [0, inf, 0], [0, 0, nan]]
    x = tensor(np.array(rows).astype(dtype), requires_grad=True)
    expected = log_softmax(wide(x))
    assert_rounded_once(x.softmax(-1), np.exp(expected))
    assert_rounded_once(x.T.softmax(0), np.exp(expected).T)
    losses = functional.cross_entropy(x, tensor(np.zeros(len(rows), np.int64)), reduction="none")
    losses.backward(lightgrad.ones_like(losses))
    assert_rounded_once(losses, -expected[:, 0])
    assert_rounded_once(x.grad, np.exp(expected) - [1, 0, 0])


def test_all_targets_ignored(isa):
    x = lightgrad.ones(2, 3, requires_grad=True)
    loss = functional.cross_entropy(x, tensor([-100, -100]))
    loss.backward()
    assert np.isnan(loss.item())
    assert x.grad.tolist() == [[0, 0, 0]] * 2


@pytest.mark.parametrize("bad", [-1, 3, 2**62])
def test_indices_out_of_range(bad):
    x = lightgrad.ones(3, 3, requires_grad=True)
    for op in (functional.cross_entropy, lambda table, indices: functional.embedding(indices, table)):
        indices = np.array([0, 1, 2])
        total = op(x, tensor(indices)).sum()
        indices[1] = bad  # through NumPy, which no version counter sees
        if op is functional.cross_entropy:
            with pytest.raises(OutOfRangeError, match=str(bad)):
                total.backward()
        else:  # it has kept the offsets that it checked
            assert lightgrad.autograd.grad(total, x)[0].tolist() == [[1] * 3] * 3
        with pytest.raises(OutOfRangeError, match=str(bad)):
            op(x, tensor(indices))


def test_long_rows_are_summed_accurately(isa):
    x = np.full((1, 10**6), 0.1, np.float32)
    x[0, 0] = 1
    assert_rounded_once(tensor(x).softmax(-1), np.exp(log_softmax(wide(x))))
    assert_rounded_once(functional.rms_norm(tensor(x), [10**6], eps=0), x / np.sqrt(np.mean(wide(x) ** 2)))


@each_float
@pytest.mark.parametrize("trained", ["input", "weight", "both", "input, with no weight"])
def test_rms_norm(isa, dtype, trained, rng):
    for shape in SHAPES:
        x = random_rows(rng, shape, dtype).requires_grad_(trained != "weight")
        weight = random_rows(rng, shape[1:], dtype).requires_grad_(trained in ("weight", "both"))
        has_weight = trained != "input, with no weight"
        y = functional.rms_norm(x, shape[1:], weight if has_weight else None, eps=0.25)
        grad = backward_from_noise(rng, y)

        scale = wide(weight) if has_weight else 1
        rms = np.sqrt((wide(x) ** 2).mean(1, keepdims=True) + 0.25)
        unit = wide(x) / rms
        assert_rounded_once(y, unit * scale)
        if x.requires_grad:
            along_unit = unit * (grad * scale * unit).mean(1, keepdims=True)
            assert_rounded_once(x.grad, (grad * scale - along_unit) / rms)
        if weight.requires_grad:
            assert_rounded_once(weight.grad, (grad * unit).sum(0))


@each_float
def test_swiglu(isa, dtype, rng):
    for shape in SHAPES:
        gate, up = random_rows(rng, shape, dtype), random_rows(rng, shape, dtype)
        y = functional.swiglu(gate, up)
        grad = backward_from_noise(rng, y)
        sigmoid = 1 / (1 + np.exp(-wide(gate)))
        assert_rounded_once(y, wide(gate) * sigmoid * wide(up))
        assert_rounded_once(gate.grad, grad * wide(up) * sigmoid * (1 + wide(gate) * (1 - sigmoid)))
        assert_rounded_once(up.grad, grad * wide(gate) * sigmoid)


@each_float
def test_embedding(isa, dtype, rng):
    for count, columns in SHAPES:
        table, indices = random_rows(rng, (7, columns), dtype), rng.integers(0, 6, count)
        y = functional.embedding(tensor(indices), table, padding_idx=2)
        grad = backward_from_noise(rng, y)
        np.testing.assert_array_equal(wide(y), wide(table)[indices])
        expected = np.zeros(table.shape)
        np.add.at(expected, indices[indices != 2], grad[indices != 2])
        assert_rounded_once(table.grad, expected)


def rotated(x, positions, rotary_dim, interleaved):
    pairs = np.arange(rotary_dim // 2)
    first, second = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    angles = positions[:, :, None, None] * 100.0 ** (-2 * pairs / rotary_dim)
    turned = (x[..., first] + 1j * x[..., second]) * np.exp(1j * angles)
    out = x.copy()
    out[..., first], out[..., second] = turned.real, turned.imag
    return out


@each_float
@pytest.mark.parametrize("interleaved", [False, True])
def test_rope(isa, dtype, interleaved, rng):
    for length, head_dim, rotary_dim in [(3, 2, 2), (5, 11, 6), (4, 32, 32), (2, 80, 70), (70, 64, 64)]:
        q = random_rows(rng, (3, length, 4, head_dim), dtype)
        k = tensor(rng.normal(size=(3, 2, length, head_dim)).astype(dtype).transpose(0, 2, 1, 3))
        scattered, consecutive = rng.integers(0, 4, (3, length)), np.arange(length)[None] + 1
        for positions, where in [(scattered, {"positions": tensor(scattered)}), (consecutive, {"offset": 1})]:
            q.grad = None
            q_out, k_out = lightgrad.rope(
                q, k, base=100.0, rotary_dim=rotary_dim, interleaved=interleaved, **where
            )
            grad = backward_from_noise(rng, q_out)
            assert_rounded_once(q_out, rotated(wide(q), positions, rotary_dim, interleaved))
            assert_rounded_once(k_out, rotated(wide(k), positions, rotary_dim, interleaved))
            assert_rounded_once(q.grad, rotated(grad, -positions, rotary_dim, interleaved))


@pytest.mark.parametrize(("beta1", "decoupled", "maximize"), [(0.9, True, False), (0.3, False, True)])
def test_adam_on_tensors_of_mixed_sizes_types_and_ages(isa, beta1, decoupled, maximize, rng):
    lr, beta2, eps, decay = 0.1, 0.99, 1e-3, 0.2
    state, expected = {}, []
    for index, size in enumerate([0, 5, 255, 256, 0, 257, 9001, 1, 30000, 0]):
        dtype, step = FLOATS[index % 3], index // 2 + 1
        values = rng.normal(size=(4, size))
        values[3] = np.abs(values[3]) + 0.1
        param, grad, mean, square = map(tensor, values.astype(dtype))
        param.requires_grad_().grad = grad
        state[param] = {"step": step - 1, "exp_avg": mean, "exp_avg_sq": square}

        p, g = wide(param), -wide(grad) if maximize else wide(grad)
        p, g = (p * (1 - lr * decay), g) if decoupled else (p, g + decay * p)
        m, v = beta1 * wide(mean) + (1 - beta1) * g, beta2 * wide(square) + (1 - beta2) * g**2
        p = p - lr * m / (1 - beta1**step) / (np.sqrt(v / (1 - beta2**step)) + eps)
        expected += [(param, p), (mean, m), (square, v)]
    adam_step(list(state), state, lr, beta1, beta2, eps, decay, decoupled, maximize)
    for actual, values in expected:
        assert_rounded_once(actual, values)


def test_adam_finds_each_state_in_any_order_and_layout(rng):
    layouts = [np.copy, np.asfortranarray, lambda x: x[::-1].copy()[::-1]]
    states, expected = [], []
    for shape, turn in itertools.product([(3, 4), (1, 5), (5, 1)], range(3)):
        values = rng.uniform(0.5, 2, (4, *shape))
        param, grad, mean, square = (tensor(layouts[(turn + i) % 3](x)) for i, x in enumerate(values))
        param.requires_grad_().grad = grad
        members = [("step", tensor(np.float32(turn))), ("exp_avg", mean), ("exp_avg_sq", square)]
        states.append((param, dict(members[turn:] + members[:turn])))
        p, g, m, v = values
        m, v = (m + g) / 2, (3 * v + g * g) / 4
        p = p - 0.1 * m / (1 - 0.5 ** (turn + 1)) / np.sqrt(v / (1 - 0.75 ** (turn + 1)))
        expected += [(param, p), (mean, m), (square, v), (members[0][1], np.array(turn + 1.0))]
    state = dict(states[:3] + states[:2:-1])
    adam_step([param for param, _ in states], state, 0.1, 0.5, 0.75, 0.0, 0.0, True, False)
    for actual, values in expected:
        assert_rounded_once(actual, values)
        assert actual._version == 1


def test_thread_count_does_not_matter(isa, rng):
    table, weight = rng.normal(size=(50, 130)).astype(np.float32), rng.normal(size=130).astype(np.float32)
    indices = tensor(rng.integers(0, 50, 1200))

    def train_one_step():
        params = [tensor(table.copy(), requires_grad=True), tensor(weight.copy(), requires_grad=True)]
        x = functional.rms_norm(functional.embedding(indices, params[0]), [130], params[1])
        q, k = lightgrad.rope(x.view(4, 300, 1, 130), x.softmax(-1).view(4, 300, 1, 130))
        loss = functional.cross_entropy(functional.swiglu(q, k).view(1200, 130), indices)
        loss.backward()
        adam_step(params, {}, 0.1, 0.9, 0.99, 1e-8, 0.1, True, False)
        return [loss, *params, *(param.grad for param in params)]

    at_any_thread_count(train_one_step)


@pytest.mark.parametrize("shape", [(0, 2**40), (2**40, 0), (2**20, 0, 2**20)])
def test_a_long_axis_of_an_empty_tensor_is_not_walked(shape):
    x = lightgrad.ones(*shape, requires_grad=True)
    for y in (x.softmax(0), x.softmax(1), x.log_softmax(1), functional.swiglu(x, x)):
        (grad,) = lightgrad.autograd.grad(y, x, y)
        assert y.shape == grad.shape == shape
