"""A tensor's attributes, its conversions to Python and NumPy, and how it is made and shown."""

import copy
import gc
import operator
import pickle

import numpy as np
import pytest

import lightgrad
from lightgrad import Size, Tensor, from_numpy, tensor
from lightgrad.errors import AutogradError, DeviceError, DTypeError, ShapeError
from tests.op_table import ALL
from tests.op_table.inputs import numpy_dtype


def test_attributes():
    x = lightgrad.zeros(2, 3, 4, dtype=lightgrad.float64)
    assert isinstance(x.shape, Size) and x.shape == x.size() == (2, 3, 4)
    assert (x.ndim, x.dim(), x.numel(), x.nbytes, len(x), x.size(-1)) == (3, 3, 24, 192, 2, 4)
    assert x.shape.numel() == 24
    assert (x.stride(), x.stride(1), x.mT.stride()) == ((12, 4, 1), 4, (12, 1, 4))
    assert x.is_contiguous() and not x.mT.is_contiguous()
    assert x.is_floating_point() and not x.long().is_floating_point()
    assert x[1].data_ptr() - x.data_ptr() == 12 * 8
    assert x.device == lightgrad.device("cpu") and isinstance(x.dtype, lightgrad.dtype)
    assert lightgrad.is_tensor(x) and not lightgrad.is_tensor(x.numpy())


def test_conversions_that_change_nothing_give_the_tensor_itself():
    x = lightgrad.zeros(2, 3)
    for same in (x.float(), x.cpu(), x.to("cpu"), x.to(x), x.contiguous(), lightgrad.as_tensor(x)):
        assert same is x
    assert x.to(copy=True).data_ptr() != x.data_ptr()


def test_identity_survives_a_write():
    x = lightgrad.zeros(2)
    before, names = x.id, {x: "x", x.clone(): "copy"}
    x += 1
    assert x.id == before != x.detach().id
    assert names[x] == "x"


@pytest.mark.parametrize("name", ALL)
def test_python_values(name):
    x = tensor([[0, 1]], dtype=getattr(lightgrad, name))
    kind = bool if name == "bool" else float if "float" in name else int
    assert x.tolist() == [[0, 1]]
    assert type(x.tolist()[0][0]) is type(x[0, 1].item()) is type(x[0, 1].tolist()) is kind
    assert (float(x[:, 1]), int(x[:, 1]), bool(x[:, 1]), bool(x[:, 0])) == (1.0, 1, True, False)


def test_a_scalar_formats_and_indexes_like_a_number():
    assert f"{tensor(0.126, requires_grad=True):.2f} {tensor(7):03d}" == "0.13 007"
    assert "abc"[tensor(1)] == "b"
    for refused in (operator.index, len, list):
        with pytest.raises(TypeError):
            refused(tensor(1.0))


@pytest.mark.parametrize("convert", [Tensor.item, bool, float, int])
@pytest.mark.parametrize("count", [0, 2])
def test_only_one_element_is_a_number(convert, count):
    with pytest.raises(ShapeError, match=rf"\({count},\)"):
        convert(lightgrad.zeros(count))


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (1.5, "float32"),
        ([1, 2.5], "float32"),
        ([], "float32"),
        ([True, 2], "int64"),
        (range(3), "int64"),
        ((True,), "bool"),
        (np.float64(1.5), "float64"),
        (np.ones(2, np.int32), "int32"),
        ([np.ones(2), np.zeros(2)], "float64"),
    ],
)
def test_the_dtype_follows_the_data(data, name):
    assert tensor(data).dtype is getattr(lightgrad, name)
    assert tensor(data).tolist() == np.asarray(data).tolist()


def test_python_floats_reach_float64_whole():
    assert tensor([0.1], dtype=lightgrad.float64).item() == 0.1
    assert lightgrad.full((), 0.1, dtype=lightgrad.float64).item() == 0.1


def test_tensor_makes_a_new_leaf():
    result = lightgrad.ones(2, requires_grad=True) * 2
    with pytest.warns(UserWarning, match="drops its gradient"):
        made, listed = tensor(result), tensor([result[0], result[1]])
    made += 1
    assert not made.requires_grad and result.tolist() == [2, 2]
    assert listed.tolist() == [2, 2]


def test_calling_the_class():
    assert (Tensor([1, 2]).dtype, Tensor([1, 2]).tolist()) == (lightgrad.float32, [1, 2])
    assert (Tensor(2, 3).shape, Tensor().shape) == ((2, 3), (0,))


def test_the_default_dtype():
    lightgrad.set_default_dtype(lightgrad.float64)
    try:
        made = [tensor(1.5), lightgrad.zeros(1), lightgrad.rand(1), tensor(1) / 2, tensor(1).exp()]
        assert {x.dtype for x in made} == {lightgrad.get_default_dtype()} == {lightgrad.float64}
    finally:
        lightgrad.set_default_dtype(lightgrad.float32)
    with pytest.raises(DTypeError, match="int64"):
        lightgrad.set_default_dtype(lightgrad.int64)


def test_an_unknown_device_raises():
    with pytest.raises(DeviceError, match="tpu"):
        lightgrad.zeros(1, device="tpu")


@pytest.mark.parametrize("name", ALL)
def test_numpy_sees_the_same_memory(name):
    array = np.zeros((3, 4), numpy_dtype(name))
    x = from_numpy(array[::-1, 1::2])
    x[0, 1] = 1
    assert array[2, 3] == 1
    for back in (x.numpy(), np.asarray(x), lightgrad.as_tensor(x.numpy()).numpy()):
        assert (back.dtype, back.strides) == (array.dtype, array[::-1, 1::2].strides)
        assert np.shares_memory(back, array)
    assert not np.shares_memory(tensor(array).numpy(), array)
    assert not np.shares_memory(np.array(x), array)


def test_shared_memory_outlives_its_first_owner():
    x, array = from_numpy(np.full(1000, 3.0))[1:], lightgrad.full((1000,), 4.0)[1:].numpy()
    gc.collect()
    reusers = [(np.zeros(1000), lightgrad.zeros(1000)) for _ in range(8)]
    assert (x == 3).all() and (array == 4).all() and reusers


@pytest.mark.parametrize("convert", [Tensor.numpy, np.asarray])
def test_numpy_never_drops_a_gradient_silently(convert):
    x = lightgrad.ones(2, requires_grad=True)
    with pytest.raises(AutogradError, match="detach"):
        convert(x)
    assert convert(x.detach()).tolist() == [1, 1]


def test_an_ndarray_operand_may_change_before_backward():
    x, array = lightgrad.ones(2, requires_grad=True), np.array([2, 3], np.float32)
    results = [x * array, array * x, x @ array, x / (1 / array)]
    array[:] = 0
    sum(result.sum() for result in results).backward()
    assert x.grad.tolist() == pytest.approx([8, 12])


@pytest.mark.parametrize("array", [np.ones(2, np.clongdouble), np.array(["a"]), np.array([None])])
def test_an_array_of_another_type_raises(array):
    with pytest.raises(DTypeError, match="from_numpy"):
        from_numpy(array)


def test_leaves_and_results():
    x = lightgrad.ones(2)
    assert x.is_leaf and not x.requires_grad and (x * 2).is_leaf
    y = x.requires_grad_() * 2
    assert x.is_leaf and x.grad_fn is None and x.grad is None
    assert y.requires_grad and not y.is_leaf and y.grad_fn is not None
    with pytest.raises(AutogradError, match="leaf"):
        y.requires_grad = False
    with pytest.raises(DTypeError, match="int64"):
        tensor([1]).requires_grad_()


def test_grad_accumulates_and_can_be_assigned():
    x = lightgrad.ones(2, requires_grad=True)
    x.grad = tensor([10.0, 20.0])
    (x * 2).sum().backward()
    assert x.grad.tolist() == [12, 22]
    x.grad = None
    (x * 2).sum().backward()
    assert x.grad.tolist() == [2, 2]
    with pytest.raises(ShapeError, match="grad"):
        x.grad = lightgrad.ones(3)
    with pytest.raises(DTypeError, match="grad"):
        x.grad = lightgrad.ones(2).double()


def test_a_hook_and_a_retained_gradient():
    x = lightgrad.ones(1, requires_grad=True)
    y = x * 2
    y.retain_grad()
    y.register_hook(lambda grad: grad * 10)
    (y * 3).backward()
    assert (y.grad.item(), x.grad.item()) == (30, 60)


def test_grad_modes_nest():
    x = lightgrad.ones(1, requires_grad=True)
    with lightgrad.no_grad():
        assert not lightgrad.is_grad_enabled() and not (x * 2).requires_grad
        with lightgrad.enable_grad():
            assert (x * 2).requires_grad
            with lightgrad.set_grad_enabled(False):
                assert not (x * 2).requires_grad
    assert lightgrad.is_grad_enabled()


def test_the_thread_count_changes_no_bit():
    x, before = lightgrad.randn(300, 400), lightgrad.get_num_threads()
    results = []
    try:
        for count in (1, 3):
            lightgrad.set_num_threads(count)
            assert lightgrad.get_num_threads() == count
            results.append([y.numpy().tobytes() for y in (x.sum(), x.sum(0), x.exp(), x @ x.T)])
    finally:
        lightgrad.set_num_threads(before)
    assert results[0] == results[1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_leaf_can_be_copied_with_its_gradient(duplicate):
    x = tensor([[1, 2], [3, 4]], dtype=lightgrad.bfloat16).T.requires_grad_()
    (x * x).sum().backward()
    twin = duplicate(x)
    assert (twin.tolist(), twin.grad.tolist()) == ([[1, 3], [2, 4]], [[2, 6], [4, 8]])
    assert twin.dtype is lightgrad.bfloat16 and twin.requires_grad and twin.data_ptr() != x.data_ptr()


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: tensor(3), "tensor(3)"),
        (lambda: tensor([1.0, 2.0]), "tensor([1., 2.])"),
        (lambda: tensor([[0.5, -1.25], [3, 4]]), "tensor([[ 0.5000, -1.2500],\n        [ 3.0000,  4.0000]])"),
        (lambda: tensor([True, False]), "tensor([ True, False])"),
        (lambda: tensor([1.5]).bfloat16(), "tensor([1.5000], dtype=lightgrad.bfloat16)"),
        (lambda: tensor([np.nan, -np.inf]), "tensor([ nan, -inf])"),
        (lambda: lightgrad.zeros(0, 3), "tensor([], size=(0, 3))"),
        (lambda: lightgrad.ones(1, requires_grad=True), "tensor([1.], requires_grad=True)"),
        (lambda: lightgrad.ones(1, requires_grad=True) * 2, "tensor([2.], grad_fn=<Mul>)"),
        (lambda: lightgrad.arange(2000), "tensor([   0,    1,    2, ..., 1997, 1998, 1999])"),
        (lambda: tensor(1).expand(2**40), "tensor([1, 1, 1, ..., 1, 1, 1])"),
    ],
)
def test_repr(make, text):
    assert repr(make()) == text


def test_shapes_stay_right_however_many_there_are():
    shapes = [(), *((n,) for n in range(200)), *((m, n) for m in range(30) for n in range(30))]
    tensors = [lightgrad.empty(shape) for shape in shapes]
    for _ in range(2):
        assert [x.shape for x in tensors] == shapes
        assert {type(x.shape) for x in tensors} == {lightgrad.Size}


@pytest.mark.parametrize(
    ("constructor", "dtype", "size"),
    [
        (lightgrad.FloatTensor, lightgrad.float32, 4),
        (lightgrad.DoubleTensor, lightgrad.float64, 8),
        (lightgrad.HalfTensor, lightgrad.float16, 2),
        (lightgrad.CharTensor, lightgrad.int8, 1),
        (lightgrad.ShortTensor, lightgrad.int16, 2),
        (lightgrad.IntTensor, lightgrad.int32, 4),
        (lightgrad.LongTensor, lightgrad.int64, 8),
        (lightgrad.BoolTensor, lightgrad.bool, 1),
    ],
)
def test_typed_constructors(constructor, dtype, size):
    x = constructor([[1, 0]])
    assert (x.dtype, x.tolist(), x.element_size()) == (dtype, [[1, 0]], size)
    assert [constructor(*sizes).shape for sizes in ((), (3,), (2, 3), (x.shape,))] == [
        (0,),
        (3,),
        (2, 3),
        (1, 2),
    ]
    assert isinstance(x, constructor)
    assert not isinstance(x.bfloat16(), constructor)
    assert x.bfloat16().type(constructor).dtype is x.bfloat16().type(dtype).dtype is dtype


def test_parts_of_a_size_are_sizes():
    size = Size([2, 3, 4])
    made = [size[1:], size + (5,), (1,) + size, size[:1] * 2, 2 * size[:1]]  # noqa: RUF005
    assert made == [(3, 4), (2, 3, 4, 5), (1, 2, 3, 4), (2, 2), (2, 2)]
    assert {type(x) for x in made} == {Size} and size[-1] == 4


def test_new_tensor_follows_the_dtype_and_copies():
    values = np.array([1, 2])
    made = lightgrad.tensor([0.0], lightgrad.float64, requires_grad=True).new_tensor(values)
    values[0] = 9
    assert (made.dtype, made.tolist(), made.requires_grad) == (lightgrad.float64, [1, 2], False)


def test_detach_():
    x = lightgrad.tensor([1.0], requires_grad=True)
    y = x * 2
    assert y.detach_() is y
    (y * x).sum().backward()
    assert x.grad.tolist() == [2]
    assert not x.detach_().requires_grad


def test_inference_mode():
    x = lightgrad.tensor([1.0], requires_grad=True)
    with lightgrad.inference_mode():
        assert not (x * 2).requires_grad
        with lightgrad.inference_mode(False):
            assert (x * 2).requires_grad
    for decorator in (lightgrad.inference_mode, lightgrad.inference_mode()):
        assert not decorator(lambda: x * 2)().requires_grad
    assert lightgrad.is_grad_enabled()
