"""Transfers, mixed devices, bad indices, threads, and tensors too large for 32-bit offsets."""

import os
import threading

import numpy as np
import pytest

import lightgrad
from lightgrad._core.kernels import dtypes
from lightgrad.cuda import _memory
from lightgrad.errors import ArgumentError, DeviceError, OutOfRangeError
from lightgrad.nn import functional as F
from lightgrad.operations import BuildContext, RopeOp
from tests.op_table import layouts
from tests.op_table.inputs import numpy_dtype

from .comparing import host


def on_gpu(values, **options):
    return lightgrad.tensor(values, device="cuda", **options)


def test_is_available():
    assert lightgrad.cuda.is_available()
    assert lightgrad.cuda.device_count() == 1


@pytest.mark.parametrize("dtype", dtypes.NAMES)
@pytest.mark.parametrize("layout", [layouts.contiguous, *layouts.WRITABLE])
def test_round_trip(layout, dtype, monkeypatch):
    monkeypatch.setattr(_memory, "UPLOAD_PIECE", 16)
    values = np.arange(35).reshape(5, 7).astype(numpy_dtype(dtype))
    assert layout(values, "cpu").cuda().tolist() == values.tolist()
    assert layout(values, "cuda").cpu().tolist() == values.tolist()


def test_the_host_may_change_its_memory_straight_after_an_upload():
    source = lightgrad.ones(1000)
    uploaded = source.cuda()
    source.zero_()
    assert uploaded.sum().item() == 1000


def test_gradients_cross_transfers():
    x = lightgrad.tensor([1.0, 2.0], requires_grad=True)
    w = on_gpu([3.0, 4.0], requires_grad=True)
    ((x.cuda() * w).cpu() * x).sum().backward()
    assert (x.grad.device.type, x.grad.tolist()) == ("cpu", [6, 16])
    assert (w.grad.device.type, w.grad.tolist()) == ("cuda", [1, 4])


MIXTURES = {
    "add": lambda a, b: a + b,
    "add_": lambda a, b: a.add_(b),
    "matmul": lambda a, b: a @ b,
    "linear's bias": lambda a, b: F.linear(a, a, b[0]),
    "cat": lambda a, b: lightgrad.cat([a, b]),
    "where": lambda a, b: lightgrad.where(b > 0, a, a),
    "atan2": lightgrad.atan2,
    "swiglu": F.swiglu,
    "rms_norm": lambda a, b: F.rms_norm(a, (2,), b[0]),
    "embedding": lambda a, b: F.embedding(b.long(), a),
    "cross_entropy": lambda a, b: F.cross_entropy(a, b[0].long()),
    "attention": lambda a, b: F.scaled_dot_product_attention(a, a, b),
    "attention's mask": lambda a, b: F.scaled_dot_product_attention(a, a, a, b > 0),
    "rope": lambda a, b: lightgrad.rope(a.view(1, 1, 2, 2), b.view(1, 1, 2, 2)),
    "backward": lambda a, b: (a.requires_grad_() * 2).backward(b),
    "grad": lambda a, b: setattr(a.requires_grad_(), "grad", b),
}


@pytest.mark.parametrize("name", MIXTURES)
@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_mixing_devices_raises(name, first, second):
    with pytest.raises(DeviceError, match="cuda"):
        MIXTURES[name](lightgrad.ones(2, 2, device=first), lightgrad.ones(2, 2, device=second))


def test_nothing_reaches_the_host_by_itself():
    x = on_gpu([1.0, 2.0])
    for read in (lightgrad.Tensor.numpy, np.asarray):
        with pytest.raises((DeviceError, TypeError), match="cpu"):
            read(x)
    with pytest.raises((BufferError, DeviceError)):
        memoryview(x)


def test_printing_shows_the_values_and_the_device():
    assert repr(on_gpu([1.0, 2.5])) == "tensor([1.0000, 2.5000], device='cuda:0')"


BAD_INDICES = {
    "embedding": lambda x, index: F.embedding(index, x),
    "cross_entropy": lambda x, index: F.cross_entropy(x, index),
    "gather": lambda x, index: x.gather(1, index[:, None]),
    "index_select": lambda x, index: x.index_select(0, index),
    "scatter": lambda x, index: x.scatter(1, index[:, None], 1.0),
    "index": lambda x, index: x[index],
}


@pytest.mark.parametrize("bad", [3, -4, 2**40, -(2**63)])
@pytest.mark.parametrize("name", BAD_INDICES)
def test_a_bad_index_raises_at_the_next_read_and_only_then(name, bad):
    x = lightgrad.ones(3, 3, device="cuda", requires_grad=True)
    BAD_INDICES[name](x, on_gpu([0, bad, 1])).sum().backward()
    with pytest.raises(OutOfRangeError, match=f"{name}.* {bad} .*3"):
        x.sum().item()
    assert x.sum().item() == 9


def test_synchronize_reports_a_bad_index_whose_row_is_nan_and_has_no_gradient():
    table = lightgrad.ones(2, 4, device="cuda", requires_grad=True)
    rows = F.embedding(on_gpu([1, 2]), table)
    rows.sum().backward()
    with pytest.raises(OutOfRangeError, match="embedding: index 2 is out of range for a table of 2 rows"):
        lightgrad.cuda.synchronize()
    np.testing.assert_array_equal(host(rows), [[1] * 4, [np.nan] * 4])
    assert table.grad.tolist() == [[0] * 4, [1] * 4]


def test_another_thread_can_multiply_and_differentiate():
    x = lightgrad.ones(4, 4, device="cuda", requires_grad=True)
    loss = (x @ x).sum()
    thread = threading.Thread(target=loss.backward)
    thread.start()
    thread.join()
    assert x.grad.tolist() == [[8] * 4] * 4


def test_an_operation_refuses_outputs_that_overlap_but_not_ones_that_interleave():
    x, both = lightgrad.ones(1, 2, 2, 4, device="cuda"), lightgrad.zeros(1, 2, 4, 4, device="cuda")
    op = RopeOp(4, 2, device="cuda")
    op.build(BuildContext(input_shape=x.shape))
    with pytest.raises(ArgumentError, match="out_b must not share memory with out_a"):
        op.forward(x, x, both[:, :, :2], both[:, :, 1:3])
    op.forward(x, x, both[:, :, :2], both[:, :, 2:])
    assert both.tolist() == lightgrad.cat(op(x, x), 2).tolist()


def test_offsets_beyond_32_bits():
    """Two rows that lie 2**32 elements apart, and in between memory that is never touched."""
    far = 2**32
    if os.environ["LIGHTGRAD_TEST_CUDA"] == "emulator":
        from .emulator.device import untouched

        owner = untouched(2 * (far + 16))
    else:
        owner, _ = _memory.allocate(2 * (far + 16))
    rows = lightgrad._core.interop.from_memory(
        owner.ptr, (2, 16), (far, 1), lightgrad.bfloat16, "cuda", owner, False
    )
    near = lightgrad.arange(32, device="cuda").view(2, 16).bfloat16().sin()
    rows.copy_(near)
    for function in (
        lambda x: x + 1,
        lambda x: x.sum(1),
        lambda x: F.softmax(x, -1),
        lambda x: F.swiglu(x, x),
        lambda x: F.rms_norm(x, (16,)),
        lambda x: F.embedding(on_gpu([1]), x),
        lambda x: F.cross_entropy(x, on_gpu([3, 4])),
        lambda x: lightgrad.rope(x[None, :, None], x[None, :, None])[1],
        lambda x: x @ x.T,
    ):
        assert function(rows).tolist() == function(near).tolist()


def test_the_gpu_can_be_seeded():
    lightgrad.cuda.manual_seed(7)
    drawn = lightgrad.rand(5, device="cuda").tolist()
    assert drawn == lightgrad.rand(5, generator=lightgrad.Generator().manual_seed(7)).tolist()
