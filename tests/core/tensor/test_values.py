"""The small value types: ids, dtypes, devices and shapes."""

import copy
import itertools
import pickle

import numpy as np
import pytest

import lightgrad as lg
from lightgrad._core import factories, interop
from lightgrad._core.kernels import devices, dtypes
from lightgrad._core.tensor import ids, shapes
from lightgrad.errors import DeviceError, DTypeError, OutOfRangeError, ShapeError


def test_ids_are_unique_ordered_and_hashable_even_when_objects_are_reused():
    seen = [lg.zeros(1).id for _ in range(100)]
    assert len(set(seen)) == 100 and seen == sorted(seen)
    assert repr(ids.TensorId(7)) == "TensorId(7)"
    assert ids.TensorId(int(seen[0])) == seen[0] != int(seen[0])
    assert pickle.loads(pickle.dumps(seen[0])) == seen[0]


def test_a_write_keeps_the_id():
    y = lg.ones(2, requires_grad=True) * 2
    before = y.id
    y.mul_(3)[0] = 1
    assert y.id == before


@pytest.mark.parametrize("name", dtypes.NAMES)
def test_dtypes_are_singletons_that_match_numpy(name):
    dtype = getattr(lg, name)
    array = factories.zeros(2, dtype=dtype).numpy()
    assert (array.dtype.name, array.itemsize) == (name, dtype.itemsize)
    assert interop.from_numpy(array).dtype is dtype is copy.deepcopy(dtype) is dtypes.dtype_named(name)
    assert dtype.is_floating_point == ("float" in name)


def test_the_default_dtype_governs_new_tensors_and_promotion():
    dtypes.set_default_dtype(lg.float64)
    try:
        assert lg.ones(1).dtype is (lg.arange(2) / 3).dtype is (lg.arange(2) * 0.1).dtype is lg.float64
    finally:
        dtypes.set_default_dtype(lg.float32)
    with pytest.raises(DTypeError, match="floating-point"):
        dtypes.set_default_dtype(lg.int64)


def test_devices():
    assert lg.ones(1).device == devices.device("cpu") != devices.device("cuda")
    assert str(devices.device("cuda", 0)) == "cuda:0"
    assert pickle.loads(pickle.dumps(devices.device("cuda:0"))).index == 0
    with pytest.raises(DeviceError, match="'gpu' is not supported"):
        devices.device("gpu")


def test_axis_and_size_arguments():
    assert [shapes.axis_index("op", axis, 3) for axis in (-3, -1, 0, np.int8(2))] == [0, 2, 0, 2]
    assert shapes.int_arguments("op", "dims", ([1, 2],), None) == shapes.int_arguments(
        "op", "dims", (), (1, 2)
    )
    with pytest.raises(OutOfRangeError, match=r"op: dim 3 is out of range \[-3, 2\]"):
        shapes.axis_index("op", 3, 3)
    with pytest.raises(ShapeError, match="too many elements"):
        factories.empty(2**40, 0, 2**40)
    with pytest.raises(ShapeError, match="at most 12 dimensions"):
        factories.empty((1,) * 13)


def test_reshape_gives_a_view_exactly_when_numpy_can():
    block = np.arange(48.0).reshape(2, 4, 6)
    sources = [
        block[cut].transpose(order)
        for cut in (
            np.s_[:],
            np.s_[:, ::2],
            np.s_[..., ::2],
            np.s_[:, :2],
            np.s_[::-1, ::-1, ::-1],
            np.s_[:1],
        )
        for order in itertools.permutations(range(3))
    ]
    for source, shape in itertools.product(sources, [(-1,), (2, -1), (-1, 3), (2, 1, 2, -1), (-1, 2, 3, 1)]):
        expected = source.reshape(shape)
        reshaped = interop.from_numpy(source).reshape(shape).numpy()
        np.testing.assert_array_equal(reshaped, expected)
        assert np.shares_memory(reshaped, block) == np.shares_memory(expected, block)


def test_from_memory_wraps_an_address():
    owner = np.arange(6, dtype=np.int32)
    x = interop.from_memory(owner.ctypes.data, (3, 2), (1, 3), lg.int32, "cpu", owner, True)
    assert x.tolist() == [[0, 3], [1, 4], [2, 5]]
    with pytest.raises(RuntimeError, match="read-only"):
        x.zero_()
