"""Batch and group normalisation, pooling and the rectifiers, beside the CPU."""

import pytest

import lightgrad.nn.functional as F
from tests.cuda.comparing import assert_agrees, normal


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("shape", [(70, 4), (3, 4, 45)])
def test_channel_norms(shape, dtype):
    def batch_norm(x, weight, bias):
        mean, variance = x.new_zeros(4), x.new_ones(4)
        trained = F.batch_norm(x, mean, variance, weight, bias, training=True)
        return trained, mean, variance, F.batch_norm(x, x.new_ones(4), x.new_ones(4), weight, bias) * 0.5

    operands = normal(*shape, dtype=dtype), normal(4, dtype=dtype), normal(4, dtype=dtype, seed=1)
    assert_agrees(lambda x, weight, bias: F.group_norm(x, 2, weight, bias, 0.1), *operands)
    if dtype == "float32":
        assert_agrees(batch_norm, *operands)
        assert_agrees(lambda x: x.var(0), operands[0])


def test_a_spread_of_a_few_last_bits():
    assert_agrees(lambda x: F.batch_norm(x, None, None, training=True), 30_000 + normal(301, 2) / 100)


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.max_pool3d(x, [2, 3, 3], [1, 2, 2], 1, [1, 1, 2], True, True),
        lambda x: F.avg_pool3d(x, 3, 2, 1, ceil_mode=True),
        lambda x: F.avg_pool2d(x, 3, [4, 1], 1, count_include_pad=False),
        lambda x: F.avg_pool2d(x, 2, divisor_override=3),
        lambda x: F.adaptive_avg_pool2d(x, [3, 11]),
        lambda x: F.adaptive_max_pool3d(x, [2, 3, 4], return_indices=True),
    ],
)
def test_pooling(pool):
    assert_agrees(pool, normal(2, 3, 8, 9).round())


@pytest.mark.parametrize("rectifier", [F.relu, F.relu6, F.hardtanh, F.leaky_relu, F.hardsigmoid, F.hardswish])
def test_rectifiers(rectifier):
    assert_agrees(lambda x: rectifier(x * 3, inplace=True), normal(3, 37).round())
