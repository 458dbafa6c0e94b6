"""The fused kernels at sizes that the op table does not reach: whole packs, several warps, several turns."""

import numpy as np
import pytest

import lightgrad
from lightgrad.cuda import _attention, _launch, _norm, _optimizer
from lightgrad.nn import functional as F
from tests.op_table import layouts
from tests.op_table.running import assert_close

from .comparing import FLOATS, assert_agrees, host, normal

each_float = pytest.mark.parametrize("dtype", FLOATS)
# Rows of one thread's work, of part of a warp, of several warps, and of several turns of a block.
each_width = pytest.mark.parametrize("width", [1, 24, 333, 1024, 9000])


def aligned_rows(values, device):
    """Rows with gaps between them that keep them aligned."""
    if values.ndim < 2:
        return layouts.contiguous(values, device)
    whole = np.full(
        (*values.shape[:-1], values.shape[-1] + 16), np.nan if values.dtype.kind != "i" else 77, values.dtype
    )
    whole[..., 8:-8] = values
    return layouts.contiguous(whole, device)[..., 8:-8]


each_layout = pytest.mark.parametrize("layout", [layouts.contiguous, aligned_rows, layouts.padded])


@pytest.fixture(autouse=True)
def few_blocks(monkeypatch):
    """So that blocks take several turns, as they do on large tensors."""
    monkeypatch.setattr(_launch, "MAX_BLOCKS", 3)
    monkeypatch.setattr(_norm, "WEIGHT_SUMS", 3)


@each_float
@each_width
@each_layout
def test_rms_norm(dtype, width, layout):
    x, weight = normal(7, width, dtype=dtype), normal(width, dtype=dtype)
    assert_agrees(lambda x, w: F.rms_norm(x, (width,), w, 0.1), x, weight, layout=layout)
    assert_agrees(lambda x: F.rms_norm(x, (width,), None, 0.1), x, layout=layout)


@each_float
@each_width
@each_layout
def test_swiglu(dtype, width, layout):
    assert_agrees(
        F.swiglu, normal(5, width, dtype=dtype), normal(5, width, dtype=dtype, seed=1), layout=layout
    )


@each_float
@each_width
@each_layout
@pytest.mark.parametrize("function", [F.softmax, F.log_softmax])
def test_softmax(function, dtype, width, layout):
    assert_agrees(lambda x: function(x, -1), normal(5, width, dtype=dtype), layout=layout)


@pytest.mark.parametrize("function", [F.softmax, F.log_softmax])
def test_softmax_of_extreme_rows(function):
    x = normal(6, 512)
    x[0, :500], x[1], x[2, 300], x[3, 17] = -np.inf, -np.inf, np.inf, np.nan
    x[4] += 1e30
    x[5] = np.linspace(-200, 200, 512)
    assert_agrees(lambda x: function(x, -1).detach(), x)


@each_float
@each_width
@each_layout
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_cross_entropy(reduction, dtype, width, layout):
    target = np.array([0, width - 1, -100, width // 2, width // 3])
    logits = normal(5, width, dtype=dtype)
    assert_agrees(lambda x, y: F.cross_entropy(x, y, reduction=reduction), logits, target, layout=layout)


def test_cross_entropy_of_many_rows_and_of_none_counted(rng):
    assert_agrees(F.cross_entropy, normal(1500, 4), rng.choice([0, 1, 2, 3, -100], 1500))
    assert_agrees(F.cross_entropy, normal(3, 4), np.full(3, -100))


@each_float
@each_width
@each_layout
def test_embedding(dtype, width, layout):
    ids = np.array([[4, 0, 4, 2], [4, 5, 2, 4]])
    assert_agrees(
        lambda ids, w: F.embedding(ids, w, padding_idx=2), ids, normal(7, width, dtype=dtype), layout=layout
    )


def test_embedding_adds_a_long_run_of_bfloat16_before_it_rounds():
    table = lightgrad.zeros(2, 8, dtype=lightgrad.bfloat16, device="cuda", requires_grad=True)
    F.embedding(lightgrad.ones(1024, dtype=lightgrad.int64, device="cuda"), table).sum().backward()
    assert table.grad.tolist() == [[0] * 8, [1024] * 8]


@each_float
@each_layout
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("head_dim", "rotary_dim"), [(2, 2), (64, 64), (48, 16), (22, 6), (512, 256)])
def test_rope(head_dim, rotary_dim, interleaved, dtype, layout):
    q, k = normal(2, 3, 9, head_dim, dtype=dtype), normal(2, 3, 3, head_dim, dtype=dtype)
    options = {"interleaved": interleaved, "rotary_dim": rotary_dim}
    assert_agrees(lambda q, k: lightgrad.rope(q, k, offset=1000, **options), q, k, layout=layout)
    positions = np.array([[5, 0, 5], [900, 2, 1]])
    assert_agrees(
        lambda q, k, at: lightgrad.rope(q, k, positions=at, **options), q, k, positions, layout=layout
    )


@pytest.mark.parametrize(
    ("interleaved", "expected"),
    [(False, [-1.98411, 1.59067, 2.46238, 4.17968]), (True, [-1.14264, 1.92208, 2.58568, 4.27952])],
)
def test_rope_pairing(interleaved, expected):
    q = lightgrad.tensor([1.0, 2, 3, 4], device="cuda").view(1, 1, 1, 4)
    rotated, _ = lightgrad.rope(q, q, offset=1, base=100.0, interleaved=interleaved)
    assert rotated.flatten().tolist() == pytest.approx(expected, abs=1e-5)


@each_float
@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_op_in_place_and_back(interleaved, dtype):
    from lightgrad.operations import BuildContext, RopeOp

    arrays = normal(2, 5, 4, 48, dtype=dtype), normal(2, 5, 2, 48, dtype=dtype)
    options = {"interleaved": interleaved, "rotary_dim": 32}
    expected = lightgrad.rope(*map(lightgrad.tensor, arrays), offset=7, **options)
    q, k = (lightgrad.tensor(x, device="cuda") for x in arrays)
    op = RopeOp(48, 16, device="cuda", dtype=q.dtype, **options)
    op.build(BuildContext(input_shape=q.shape))
    op.forward(q, k, q, k, offset=7)
    for actual, wanted in zip((q, k), expected, strict=True):
        assert_close(host(actual), host(wanted), "rotated")
    op.backward(q, k, q, k)
    for actual, wanted in zip((q, k), arrays, strict=True):
        assert_close(host(actual), wanted, "rotated back")


def test_rope_is_one_launch(activity):
    q, k = lightgrad.ones(2, 5, 4, 32, device="cuda"), lightgrad.ones(2, 5, 2, 32, device="cuda")
    lightgrad.rope(q, k)  # makes the table
    activity.launches.clear()
    lightgrad.rope(q, k)
    assert activity.launches == {"rope<float32, 4>": 1}


def test_packs_are_used_just_where_rows_are_aligned(activity):
    x = lightgrad.ones(4, 80, dtype=lightgrad.bfloat16, device="cuda")
    for rows, lanes, lanes_of_map in (
        (x, 8, 8),
        (x[:, 8:72], 8, 8),
        (x[:, 1:65], 1, 1),
        (x[:, :12], 1, 4),
        (x.view(16, 20)[:, :16], 1, 4),
    ):
        activity.launches.clear()
        F.softmax(rows, -1)
        rows * rows
        elementwise = f"map<float32, {lanes_of_map}>"
        assert activity.launches == {f"softmax<bfloat16, {lanes}>": 1, elementwise: 1}


def attention_inputs(dtype, queries, keys, kv_heads=2):
    """Sequence-major, as a model's projections are."""
    shapes = ((2, queries, 4, 16), (2, keys, kv_heads, 16), (2, keys, kv_heads, 8))
    return [normal(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def attend_in_blocks(max_scores, monkeypatch):
    """None leaves these small problems to their own kernels."""
    if max_scores:
        monkeypatch.setattr(_attention, "MAX_SCORES", max_scores)
        monkeypatch.setattr(_attention, "MAX_SMALL_WORK", 0)


def attend(q, k, v, mask=None, **options):
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **options)


@each_float
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("max_scores", [1, 8 * 16 * 37, 1 << 26, None])
@pytest.mark.parametrize(("queries", "keys", "kv_heads"), [(37, 37, 2), (3, 300, 4), (21, 5, 1)])
def test_attention_in_blocks(queries, keys, kv_heads, max_scores, causal, dtype, monkeypatch):
    attend_in_blocks(max_scores, monkeypatch)
    inputs = attention_inputs(dtype, queries, keys, kv_heads)
    assert_agrees(lambda q, k, v: attend(q, k, v, is_causal=causal), *inputs)


@each_float
@pytest.mark.parametrize("shape", [(19, 21), (2, 1, 1, 21), (2, 4, 19, 21)])
@pytest.mark.parametrize("max_scores", [8 * 8 * 21, None])
def test_attention_masks(shape, dtype, max_scores, rng, monkeypatch):
    attend_in_blocks(max_scores, monkeypatch)
    inputs, keep = attention_inputs(dtype, 19, 21), rng.random(shape) < 0.6
    keep[(0,) * (len(shape) - 1)] = False  # a query that sees no key
    assert_agrees(attend, *inputs, keep)
    added = np.where(keep, normal(*shape), -np.inf).astype(inputs[0].dtype)
    assert_agrees(lambda q, k, v: attend(q, k, v, lightgrad.tensor(added, device=q.device)), *inputs)


@each_float
@pytest.mark.parametrize(("head_dim", "value_dim", "keys"), [(24, 40, 600), (256, 8, 3), (8, 256, 70)])
def test_small_attention_is_three_launches(head_dim, value_dim, keys, dtype, activity):
    shapes = ((1, 2, 3, head_dim), (1, keys, 1, head_dim), (1, keys, 1, value_dim))
    assert_agrees(attend, *(normal(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)))
    names = sorted(name.partition("<")[0] for name in activity.launches.elements() if "map" not in name)
    assert names == ["attend", "key_gradients", "query_gradients"] and not activity.products


@pytest.mark.parametrize("max_scores", [1 << 26, None])
def test_batched_decoding_does_not_copy_the_cache(max_scores, activity, monkeypatch):
    attend_in_blocks(max_scores, monkeypatch)
    q, cache = normal(3, 1, 4, 32), normal(3, 100, 2, 32)
    on_gpu = [lightgrad.tensor(x, device="cuda") for x in (q, cache)]
    activity.largest_allocation = 0
    actual, expected = (
        attend(q, k[:, :70], k[:, :70]) for q, k in (on_gpu, map(lightgrad.tensor, (q, cache)))
    )
    assert_close(host(actual), host(expected), "the result")
    assert activity.largest_allocation < cache.nbytes / 10


def test_attention_memory_is_bounded(activity, monkeypatch):
    attend_in_blocks(8192, monkeypatch)
    q = lightgrad.ones(1, 2, 256, 4, device="cuda", requires_grad=True)
    F.scaled_dot_product_attention(q, q, q).sum().backward()
    assert activity.largest_allocation == 8192 * 4


@each_float
@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        ("AdamW", {"weight_decay": 0.1}),
        ("Adam", {"weight_decay": 0.1, "maximize": True, "betas": (0.3, 0.9)}),
    ],
)
def test_adam(optimizer, options, dtype, monkeypatch):
    monkeypatch.setattr(_optimizer, "CHUNK_SIZE", 4096)
    sizes = [0, 1, 7, 4096, 9001, *range(50)]  # more tensors than one launch takes

    def train(device):
        tensors = [lightgrad.tensor(normal(size, dtype=dtype), device=device) for size in sizes]
        tensors.append(layouts.padded(normal(600, dtype=dtype), device))
        tensors.append(layouts.transposed(normal(5, 8, dtype=dtype), device))
        tensors.append(lightgrad.tensor(normal(40), device=device))
        parameters = [x.detach().requires_grad_() for x in tensors]
        stepper = getattr(lightgrad.optim, optimizer)(parameters, lr=0.1, **options)
        for step in range(3):
            for position, x in enumerate(parameters):
                gradient = lightgrad.tensor(normal(*x.shape, seed=step + 1), dtype=x.dtype, device=device)
                x.grad = None if position % 5 == step else gradient  # so that step counts differ
            stepper.step()
        return [host(x) for x in parameters]

    for position, (actual, expected) in enumerate(zip(train("cuda"), train("cpu"), strict=True)):
        assert_close(actual, expected, f"parameter {position}", floor=1.0)


def test_adam_takes_many_tensors_in_one_launch(activity):
    parameters = [lightgrad.ones(size, device="cuda", requires_grad=True) for size in range(1, 49)]
    for x in parameters:
        x.grad = lightgrad.ones_like(x)
    optimizer = lightgrad.optim.AdamW(parameters)
    optimizer.step()
    activity.launches.clear()
    optimizer.step()
    assert activity.launches == {"adam<float32, 4>": 1}
