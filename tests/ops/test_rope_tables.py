"""RoPE's frequencies under each scaling, and the cache of its tables."""

from collections import OrderedDict

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lightgrad
from lightgrad.errors import ArgumentError, UnsupportedError
from lightgrad.ops import rope_tables
from tests.op_table.rows_fused import rope_reference

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0}
SCALINGS = [
    {"rope_type": "default"},
    {"rope_type": "linear", "factor": 2.5},
    LLAMA3,
    {**LLAMA3, "factor": 32.0, "high_freq_factor": 16.0},
    YARN,
    {**YARN, "attention_factor": 1.3},
    {**YARN, "beta_fast": 16.0, "beta_slow": 2.0, "truncate": False},
    {**YARN, "mscale": 1.0, "mscale_all_dim": 0.707},
]


@pytest.fixture
def tables(monkeypatch):
    monkeypatch.setattr(rope_tables, "_tables", OrderedDict())
    return rope_tables._tables


def rotate(seq=1, head_dim=8, dtype=lightgrad.float32, **options):
    q = lightgrad.ones(1, seq, 1, head_dim, dtype=dtype)
    return lightgrad.rope(q, q, **options)[0]


@pytest.mark.parametrize("scaling", SCALINGS, ids=lambda scaling: scaling["rope_type"])
def test_scalings_match_transformers(scaling, torch, rng):
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    if scaling["rope_type"] in ("llama3", "yarn"):
        scaling = {**scaling, "original_max_position_embeddings": 256}
    parameters = {**scaling, "rope_theta": 5000.0}
    config = llama.LlamaConfig(head_dim=32, max_position_embeddings=1024, rope_parameters=dict(parameters))
    q, k = (rng.standard_normal((2, 6, heads, 32), np.float32) for heads in (4, 2))
    positions = rng.integers(0, 200, (2, 6))
    cos, sin = llama.LlamaRotaryEmbedding(config)(torch.tensor(q), torch.tensor(positions))
    expected = llama.apply_rotary_pos_emb(torch.tensor(q), torch.tensor(k), cos, sin, unsqueeze_dim=2)
    q, k, positions = map(lightgrad.tensor, (q, k, positions))
    rotated = lightgrad.rope(q, k, positions=positions, base=5000.0, scaling=parameters)
    for ours, theirs in zip(rotated, expected, strict=True):
        # Its angles, of up to 200, are float32.
        assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-4, equal_nan=False)


def test_the_gradient_carries_the_attention_factor_of_yarn():
    scaling = {**YARN, "original_max_position_embeddings": 256, "attention_factor": 1.5}
    q = lightgrad.randn(1, 3, 2, 8, dtype=lightgrad.float64, requires_grad=True)
    lightgrad.rope(q, q.detach(), offset=7, scaling=scaling)[0].square().sum().backward()
    assert_allclose(q.grad.numpy(), 2 * 1.5**2 * q.detach().numpy(), equal_nan=False)


@pytest.mark.parametrize(
    ("scaling", "error", "says"),
    [
        ({"rope_type": "dynamic", "factor": 2}, UnsupportedError, "dynamic"),
        ({"factor": 2}, UnsupportedError, "rope_type"),
        ({"rope_type": "linear"}, ArgumentError, "factor"),
        ({"rope_type": "linear", "factor": 0}, ArgumentError, "factor"),
        ({"rope_type": "linear", "factor": 2, "speed": 1}, UnsupportedError, "speed"),
        ({"rope_type": "default", "rope_theta": 5.0}, ArgumentError, "rope_theta"),
        ("linear", TypeError, "str"),
    ],
)
def test_bad_scalings_raise(scaling, error, says):
    with pytest.raises(error, match=f"rope.*{says}"):
        rotate(scaling=scaling)


def test_calls_with_the_same_frequencies_share_a_table(tables):
    rotate(seq=40)
    (table,) = tables.values()
    rotate(offset=20, interleaved=True)
    rotate(head_dim=16, rotary_dim=8, dtype=lightgrad.bfloat16)
    rotate(positions=lightgrad.tensor([39]))
    assert [kept is table for kept in tables.values()] == [True]


def test_decoding_rebuilds_the_table_only_a_few_times(tables):
    lengths = set()
    for offset in range(1000):
        rotate(offset=offset)
        lengths.update(map(len, tables.values()))
    assert len(tables) == 1
    assert len(lengths) <= 5


def test_the_number_of_tables_is_bounded_and_the_recent_ones_stay(tables):
    rotate(base=2)
    (favourite,) = tables.values()
    for base in range(3, 3 * rope_tables.CACHE_TABLES):
        rotate(base=base)
        rotate(base=2)
    assert len(tables) == rope_tables.CACHE_TABLES
    assert any(table is favourite for table in tables.values())


def test_the_bytes_of_the_tables_are_bounded(tables, monkeypatch):
    monkeypatch.setattr(rope_tables, "CACHE_BYTES", 100_000)
    for base in range(2, 12):
        rotate(offset=1000, base=base)
        assert 0 < sum(table.nbytes for table in tables.values()) <= 100_000


def test_backward_outlives_the_eviction_of_its_table(tables):
    q = lightgrad.randn(1, 3, 1, 8, requires_grad=True)
    rotated, _ = lightgrad.rope(q, q.detach(), offset=5)
    tables.clear()
    rotate(base=3)
    rotated.backward(rotated.detach())
    assert_allclose(q.grad.numpy(), q.detach().numpy(), atol=1e-6, equal_nan=False)


def test_changing_the_positions_afterwards_does_not_change_the_gradient():
    q, positions = lightgrad.randn(1, 3, 1, 8, requires_grad=True), lightgrad.tensor([[4, 9, 2]])
    rotated, _ = lightgrad.rope(q, q.detach(), positions=positions)
    positions.fill_(10**9)
    rotated.backward(rotated.detach())
    assert_allclose(q.grad.numpy(), q.detach().numpy(), atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("far", [10**7, 2**31 + 5, 10**10])
def test_huge_positions_are_right_and_are_not_cached(far, tables, rng):
    q = rng.standard_normal((2, 3, 1, 8), np.float32)
    x, positions = lightgrad.tensor(q), np.array([[far, 0, far], [7, far + 1, 7]])
    for ours, options in (
        (lightgrad.rope(x, x, offset=far), {"offset": far}),
        (lightgrad.rope(x, x, positions=lightgrad.tensor(positions)), {"positions": positions}),
    ):
        assert_allclose(ours[0].numpy(), rope_reference(q, q, **options)[0], atol=1e-5, equal_nan=False)
    assert not tables
