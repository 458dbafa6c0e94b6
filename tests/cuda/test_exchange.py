"""DLPack and the CUDA array interface share memory, and order the streams on both sides."""

import gc
import os
from types import SimpleNamespace

import cupy
import numpy as np
import pytest

import lightgrad
from lightgrad._core.kernels import dtypes
from lightgrad.errors import ArgumentError, DTypeError
from lightgrad.interop.exchange import from_cuda_array_interface
from lightgrad.ops.host import host_results
from tests.op_table import layouts
from tests.op_table.inputs import numpy_dtype

needs_gpu = pytest.mark.skipif(os.environ["LIGHTGRAD_TEST_CUDA"] != "gpu", reason="needs a GPU")
LEGACY_STREAM = 1


def ones(*shape):
    return lightgrad.ones(*shape, device="cuda")


@pytest.mark.parametrize("dtype", dtypes.NAMES)
@pytest.mark.parametrize("layout", [layouts.contiguous, layouts.transposed, layouts.sliced, layouts.padded])
def test_dlpack_shares_memory_both_ways(layout, dtype):
    values = np.arange(6).reshape(2, 3).astype(numpy_dtype(dtype))
    x = layout(values, "cuda")
    array = cupy.from_dlpack(x)
    assert (array.dtype, array.get().tolist()) == (values.dtype, values.tolist())
    back = lightgrad.from_dlpack(array)
    assert (back.data_ptr(), back.stride(), back.dtype) == (x.data_ptr(), x.stride(), x.dtype)
    back[0, 0] = 1
    assert x[0, 0].item() == 1


@pytest.mark.parametrize("layout", [layouts.contiguous, *layouts.WRITABLE])
def test_the_array_interface_shares_memory_both_ways(layout):
    x = layout(np.zeros((2, 3), np.float32), "cuda")
    array = cupy.asarray(x)
    array[0, 1] = 5
    lightgrad.as_tensor(array)[1, 2] = 7
    assert x.tolist() == [[0, 5, 0], [0, 0, 7]]


def test_empty_and_0_d_tensors_cross():
    assert lightgrad.from_dlpack(cupy.from_dlpack(ones(2, 0))).sum(1).tolist() == [0, 0]
    assert from_cuda_array_interface(ones(2, 0)).shape == (2, 0)
    assert lightgrad.from_dlpack(cupy.from_dlpack(ones(()))).item() == 1


def test_each_side_keeps_the_other_alive():
    array, tensor = cupy.from_dlpack(ones(1000)), lightgrad.from_dlpack(cupy.full(1000, 2, np.float32))
    gc.collect()
    others = [lightgrad.zeros(1000, device="cuda") for _ in range(4)]
    assert (float(array.sum()), tensor.sum().item(), sum(others).sum().item()) == (1000, 2000, 0)


def test_a_host_call_sees_a_cupy_view_and_gives_new_tensors():
    x = ones(2, 3).T

    def function(xp, array):
        assert xp is cupy and array.data.ptr == x.data_ptr()
        return array, array.T, array.sum()

    same, turned, total = host_results(function, x)
    assert same.is_contiguous() and x.data_ptr() not in (same.data_ptr(), turned.data_ptr())
    assert total.is_cuda and total.item() == 6


def test_copies_on_request():
    x = ones(3)
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 1, 1]
    copying = SimpleNamespace(
        __dlpack_device__=x.__dlpack_device__, __dlpack__=lambda **_: x.__dlpack__(copy=True)
    )
    assert lightgrad.from_dlpack(copying).data_ptr() != x.data_ptr()
    with pytest.raises(BufferError, match="cannot be shared"):
        x.__dlpack__(dl_device=(1, 0), copy=False)


def test_what_cannot_be_shared_is_refused():
    with pytest.raises(BufferError, match="requires grad"):
        cupy.from_dlpack(ones(2).requires_grad_())
    with pytest.raises(BufferError, match="requires grad"):
        ones(2).requires_grad_().__cuda_array_interface__  # noqa: B018
    for backwards in (ones(2)[::-1], lightgrad.ones(2)[::-1]):
        with pytest.raises(BufferError, match="negative"):
            backwards.__dlpack__()
        backwards.__dlpack__(copy=True)
    with pytest.raises(DTypeError, match="uint16"):
        lightgrad.from_dlpack(cupy.zeros(2, np.uint16))


def test_read_only_memory_stays_so():
    x = ones(2)
    frozen = SimpleNamespace(
        __cuda_array_interface__=x.__cuda_array_interface__ | {"data": (x.data_ptr(), True)}
    )
    shared = from_cuda_array_interface(frozen)
    assert shared.__cuda_array_interface__["data"] == (x.data_ptr(), True)
    with pytest.raises(ArgumentError, match="read-only"):
        shared.add_(1)
    with pytest.raises(BufferError, match="read-only"):
        shared.__dlpack__()


def test_the_interface_names_the_current_stream():
    x = ones(2)
    assert x.__cuda_array_interface__["stream"] == LEGACY_STREAM
    with cupy.cuda.Stream() as stream:
        assert x.__cuda_array_interface__["stream"] == stream.ptr


def test_a_consumer_waits_for_the_current_stream_and_the_host_does_not(activity):
    x, consumer = ones(2), cupy.cuda.Stream()
    x.__dlpack__(stream=consumer.ptr)
    x.__dlpack__(stream=-1)
    with cupy.cuda.Stream() as producer:
        x.__dlpack__()
    assert activity.waits == [(consumer.ptr, LEGACY_STREAM), (LEGACY_STREAM, producer.ptr)]
    assert activity.synchronizations == 0


def test_a_producer_is_given_the_current_stream():
    x, streams = ones(2), []

    def export(stream, **options):
        streams.append(stream)
        return x.__dlpack__(stream=stream, **options)

    producer = SimpleNamespace(__dlpack_device__=x.__dlpack_device__, __dlpack__=export)
    lightgrad.from_dlpack(producer)
    with cupy.cuda.Stream() as stream:
        lightgrad.from_dlpack(producer)
    assert streams == [LEGACY_STREAM, stream.ptr]


@needs_gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch_on_its_own_stream(dtype, torch):
    x = lightgrad.zeros(1 << 26, dtype=dtypes.dtype_named(dtype), device="cuda")
    for _ in range(100):  # long enough to be pending still
        x += 1
    with torch.cuda.stream(torch.cuda.Stream()):
        theirs = torch.from_dlpack(x)
        assert theirs.data_ptr() == x.data_ptr()
        for _ in range(100):
            theirs += 1
        back = lightgrad.from_dlpack(theirs)
    assert back.amin().item() == back.amax().item() == 200


@pytest.mark.parametrize("dtype", dtypes.NAMES)
def test_dlpack_on_the_cpu_shares_every_dtype_with_pytorch(dtype, torch):
    x = layouts.transposed(np.arange(6).reshape(2, 3).astype(numpy_dtype(dtype)), "cpu")
    for theirs in (torch.from_dlpack(x), torch.from_dlpack(x.__dlpack__())):
        assert (theirs.dtype, theirs.data_ptr(), theirs.tolist()) == (
            getattr(torch, dtype),
            x.data_ptr(),
            x.tolist(),
        )
        back = lightgrad.from_dlpack(theirs)
        assert (back.dtype, back.data_ptr(), back.tolist()) == (x.dtype, x.data_ptr(), x.tolist())
