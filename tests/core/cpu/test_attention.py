"""Attention and its gradients against their definition, in float64."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lightgrad
from lightgrad._core.kernels import allocator
from lightgrad.nn.functional import dropout, scaled_dot_product_attention
from tests.core.harness import at_any_thread_count, fenced

# As a share of an array's largest element. In bfloat16 the gradients start from a rounded output.
TOLERANCE = {np.float32: 1e-5, np.float64: 1e-13, bfloat16: 2.0**-7}
every_float = pytest.mark.parametrize("dtype", TOLERANCE)

# (batch, heads, kv_heads, queries, keys, head_dim, value_dim)
SHAPES = {
    "ragged": (2, 2, 2, 13, 17, 5, 19),
    "grouped": (2, 6, 2, 40, 40, 32, 32),
    "several blocks": (1, 2, 1, 300, 290, 8, 8),
    "more queries": (1, 1, 1, 160, 9, 16, 1),
    "more keys": (1, 2, 2, 3, 530, 48, 16),
    "one query": (2, 6, 2, 1, 530, 64, 64),
    "long cache": (1, 4, 2, 1, 3200, 16, 24),
    "long cache, few queries": (1, 2, 1, 3, 2100, 16, 24),
    "shares": (1, 8, 1, 150, 30, 8, 8),
    "wide head": (1, 1, 1, 30, 40, 3000, 7),
}


def operands(rng, shape, dtype):
    """Query, key, value and the output's gradient, with the heads of a token side by side in memory."""
    batch, heads, kv_heads, queries, keys, head_dim, value_dim = shape
    sizes = [
        (queries, heads, head_dim),
        (keys, kv_heads, head_dim),
        (keys, kv_heads, value_dim),
        (queries, heads, value_dim),
    ]
    return [fenced(rng.standard_normal((batch, *size)).astype(dtype)).swapaxes(1, 2) for size in sizes]


def by_kernel(arrays, mask=None, causal=False, dropout_p=0, create_graph=False):
    inputs = [lightgrad.from_numpy(x).requires_grad_() for x in arrays[:3]]
    mask = None if mask is None else lightgrad.from_numpy(mask)
    lightgrad.manual_seed(0)
    out = scaled_dot_product_attention(*inputs, mask, dropout_p, causal, enable_gqa=True)
    gradients = lightgrad.autograd.grad(
        out, inputs, lightgrad.from_numpy(arrays[3]), create_graph=create_graph
    )
    return [x.detach().numpy() for x in (out, *gradients)]


def by_definition(arrays, mask=None, causal=False, factors=1):
    query, key, value, grad = (x.astype(float) for x in arrays)
    scale, group = max(query.shape[-1], 1) ** -0.5, query.shape[1] // key.shape[1]
    keys, values = key.repeat(group, 1), value.repeat(group, 1)
    scores = query @ keys.mT * scale
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    highest = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(highest == -np.inf, 0, highest))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1)
    grad_weights = grad @ values.mT * factors
    grad_scores = scale * weights * (grad_weights - (weights * grad_weights).sum(-1, keepdims=True))

    def over_groups(x):
        return x.reshape(*key.shape[:2], group, *x.shape[2:]).sum(2)

    return [
        weights * factors @ values,
        grad_scores @ keys,
        over_groups(grad_scores.mT @ query),
        over_groups((weights * factors).mT @ grad),
    ]


def assert_close(results, expected, dtype):
    for name, result, right in zip(["out", "query", "key", "value"], results, expected, strict=True):
        assert (result.dtype, result.shape) == (dtype, right.shape), name
        assert (abs(result.astype(float) - right) <= TOLERANCE[dtype] * abs(right).max(initial=1)).all(), name


@every_float
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_matches_the_definition_at_any_thread_count(isa, rng, dtype, shape, causal):
    arrays = operands(rng, shape, dtype)
    results = at_any_thread_count(lambda: by_kernel(arrays, causal=causal))
    assert_close(results, by_definition(arrays, causal=causal), dtype)


@pytest.mark.parametrize(
    ("shape", "causal", "dtype"),
    [
        (SHAPES["ragged"], False, np.float64),
        (SHAPES["several blocks"], True, np.float32),
        (SHAPES["shares"], True, bfloat16),
        (SHAPES["long cache"], False, np.float32),
        ((1, 1, 1, 14, 100, 1500, 7), False, np.float32),  # blocks of 48 keys start within a word of trials
    ],
)
def test_dropout(isa, rng, shape, causal, dtype):
    arrays, (batch, heads, _, queries, keys, *_) = operands(rng, shape, dtype), shape
    lightgrad.manual_seed(0)
    factors = dropout(lightgrad.ones(batch, heads, queries, keys + -keys % 32, dtype=lightgrad.float64), 0.3)
    expected = by_definition(arrays, None, causal, factors.numpy()[..., :keys])
    assert_close(at_any_thread_count(lambda: by_kernel(arrays, None, causal, 0.3)), expected, dtype)
    assert_close(by_kernel(arrays, None, causal, 0.3, create_graph=True), expected, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize(
    "case", ["ragged", "more keys", "one query", "long cache", "long cache, few queries"]
)
def test_masks(isa, rng, dtype, additive, case):
    batch, heads, _, queries, keys, *_ = SHAPES[case]
    arrays = operands(rng, SHAPES[case], dtype)
    mask = rng.random((batch, heads, queries, keys)) < 0.7
    mask[0, 0, 0] = False  # sees nothing
    mask[0, 1, 0, :-1] = False  # sees nothing before the last block
    if additive:
        mask = np.where(mask, rng.standard_normal(mask.shape), -np.inf).astype(dtype)
    for layout in [fenced(mask), np.asfortranarray(mask), mask[:1, 1:2, -1:], mask[..., -1:]]:
        for causal in [False, True]:
            assert_close(by_kernel(arrays, layout, causal), by_definition(arrays, layout, causal), dtype)


@every_float
def test_a_query_that_sees_nothing_gives_zeros(isa, dtype):
    arrays = [np.array(x, dtype).reshape(1, 1, 2, 1) for x in ([0, 0], [1, 2], [4, 8], [1, 1])]
    results = by_kernel(arrays, np.array([[False, False], [True, True]]))
    assert [x.astype(float).ravel().tolist() for x in results] == [[0, 6], [0, 1], [0, 0], [0.5, 0.5]]


def test_a_row_masked_by_a_huge_number_has_right_gradients(isa, rng):
    """Its log-sum-exp rounds to the mask, and no longer says how many keys share the weight."""
    arrays = operands(rng, (1, 2, 1, 20, 300, 8, 8), np.float32)
    mask = np.zeros((20, 300), np.float32)
    mask[3] = mask[:, 7] = np.finfo(np.float32).min
    assert_close(by_kernel(arrays, mask), by_definition(arrays, mask), np.float32)


@pytest.mark.parametrize(
    "mask", [np.arange(20) < 19, np.float32([0] * 19 + [-np.inf])], ids=["bool", "added"]
)
def test_a_hidden_score_may_overflow(isa, rng, mask):
    arrays = operands(rng, (1, 1, 1, 5, 20, 8, 8), np.float32)
    expected = by_definition(arrays, mask)
    arrays[1][..., 19, :] = arrays[2][..., 19, :] = 3e38
    assert_close(by_kernel(arrays, mask), expected, np.float32)


def test_a_nan_reaches_only_the_queries_that_see_it(isa, rng):
    arrays = operands(rng, (1, 1, 1, 30, 30, 8, 8), np.float32)
    arrays[1][0, 0, 20, 0] = np.nan
    out = by_kernel(arrays, causal=True)[0][0, 0]
    assert np.isfinite(out[:20]).all()
    assert np.isnan(out[20:]).all()


def test_consecutive_heads_share_a_kv_head():
    value = lightgrad.tensor([10.0, 20.0]).reshape(1, 2, 1, 1)
    out = scaled_dot_product_attention(lightgrad.ones(1, 4, 1, 1), value, value, enable_gqa=True)
    assert out.flatten().tolist() == [10, 10, 20, 20]


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
@pytest.mark.parametrize("axis", [0, 1, 3, 4, 5, 6])
def test_empty_axes(rng, dtype, axis):
    shape = [0 if index == axis else size for index, size in enumerate([2, 2, 1, 3, 4, 5, 6])]
    arrays = operands(rng, shape, dtype)
    assert_close(by_kernel(arrays, causal=True), by_definition(arrays, causal=True), dtype)


def test_memory_is_linear_in_the_sequence(rng):
    arrays = operands(rng, (1, 1, 1, 2048, 2048, 8, 8), np.float32)
    allocator.empty_cache()
    before = allocator.statistics()["peak"]
    by_kernel(arrays, causal=True)
    assert allocator.statistics()["peak"] - before < 32 * arrays[0].nbytes  # the scores would take 256 times
