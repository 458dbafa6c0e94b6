"""A careless caller gets a clear error, and never a crash."""

import random
import warnings
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lightgrad
import lightgrad.nn.functional as F
from lightgrad import Tensor, ones, tensor
from lightgrad.errors import ArgumentError, AutogradError, LightgradError, ShapeError, UnsupportedError
from tests.op_table import Op, rows_by_name
from tests.op_table.running import flattened, sample

CARELESS_VALUES = [
    *(None, -1, 0, 13, -13, 1.5, np.nan, np.inf, True, "text", 1j, object(), lightgrad.float32),
    *([], [None], [0, 0], [-1, -1], [1] * 13),
]
CARELESS_TENSORS = {
    "blank": lambda: Tensor.__new__(Tensor),
    "0-d": lambda: ones((), requires_grad=True),
    "empty": lambda: ones(2, 0, 3, requires_grad=True),
    "12-d": lambda: ones([1] * 12, requires_grad=True),
    "bool": lambda: ones(3).bool(),
    "bfloat16": lambda: ones(2, 3).bfloat16(),
    "extreme indices": lambda: tensor([-(2**63), 2**62]),
}
VALUES_PER_ARGUMENT = 10


def call_carelessly(row, position, value):
    tensors = [tensor(values) for values in sample(row.inputs, "float32")]
    arguments, keywords = row.bind([x.requires_grad_() * 1 if x.is_floating_point() else x for x in tensors])
    (arguments if isinstance(position, int) else keywords)[position] = value
    try:
        results = row.function(lightgrad, *arguments, **keywords)
    except (LightgradError, TypeError, MemoryError):
        return
    # What was accepted must also survive backward.
    for result in flattened(results):
        if getattr(result, "requires_grad", False):
            with suppress(UnsupportedError):  # a derivative that PyTorch lacks too
                result.sum().real.backward(retain_graph=True)


def test_careless_arguments():
    """Each argument of each op in turn becomes something else. Python's TypeError is clear enough."""
    unclear = []
    for name, rows in rows_by_name(Op).items():
        direct = [row for row in rows if row.calls_by_name]
        if not direct:
            continue
        row = max(direct, key=lambda row: len(row.arguments) + len(row.keywords))
        for position in (*range(len(row.arguments)), *row.keywords):
            values = {label: make() for label, make in CARELESS_TENSORS.items()}
            if position != 0 or not name.startswith("Tensor."):
                chosen = random.Random(f"{name} {position}").sample(CARELESS_VALUES, VALUES_PER_ARGUMENT)
                values |= {repr(value): value for value in (None, *chosen)}
            for label, value in values.items():
                try:
                    with warnings.catch_warnings(action="ignore"):
                        call_carelessly(row, position, value)
                except Exception as error:
                    unclear.append(f"{row} with argument {position} as {label}: {error!r}")
                    break
    assert not unclear, "\n".join(unclear)


EXTREME = st.sampled_from([2**31, -(2**31) - 1, 2**32, 2**32 + 1, 2**63 - 1, -(2**63), 2**63, 2**64 + 1])
NUMBERS = st.one_of(st.integers(-4, 4), st.integers(-4, 4), EXTREME)
SEVERAL = st.lists(NUMBERS, min_size=1, max_size=4).map(tuple)
BOUNDS = st.none() | NUMBERS
INDEX_ITEMS = st.one_of(NUMBERS, st.builds(slice, BOUNDS, BOUNDS, BOUNDS), st.sampled_from([None, ...]))
# name: (the arguments, our call, NumPy's)
CALLS_BESIDE_NUMPY = {
    "sum": ([SEVERAL], Tensor.sum, np.sum),
    "cumsum": ([NUMBERS], Tensor.cumsum, np.cumsum),
    "flip": ([SEVERAL], Tensor.flip, np.flip),
    "permute": ([SEVERAL], Tensor.permute, lambda x, axes: np.moveaxis(x, axes, range(x.ndim))),
    "transpose": ([NUMBERS, NUMBERS], Tensor.transpose, np.swapaxes),
    "unsqueeze": ([NUMBERS], Tensor.unsqueeze, np.expand_dims),
    "diagonal": ([st.integers(-4, 4), NUMBERS, NUMBERS], Tensor.diagonal, np.diagonal),
    "select": ([NUMBERS, NUMBERS], Tensor.select, lambda x, axis, i: np.moveaxis(x, axis, 0)[i]),
    "index": ([st.lists(INDEX_ITEMS, max_size=4).map(tuple)], Tensor.__getitem__, np.ndarray.__getitem__),
    "index by a list": (
        [st.lists(NUMBERS.filter(lambda n: n < 2**63), min_size=1, max_size=3)],
        Tensor.__getitem__,
        lambda x, picks: np.stack([x[pick] for pick in picks]),
    ),
}


@pytest.mark.parametrize("name", CALLS_BESIDE_NUMPY)
@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(shape=st.lists(st.integers(0, 3), min_size=1, max_size=3), data=st.data())
def test_any_axes_and_indices_give_numpys_answer_or_a_clear_error(name, shape, data):
    strategies, ours, theirs = CALLS_BESIDE_NUMPY[name]
    arguments = [data.draw(strategy) for strategy in strategies]
    values = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    x = tensor(values, requires_grad=True)
    try:
        expected = theirs(values, *arguments)
    except (IndexError, ValueError, OverflowError) as refusal:
        pythons_own = str(refusal) == "slice step cannot be zero"
        with pytest.raises(ValueError if pythons_own else LightgradError):
            ours(x, *arguments)
    else:
        found = ours(x, *arguments)
        assert (found.shape, found.tolist()) == (expected.shape, expected.tolist())
        # Each call is linear, so its gradient is the sum of what it makes of each unit vector.
        slopes = [theirs(unit.reshape(shape), *arguments).sum() for unit in np.eye(values.size)]
        assert lightgrad.autograd.grad(found.sum(), x)[0].flatten().tolist() == slopes
    assert lightgrad.autograd.grad((x * x).sum(), x)[0].tolist() == (2 * values).tolist()


@pytest.mark.parametrize("size", [2**61, 2**63 - 1, 2**64, -(2**63), -2])
@pytest.mark.parametrize(
    "call",
    [
        lambda n: lightgrad.zeros(n),
        lambda n: lightgrad.empty(n, 8),
        lambda n: lightgrad.randn(n, n),
        lambda n: lightgrad.eye(n),
        lambda n: ones(4).reshape(n, n, 4),
        lambda n: ones(4).view(-1, n),
        lambda n: ones(1).expand(n, n),
        lambda n: ones(1).expand(n) + 1,
        lambda n: ones(1).narrow(0, 1, n),
        lambda n: ones(1).sum(n),
        lambda n: ones(1)[n],
        lambda n: ones(1)[[n]],
        lambda n: ones(8).repeat_interleave(n),
        lambda n: F.adaptive_avg_pool2d(ones(1, 4, 4), n),
        lambda n: F.max_pool1d(ones(1, 4), n, padding=n // 2),
        lambda n: F.avg_pool2d(ones(1, 4, 4), n, ceil_mode=True),
    ],
)
def test_impossible_sizes(call, size):
    with pytest.raises((LightgradError, MemoryError)):
        call(size)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.view(-1, 1) + x,
        lambda x: x.view(-1, 1) @ x.view(1, -1),
        lambda x: lightgrad.cat([x.expand(2**20, -1)] * 64),
        lambda x: F.embedding(ones(1).long().expand(len(x)), x.expand(2, -1)),
    ],
)
def test_results_whose_size_overflows(call):
    with pytest.raises((LightgradError, MemoryError)):
        call(ones(1).expand(2**38))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: lightgrad.zeros([1] * 13),
        lambda x: lightgrad.from_numpy(np.ones([1] * 13)),
        lambda x: x.reshape([1] * 13),
        lambda x: x.expand([1] * 13),
        lambda x: x.unsqueeze(0),
        lambda x: x[None],
        lambda x: x[tensor([[0]])],
        lambda x: x.unflatten(0, [1, 1]),
        lambda x: lightgrad.stack([x, x]),
        lambda x: F.embedding(x.long(), ones(2, 2)),
    ],
)
def test_thirteen_dimensions(call):
    with pytest.raises(ShapeError, match="12"):
        call(ones([1] * 12))


@pytest.mark.parametrize(("dtype", "number"), [(lightgrad.uint8, 300), (lightgrad.int32, 2**40)])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, number: tensor([number], dtype=x.dtype),
        lambda x, number: lightgrad.full([1], number, dtype=x.dtype),
        lambda x, number: x.fill_(number),
        lambda x, number: x.masked_fill(x > 0, number),
        lambda x, number: x.__setitem__(0, number),
        lambda x, number: x.__setitem__([0], number),
    ],
)
def test_a_number_that_does_not_fit(call, dtype, number):
    with pytest.raises(LightgradError, match=str(number)):
        call(ones(1, dtype=dtype), number)


@pytest.mark.parametrize("name", ["add_", "sub_", "mul_", "copy_"])
@pytest.mark.parametrize("through_numpy", [False, True], ids=["one buffer", "two buffers"])
def test_an_operand_that_overlaps_its_target_is_read_first(name, through_numpy):
    parts = [np.s_[:-1], np.s_[1:], np.s_[:0:-1], np.s_[-2::-1]]
    for target, source in ((a, b) for a in parts for b in (*parts, np.s_[5:6])):
        x = lightgrad.arange(100.0)
        alias = lightgrad.from_numpy(x.numpy()) if through_numpy else x
        expected = getattr(x[target].clone(), name)(x[source].clone())
        assert getattr(x[target], name)(alias[source]).tolist() == expected.tolist()


def test_a_target_that_overlaps_itself_is_refused():
    windows = np.lib.stride_tricks.sliding_window_view(np.zeros(5), 3, writeable=True)
    for target in (ones(3).expand(2, 3), lightgrad.from_numpy(windows)):
        with pytest.raises(ArgumentError, match="share memory"):
            target.add_(1)


@pytest.mark.parametrize("value", [1.0, "text", [None, 1.0], np.ones(1)], ids=repr)
def test_passes_name_what_is_not_a_tensor(value):
    x = ones(1, requires_grad=True)
    for arguments in ((value, x), (x * 2, value)):
        with pytest.raises(TypeError, match="grad: expected a Tensor"):
            lightgrad.autograd.grad(*arguments)
    with pytest.raises((TypeError, ShapeError), match="backward: "):
        lightgrad.autograd.backward(x * 2, value)


def test_data_that_changes_shape_between_the_passes():
    x = ones(1000, requires_grad=True)
    loss = (x[500:] * x[:500]).sum()
    x.data = ones(2)
    with pytest.raises(AutogradError):
        loss.backward()


def public_classes():
    x = ones(1, requires_grad=True) * 2
    exported = (*vars(lightgrad).values(), *vars(lightgrad.autograd).values())
    return {value for value in (*exported, type(x.grad_fn), type(x.id)) if isinstance(value, type)}


def test_objects_made_by_new_alone_do_not_crash():
    """They may raise anything: the test is that the interpreter lives."""
    tried = 0
    for cls in public_classes():
        for name in ("__repr__", "__hash__", "__len__", *(name for name in dir(cls) if name[0] != "_")):
            with suppress(Exception):
                blank = cls.__new__(cls)
                tried += 1
                getattr(blank, name)()
            with suppress(Exception):
                getattr(cls.__new__(cls), name)(cls.__new__(cls))
    assert tried > len(dir(Tensor)) / 2
