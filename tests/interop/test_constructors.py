"""The old constructors, the names of tensor types, and tensors on other objects' buffers."""

from collections import deque

import numpy as np
import pytest

import lightgrad
from lightgrad.errors import ArgumentError


@pytest.mark.parametrize(
    "make",
    [
        lambda m: m.ones(1, dtype=m.int16).new(),
        lambda m: m.ones(1, dtype=m.int16).new(2, 3).zero_(),
        lambda m: m.ones(2, 1).double().new(m.Size([3, 1])).zero_(),
        lambda m: m.ones(1).new((2, 3)),
        lambda m: m.ones(1).new(m.ones(2)),
        lambda m: m.Tensor(m.Size([2, 3])).zero_(),
        lambda m: m.Tensor(np.int64(2)).zero_(),
        lambda m: m.ByteTensor([1, 200]),
        lambda m: m.tensor([np.float32(1), 2, 0.5]),
        lambda m: m.tensor([[0.1], [np.float64(0.1)]]),
        lambda m: m.tensor([m.tensor(1), 2.5]),
        lambda m: m.tensor([m.ones(1).half(), 2]),
        lambda m: m.tensor(deque([m.ones(1).double(), m.ones(1)])),
        lambda m: m.tensor([m.ones(1), m.zeros(1, 1)]),
        lambda m: m.tensor([[0.5], [m.ones(1)]]),
        lambda m: m.FloatTensor([m.ones(1), 2]),
        lambda m: m.BFloat16Tensor([1.5]),
        lambda m: m.ones(2).type("torch.LongTensor"),
        lambda m: m.ones(2).long().type(m.Tensor),
        lambda m: m.ones(2).type(m.ones(1).half().type()),
        lambda m: m.frombuffer(bytearray(range(9)), dtype=m.int16, count=3, offset=2),
        lambda m: m.asarray(bytearray(range(4)), dtype=m.uint8),
        lambda m: m.asarray([[1, 2.5]]),
        lambda m: m.asarray(np.arange(3), dtype=m.float64),
    ],
)
def test_against_pytorch(make, torch):
    ours, theirs = ((x.type(), tuple(x.shape), x.tolist()) for x in map(make, (lightgrad, torch)))
    assert ours == theirs


def test_the_gpu_types_take_no_cpu_tensor():
    assert not isinstance(lightgrad.ones(1), lightgrad.cuda.FloatTensor)
    with pytest.raises(ArgumentError, match="'Float'"):
        lightgrad.ones(1).type("Float")


def test_memory_is_shared_unless_a_copy_is_asked_for():
    memory, values = bytearray(2), np.zeros(2)
    lightgrad.frombuffer(memory, dtype=lightgrad.uint8)[1] = 7
    lightgrad.asarray(values, copy=False)[0] = 1
    lightgrad.asarray(values, copy=True)[1] = 1
    assert (list(memory), list(values)) == ([0, 7], [1, 0])
    with pytest.raises(ArgumentError, match="without a copy"):
        lightgrad.asarray(values, dtype=lightgrad.int8, copy=False)
    with pytest.raises(ArgumentError, match="frombuffer"):
        lightgrad.frombuffer(memory, dtype=lightgrad.float32)


def test_a_tensor_type_sets_the_default_dtype():
    try:
        lightgrad.set_default_tensor_type("torch.DoubleTensor")
        assert lightgrad.ones(1).dtype is lightgrad.float64
    finally:
        lightgrad.set_default_tensor_type(lightgrad.FloatTensor)
    assert lightgrad.ones(1).dtype is lightgrad.float32
    with pytest.raises(TypeError):
        lightgrad.set_default_tensor_type(lightgrad.float64)
