"""Faults that other libraries have shipped, each with the right value."""

import math
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lightgrad
import lightgrad.nn.functional as F
from lightgrad import tensor
from lightgrad.errors import ArgumentError, AutogradError, OutOfRangeError, UnsupportedError
from tests.op_table import layouts


def leaf(values):
    return tensor(values, dtype=lightgrad.float32, requires_grad=True)


def assert_values(x, expected, atol=1e-5):
    assert x.shape == np.shape(expected)
    assert_allclose(x.tolist(), expected, rtol=0, atol=atol, equal_nan=False)


def test_repeated_indices_add_their_gradients():
    x = leaf([1, 2, 3])
    x.gather(0, tensor([1, 1, 1])).sum().backward()
    assert x.grad.tolist() == [0, 3, 0]


def test_pow_at_a_zero_base():
    a, b = leaf([0, 0, 0, 3]), leaf([0, 1, 2, 2])
    (a**b).sum().backward()
    assert_values(a.grad, [0, 1, 0, 6])
    assert_values(b.grad, [0, 0, 0, 9.88751])


@pytest.mark.parametrize(
    ("largest", "expected"),
    [
        (lambda x: x.max(), [0.5, 0, 0.5]),
        (lambda x: x.amax(0), [0.5, 0, 0.5]),
        (lambda x: x.max(0).values, [1, 0, 0]),
    ],
)
def test_ties(largest, expected):
    x = leaf([7, 2, 7])
    largest(x).backward()
    assert x.grad.tolist() == expected


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    ("function", "values", "slopes"),
    [(F.sigmoid, [0, 0.5, 1], [0, 0.25, 0]), (F.silu, [0, 0, 200], [0, 0.5, 1])],
)
def test_extreme_values(function, values, slopes, create_graph, isa):
    x = leaf([-200, 0, 200])
    assert_values(function(x), values)
    assert_values(lightgrad.autograd.grad(function(x).sum(), x, create_graph=create_graph)[0], slopes)


def test_two_gradients_never_share_memory():
    a, b, g = leaf([1, 1]), leaf([1, 1]), tensor([1.0, 2.0])
    (a + b).backward(g)
    (a * 4).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist(), g.tolist()) == ([5, 6], [1, 2], [1, 2])


def test_a_second_pass_starts_from_clean_interior_gradients():
    x = leaf(2)
    y = (x * 3) * 5
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 30


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x[:1].add_(5),
        lambda x: x.data.mul_(2),
        lambda x: x.detach().zero_(),
        lambda x: x.__setitem__([0], 5),
        lambda x: x.__setitem__(x > 2, 5),
        lambda x: x.normal_(),
        lambda x: x.clamp_(max=1),
    ],
)
def test_changing_a_saved_tensor_raises(change):
    w, x = leaf([1, 1]), tensor([2.0, 3.0])
    y = (w * x).sum()
    change(x)
    with pytest.raises(AutogradError, match="modified in place"):
        y.backward()


def test_long_sums_keep_their_digits(isa):
    x = lightgrad.full((200_000, 2), 0.1)
    assert_values(x.sum(0), [20000, 20000], atol=0.02)
    assert_values(x.T.contiguous().sum(1), [20000, 20000], atol=0.02)
    assert_values(x.mean(), 0.1, atol=1e-7)


def test_long_sums_in_a_gradient_keep_their_digits():
    cotangent = lightgrad.full((200_000, 2), 0.1)
    for spread in (lambda x: x.expand(200_000, 2), lambda x: x[lightgrad.zeros(200_000).long()]):
        x = leaf([[1, 1]])
        spread(x).backward(cotangent)
        assert_values(x.grad, [[20000, 20000]], atol=0.02)


def test_a_product_over_an_empty_axis():
    a, b = lightgrad.ones(2, 0, requires_grad=True), lightgrad.ones(0, 3, requires_grad=True)
    product = a @ b
    product.sum().backward()
    assert product.tolist() == [[0, 0, 0], [0, 0, 0]]
    assert (a.grad.shape, b.grad.shape) == ((2, 0), (0, 3))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("mask", [[[False, False], [True, True]], [[-math.inf, -math.inf], [0, 0]]])
def test_a_fully_masked_query(mask, create_graph, isa):
    q, k, v = leaf([[0], [0]]), leaf([[1], [2]]), leaf([[4], [8]])
    out = F.scaled_dot_product_attention(q, k, v, tensor(mask))
    assert_values(out, [[0], [6]])
    gradients = lightgrad.autograd.grad(out.sum(), (q, k, v), create_graph=create_graph)
    for gradient, expected in zip(gradients, ([[0], [1]], [[0], [0]], [[0.5], [0.5]]), strict=True):
        assert_values(gradient, expected)


def test_is_causal_is_aligned_at_the_top_left():
    values = tensor([[1.0], [3.0], [100.0]])
    out = F.scaled_dot_product_attention(lightgrad.zeros(2, 1), lightgrad.zeros(3, 1), values, is_causal=True)
    assert_values(out, [[1], [2]])


def test_consecutive_query_heads_share_a_key_head():
    q, k, v = lightgrad.ones(1, 4, 1, 1), lightgrad.ones(1, 2, 1, 1), tensor([10.0, 20.0]).view(1, 2, 1, 1)
    assert_values(F.scaled_dot_product_attention(q, k, v, enable_gqa=True).flatten(), [10, 10, 20, 20])


@pytest.mark.parametrize(
    ("interleaved", "expected"),
    [(False, [-1.98411, 1.59067, 2.46238, 4.17968]), (True, [-1.14264, 1.92208, 2.58568, 4.27952])],
)
def test_rope_pairing(interleaved, expected, isa):
    q = tensor([1.0, 2.0, 3.0, 4.0]).view(1, 1, 1, 4)
    for rotated in lightgrad.rope(q, q, offset=1, base=100, interleaved=interleaved):
        assert_values(rotated.flatten(), expected)


def test_rope_angles_never_pass_through_bfloat16(isa):
    q = tensor([[1, 0], [1, 0]], dtype=lightgrad.bfloat16).view(1, 2, 1, 2)
    rotated, _ = lightgrad.rope(q, q, offset=1000)
    expected = tensor([[0.56238, 0.82688], [-0.39194, 0.91999]]).bfloat16()
    assert rotated.view(2, 2).tolist() == expected.tolist()


def frequencies(head_dim, **options):
    """Each pair's angle at position 1."""
    q = lightgrad.tensor([1, 0] * (head_dim // 2), dtype=lightgrad.float64).view(1, 1, 1, -1)
    cosines, sines = lightgrad.rope(q, q, offset=1, interleaved=True, **options)[0].view(-1, 2).T.numpy()
    return np.arctan2(sines, cosines)


@pytest.mark.parametrize(
    "kind", [{"type": "linear"}, {"rope_type": "linear"}, {"rope_type": "linear", "rope_theta": 100}]
)
def test_spellings_of_rope_scaling(kind):
    assert_allclose(frequencies(4, base=100, scaling={**kind, "factor": 2}), [0.5, 0.05])


@pytest.mark.parametrize("key", ["type", "rope_type"])
def test_an_unknown_rope_scaling_raises(key):
    with pytest.raises(UnsupportedError, match="spiral"):
        frequencies(4, scaling={key: "spiral", "factor": 2})


def test_llama3_scaling():
    scaling = {
        "factor": 32,
        "low_freq_factor": 1,
        "high_freq_factor": 4,
        "original_max_position_embeddings": 1024,
    }
    found = frequencies(8, base=1e4, scaling={"rope_type": "llama3", **scaling})
    assert_allclose(found, [1, 0.1, 0.00234606, 3.125e-5], rtol=1e-5)


@pytest.mark.parametrize("target", [-1, 3])
def test_a_target_outside_the_classes_raises(target):
    with pytest.raises(OutOfRangeError, match=f"cross_entropy.*{target}"):
        F.cross_entropy(lightgrad.zeros(2, 3), tensor([0, target]))


def test_all_targets_ignored():
    logits = leaf([[1, 2, 3], [4, 5, 6]])
    loss = F.cross_entropy(logits, tensor([-100, -100]))
    loss.backward()
    assert math.isnan(loss.item())
    assert logits.grad.tolist() == [[0, 0, 0], [0, 0, 0]]


def unaligned(values):
    shifted = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    shifted[...] = values
    return shifted


UNUSUAL_ARRAYS = {
    "read-only": lambda values: np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape),
    "negative strides": lambda values: values[::-1, ::-1],
    "stride 0": lambda values: np.broadcast_to(values[:, :1], values.shape),
    "overlapping rows": lambda values: np.lib.stride_tricks.sliding_window_view(values.ravel()[:39], 20),
    "unaligned": unaligned,
    "odd strides": lambda values: np.rec.fromarrays([values > 0, values], names="flag,value")["value"],
    "byte-swapped": lambda values: values.astype(values.dtype.newbyteorder()),
}
KERNELS = [
    lambda x: x.exp() * x,
    lambda x: x.sum(0) + x.amax(1),
    lambda x: x @ x,
    lambda x: x.softmax(-1),
    lambda x: F.rms_norm(x, [20], x[0]),
    lambda x: F.swiglu(x, x),
    lambda x: F.cross_entropy(x, lightgrad.arange(20)),
    lambda x: F.embedding(tensor([3, 19, 3]), x),
    lambda x: F.scaled_dot_product_attention(x, x, x, x),
    lambda x: lightgrad.rope(x[None, :, None], x[None, :, None])[0],
    lambda x: x[2:, ::3] * x[[0], ::3],
]


@pytest.mark.parametrize("kind", UNUSUAL_ARRAYS)
def test_unusual_arrays_act_as_their_copies(kind, rng):
    array = UNUSUAL_ARRAYS[kind](rng.standard_normal((20, 20)))
    for kernel in KERNELS:
        results = []
        for source in (array, np.array(array, np.float64, order="C")):
            x = lightgrad.as_tensor(source).requires_grad_()
            out = kernel(x)
            out.square().sum().backward()
            results.append(np.append(out.tolist(), x.grad.tolist()))
        assert_allclose(*results, rtol=1e-9, atol=1e-9, equal_nan=False)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(1),
        lambda x: x.exp_(),
        lambda x: x[1:].zero_(),
        lambda x: x.detach().copy_(x * 2),
        lambda x: x.uniform_(),
        lambda x: x.__setitem__(0, 5),
        lambda x: x.__setitem__([0], 5),
        lambda x: x.__setitem__(x > 0, 5),
    ],
)
def test_writing_to_read_only_memory_raises(write):
    x = layouts.read_only(np.ones(3), "cpu")
    with pytest.raises(ArgumentError, match="read-only"):
        write(x)
    assert x.tolist() == [1, 1, 1]
    assert not x.numpy().flags.writeable


def test_numpy_scalars_keep_float32_and_the_tape():
    a, b = leaf([1, 2]), leaf([1, 5])
    tripled, halved = np.float64(3) * a, b / np.sqrt(4)
    (tripled + halved).sum().backward()
    assert tripled.dtype is halved.dtype is lightgrad.float32
    assert (tripled.tolist(), halved.tolist()) == ([3, 6], [0.5, 2.5])
    assert (a.grad.tolist(), b.grad.tolist()) == ([3, 3], [0.5, 0.5])


def test_bfloat16_rounds_to_nearest_even(isa):
    values = tensor([1.005859375, 1.00390625, 1.01171875] * 20)
    assert values.bfloat16().tolist() == [1.0078125, 1.0, 1.015625] * 20


def test_every_nan_stays_nan_in_bfloat16(isa):
    bits = np.array([0x7FC00000, 0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF] * 10, np.uint32)
    assert lightgrad.from_numpy(bits.view(np.float32)).bfloat16().isnan().all()


def test_kernels_leave_subnormal_numbers_switched_on(isa):
    x = lightgrad.randn(64, 64)
    F.scaled_dot_product_attention(x @ x, x.exp(), x.softmax(0))
    assert sys.float_info.min / 4 > 0


def test_more_elements_than_a_32_bit_index_reaches():
    # NumPy's zeros are untouched pages, which cost no memory.
    x = lightgrad.from_numpy(np.zeros(2**31 + 16, np.uint8))
    x[-2:] += 7
    x[[2**31 + 1]] = 9
    assert x.numel() == 2**31 + 16
    assert x[2**31 :].tolist() == [0, 9, *[0] * 12, 7, 7]
    assert x[[-1, 2**31 + 1]].tolist() == [7, 9]
    assert (x.view(2, -1)[:, -1] * 2).tolist() == [0, 14]
    assert x[1 :: 2**31].sum().item() == 9
    assert x.view(-1, 16).T[14, -1].item() == 7
