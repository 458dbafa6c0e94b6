"""What the op table does not say of the Python ops on a GPU: draws, copies, NumPy calls and waiting."""

import copy
import pickle

import numpy as np
import pytest

import lightgrad
from lightgrad.errors import DeviceError, OutOfRangeError

DRAWS = [
    lambda device: lightgrad.rand(2, 3, device=device),
    lambda device: lightgrad.randn(2, 3, device=device, dtype=lightgrad.bfloat16),
    lambda device: lightgrad.randint(9, (5,), device=device, dtype=lightgrad.int32),
    lambda device: lightgrad.randperm(5, device=device),
    lambda device: lightgrad.empty(5, device=device).uniform_(0, 4),
    lambda device: lightgrad.empty(9, device=device).bernoulli_(0.4),
    lambda device: lightgrad.full((9,), 0.4, device=device).bernoulli(),
    lambda device: lightgrad.normal(lightgrad.zeros(4, device=device), 2.0),
    lambda device: lightgrad.arange(8.0, device=device).view(2, 4).multinomial(1),
    lambda device: lightgrad.arange(8.0, device=device).view(2, 4).multinomial(3),
    lambda device: lightgrad.arange(8.0, device=device).view(2, 4).multinomial(6, replacement=True),
]


@pytest.mark.parametrize("draw", DRAWS)
def test_a_seed_gives_the_same_draws_as_on_the_cpu(draw):
    on_gpu = draw("cuda")
    lightgrad.manual_seed(0)
    assert on_gpu.is_cuda
    assert on_gpu.tolist() == draw("cpu").tolist()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_stay_on_the_gpu(duplicate):
    x = lightgrad.tensor([1.0, 2.0], device="cuda", requires_grad=True)
    (x * x).sum().backward()
    copied = duplicate(x)
    x.data.zero_()
    assert repr(copied) == "tensor([1., 2.], device='cuda:0', requires_grad=True)"
    assert (copied.grad.is_cuda, copied.grad.tolist()) == (True, [2, 4])


def test_numpy_calls_stay_on_the_gpu_or_raise():
    x = lightgrad.tensor([3.0, 4.0], device="cuda")
    length = np.linalg.norm(np.concatenate([np.abs(x), 0 * x]))
    assert (length.is_cuda, length.item()) == (True, 5)
    assert np.shape(x) == (2,)
    for call in (np.median, np.cbrt, np.asarray):
        with pytest.raises(DeviceError):
            call(x)


def test_an_index_out_of_range_raises_at_the_next_read():
    x = lightgrad.ones(3, device="cuda")
    with pytest.raises(OutOfRangeError, match="index_select: index 3"):
        x.index_select(0, lightgrad.tensor([3], device="cuda")).tolist()


def test_a_negative_position_raises_at_the_next_read():
    q = lightgrad.ones(1, 1, 1, 2, device="cuda")
    with pytest.raises(OutOfRangeError, match="rope: positions: index -1"):
        lightgrad.rope(q, q, positions=lightgrad.tensor([-1], device="cuda"))[0].tolist()


def test_cupy_arrays_are_shared_or_copied():
    import cupy

    array = cupy.zeros(2)
    shared, copied = lightgrad.as_tensor(array), lightgrad.tensor(array)
    array[0] = 5
    assert (shared.tolist(), copied.tolist(), copied.is_cuda) == ([5, 0], [0, 0], True)


def test_rope_and_indexing_do_not_wait(activity):
    q = lightgrad.ones(2, 3, 1, 4, device="cuda", requires_grad=True)
    positions = lightgrad.arange(3, device="cuda")
    waits_before = activity.synchronizations
    rotated, _ = lightgrad.rope(*lightgrad.rope(q, q, offset=5), positions=positions)
    picked = rotated[:, positions].index_add(1, positions, q).cumprod(-1).topk(2).values
    picked[picked > 0] = 1.0
    picked.sum().backward()
    assert activity.synchronizations == waits_before


@pytest.mark.parametrize("op", ["cumsum", "cumprod"])
def test_a_scan_is_not_a_view(op):
    result = getattr(lightgrad.ones(2, 3, device="cuda"), op)(1)
    assert not result.detach_().requires_grad  # a view would refuse
