"""The meta device, and the default device."""

import threading

import pytest

import lightgrad as lg
from lightgrad import nn
from lightgrad.errors import DeviceError, UnsupportedError

THREE = lg.tensor(3)
FACTORIES = [
    lambda **place: lg.zeros(3, **place),
    lambda **place: lg.full((3,), 2, **place),
    lambda **place: lg.tensor([1, 2, 3], **place),
    lambda **place: lg.arange(3, **place),
    lambda **place: lg.linspace(0, 1, 3, **place),
    lambda **place: lg.eye(3, **place),
    lambda **place: lg.randn(3, **place),
    lambda **place: lg.randint(5, (3,), **place),
    lambda **place: lg.randperm(3, **place),
    lambda **place: lg.arange(THREE, **place),
    lambda **place: lg.zeros((THREE, 2), **place),
    lambda **place: lg.tensor([THREE] * 3, **place),
    lambda **place: lg.as_tensor(THREE.expand(3), **place),
]


@pytest.mark.parametrize("make", FACTORIES)
def test_the_default_applies_where_no_device_is_given(make):
    with lg.device("meta"):
        assert make().is_meta and len(make()) == 3 and make(device="cpu").is_cpu
    assert make().is_cpu and make(device="meta").is_meta


def test_the_default_does_not_reach_into_an_op_or_another_thread():
    x, elsewhere = lg.arange(4.0), []
    lg.set_default_device("meta")
    try:
        assert lg.get_default_device() == lg.device("meta")
        assert x[[3, 0]].diag().tril().sum() == 3 and lg.zeros_like(x).is_cpu
        thread = threading.Thread(target=lambda: elsewhere.append(lg.ones(1)))
        thread.start()
        thread.join()
    finally:
        lg.set_default_device(None)
    assert elsewhere[0].is_cpu and lg.ones(1).get_device() == -1


def test_a_model_too_large_for_memory_has_shapes_and_gradients():
    with lg.device("meta"):
        model = nn.Sequential(nn.Embedding(2**20, 2**20), nn.LayerNorm(2**20), nn.Linear(2**20, 5))
        logits = model(lg.zeros(7, dtype=lg.int64))
        nn.functional.cross_entropy(logits, lg.zeros(7, dtype=lg.int64)).backward()
    assert logits.shape == (7, 5) and "meta" in repr(logits)
    assert all(x.grad.is_meta and x.grad.shape == x.shape for x in model.parameters())


@pytest.mark.parametrize(
    "read", [lg.Tensor.item, lg.Tensor.cpu, lg.Tensor.tolist, lg.nonzero, bool, lg.ones(1).copy_]
)
def test_there_are_no_values_to_read(read):
    with pytest.raises(UnsupportedError, match="meta"):
        read(lg.ones(1, device="meta"))


def test_other_devices_can_be_named_but_not_used():
    assert lg.device("mps") == lg.device("mps") != lg.device("xpu")
    assert lg.device("cpu", 0) == lg.device("cpu")
    for name in ("mps", "cuda:1"):
        with pytest.raises(DeviceError, match=name):
            lg.ones(1).to(lg.device(name))
    with pytest.raises(DeviceError, match="one device"):
        lg.ones(2) + lg.ones(2, device="meta")
