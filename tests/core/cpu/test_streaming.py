"""Outputs too large for the last cache are written past it. Here the cache is made out to be tiny."""

import numpy as np
import pytest

import lightgrad
from lightgrad._core.cpu import caches
from tests.core.harness import FLOATS, LAYOUTS, as_array, fenced, small_integers, tensor

SHAPES = [(1, 8193), (300_001, 1), (301, 1000), (9000, 33), (7, 50_021)]


@pytest.fixture(params=[0, 1.5], ids=["all", "half"])
def streaming(request):
    """Call it with the size of the output, and of the input, in bytes."""
    usual = caches.set_room(np.inf)
    yield lambda size: caches.set_room(request.param * size)
    caches.set_room(usual)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32, np.float64])
def test_elementwise_results(isa, streaming, dtype, shape, rng):
    a, b = (fenced(small_integers(rng, shape, dtype)) for _ in range(2))
    streaming(a.nbytes)
    for other in (b, b[:1], b[:, :1], b[0, 0]):
        np.testing.assert_array_equal(as_array(tensor(a) * tensor(other)), a * other)
    np.testing.assert_array_equal(as_array(tensor(a) < tensor(b)), a < b)
    np.testing.assert_array_equal(as_array(tensor(a).long()), a)
    chosen = lightgrad.where(tensor(a > 5), tensor(a), tensor(b))
    np.testing.assert_array_equal(as_array(chosen), np.where(a > 5, a, b))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_copy_into_any_layout(isa, streaming, layout, rng):
    source, target = small_integers(rng, (301, 1000), np.float32), layout(np.zeros((301, 1000), np.float32))
    streaming(source.nbytes)
    tensor(target).copy_(tensor(source))
    np.testing.assert_array_equal(target, source)


@pytest.mark.parametrize("offset", [1, 31, 63])
def test_an_unaligned_output_leaves_its_neighbours_alone(isa, streaming, offset, rng):
    memory, source = np.full(700_200, 99, np.uint8), small_integers(rng, 700_001, np.uint8)
    expected = memory.copy()
    streaming(source.nbytes)
    tensor(memory)[offset : offset + len(source)] = tensor(source)
    expected[offset : offset + len(source)] = source
    np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("heads", "head_dim", "rotary_dim"), [(40, 64, 64), (9, 48, 32), (9, 40, 32), (9, 48, 48), (3, 22, 10)]
)
@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_gives_the_same_bits(isa, streaming, dtype, heads, head_dim, rotary_dim, interleaved, rng):
    q, k = (tensor(rng.standard_normal((3, 70, count, head_dim)).astype(dtype)) for count in (heads, 1))
    cached = lightgrad.rope(q, k, rotary_dim=rotary_dim, interleaved=interleaved)
    streaming(q.nbytes + k.nbytes)
    streamed = lightgrad.rope(q, k, rotary_dim=rotary_dim, interleaved=interleaved)
    assert [as_array(x).tobytes() for x in streamed] == [as_array(x).tobytes() for x in cached]
