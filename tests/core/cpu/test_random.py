"""Draws and dropout against Philox, written out in NumPy."""

import zlib

import numpy as np
import pytest

import lightgrad
from lightgrad._core.ops import random
from lightgrad.autograd import gradgradcheck
from tests.core.harness import FLOATS, assert_rounded_once, at_any_thread_count, fenced, tensor, wide

STREAM = (0x299F31D0_A4093822, 0x03707344_13198A2E)
SIZES = (0, 1, 33, 1024, 12_345)  # a tile is 1024, and the last takes several threads
LOW = 2**32 - 1


def philox(numbers, stream=STREAM):
    """The four words of each block, as uint64."""
    numbers, (key, counter) = np.asarray(numbers, np.uint64), stream
    a, b, c, d = np.broadcast_arrays(numbers & LOW, numbers >> 32, *np.uint64([counter & LOW, counter >> 32]))
    for step in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        low_key, high_key = (key + step * 0x9E3779B9) & LOW, ((key >> 32) + step * 0xBB67AE85) & LOW
        a, b, c, d = second >> 32 ^ b ^ low_key, second & LOW, first >> 32 ^ d ^ high_key, first & LOW
    return np.stack([a, b, c, d], -1)


def stream_of(count, dtype):
    return philox(np.arange(count)).astype(np.uint32).ravel().view(dtype)


def trials(count, p):
    """Each trial's fraction is put together from its first 40 digits."""
    words = philox(32 * np.arange(-(-count // 32))[:, None] + np.arange(10)).reshape(-1, 1, 40)
    digits = words >> np.arange(32, dtype=np.uint64)[:, None] & 1
    return (digits * 0.5 ** np.arange(1, 41)).sum(-1).ravel()[:count] < p


def drawn(draw, size, dtype, *settings):
    return at_any_thread_count(lambda: [draw(tensor(np.empty(size, dtype)), STREAM, *settings).numpy()])[0]


def test_the_oracle_gives_the_published_answers():
    assert philox([0], (0, 0)).tolist() == [[0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]]
    assert philox([0x85A308D3_243F6A88]).tolist() == [[0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]]


@pytest.mark.parametrize("dtype", [*FLOATS, np.float16])
def test_uniform(dtype, isa):
    for size in SIZES:
        if dtype is np.float64:
            fractions = (stream_of(size, np.uint64) >> 12) * 2.0**-52
        else:
            fractions = (stream_of(size, np.uint32) >> 8).astype(np.float32) * 2.0**-24
        expected = (fractions[:size] * 3.3 - 0.7).astype(dtype)
        assert drawn(random.uniform, size, dtype, -0.7, 3.3).tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normal(dtype, isa):
    size, single = SIZES[-1], dtype is np.float32
    radial, angular = stream_of(size, np.uint32 if single else np.uint64).reshape(size, 2, -1).swapaxes(0, 1)
    u = (radial >> 1 | 1).astype(dtype) * 2.0**-31 if single else 1 - (radial >> 12) * 2.0**-52
    angle = ((angular >> 8) * 2.0**-24 if single else (angular >> 12) * 2.0**-52) * np.pi / 2 - np.pi / 4
    radius = np.sqrt(-2 * np.log(wide(u))) * np.where(angular & 1, -1, 1)
    pairs = np.where(angular & 2, [np.sin(angle), np.cos(angle)], [np.cos(angle), np.sin(angle)]) * radius
    assert_rounded_once(drawn(random.normal, size, dtype, 1, 2), 1 + 2 * pairs.swapaxes(0, 1).ravel()[:size])


@pytest.mark.parametrize(("dtype", "digest"), [(np.float32, 2757785603), (np.float64, 3178967628)])
def test_normal_draws_are_the_same_bits_on_every_machine(dtype, digest, isa):
    assert zlib.crc32(drawn(random.normal, 5000, dtype, 0.1, 0.3)) == digest


@pytest.mark.parametrize(
    ("lowest", "highest"), [(-2, 2), (7, 7), (-(2**62), 2**63 - 1), (-(2**63), 2**63 - 1)]
)
def test_integers(lowest, highest, isa):
    halves = stream_of(2100, np.uint64).reshape(-1, 2).tolist()
    expected = [lowest + ((high << 64 | low) * (highest - lowest + 1) >> 128) for low, high in halves]
    assert drawn(random.integers, 2100, np.int64, lowest, highest).tolist() == expected


@pytest.mark.parametrize("p", [0, 1e-4, 0.1, 0.5, 0.9999, 1])
def test_trials(p, isa):
    expected = trials(SIZES[-1], p)
    for size, dtype in zip(SIZES, (np.int64, np.uint8, np.float64, np.float32, np.bool_), strict=True):
        assert np.array_equal(drawn(random.bernoulli, size, dtype, p), expected[:size])


@pytest.mark.parametrize("dtype", [*FLOATS, np.float16])
def test_dropout(dtype, isa, rng):
    factors = np.where(trials(SIZES[-1], 0.3), 0, 1 / 0.7).astype(np.promote_types(dtype, np.float32))
    for size in SIZES:
        x = fenced(rng.standard_normal(size).astype(dtype))
        (out,) = at_any_thread_count(lambda x=x: [random.dropout(tensor(x), STREAM, 0.3)])
        assert out.numpy().tobytes() == (x * factors[:size]).astype(dtype).tobytes()


def test_dropout_and_its_derivatives_share_a_mask_in_any_layout():
    x = lightgrad.randn(40, 7, dtype=lightgrad.float64, requires_grad=True)
    assert gradgradcheck(lambda x: random.dropout(x.T, STREAM, 0.4) ** 2, x, fast_mode=True)
    assert np.array_equal(random.dropout(x.T, STREAM, 0.4).flatten() == 0, trials(280, 0.4))
