"""The dtype and value of ops whose operands differ in type, for every pair of kinds of operand."""

import itertools
import operator

import numpy as np
import pytest

import lightgrad
from lightgrad.errors import LightgradError
from tests.op_table import ALL
from tests.op_table.inputs import numpy_dtype
from tests.op_table.running import Lightgrad, PyTorch, assert_close, dtype_name

# Small and exact in every dtype, so that no rounding hides behind a promotion.
LEFT, RIGHT = [3.5, 1.0, 6.25], [2.5, 1.0, 1.5]
CONDITION = np.array([True, False, True])

OPERATORS = "add sub mul truediv floordiv mod pow eq lt and_ iadd imul itruediv"


def operands(values):
    """Vectors and 0-d arrays of each dtype, which become tensors, and Python numbers."""
    vectors = [np.array(values).astype(numpy_dtype(name)) for name in ALL]
    return [*vectors, *(vector[0, ...] for vector in vectors), True, int(values[0]), values[0]]


def describe(x):
    return f"{x.dtype}{x.shape}" if isinstance(x, np.ndarray) else repr(x)


def pairs():
    for a, b in itertools.product(operands(LEFT), operands(RIGHT)):
        if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
            yield a, b


def evaluate(library, function, a, b):
    tensors = [library.tensor(x) if isinstance(x, np.ndarray) else x for x in (a, b)]
    leaves = [x.requires_grad_() for x in tensors if library.module.is_tensor(x) and x.is_floating_point()]
    result = function(library, *(x.clone() if library.module.is_tensor(x) else x for x in tensors))
    if result.requires_grad and function not in WITHOUT_DERIVATIVE:
        result.sum().backward()
    return [library.array(x) for x in (result, *(leaf.grad for leaf in leaves if leaf.grad is not None))]


def lifted(function):
    return lambda library, a, b: function(a, b)


CASES = {
    **{name: lifted(getattr(operator, name)) for name in OPERATORS.split()},
    "add with alpha": lambda library, a, b: library.module.add(a, b, alpha=2),
    "maximum": lambda library, a, b: library.module.maximum(a, b),
    "where": lambda library, a, b: library.module.where(library.tensor(CONDITION), a, b),
    "cat": lambda library, a, b: library.module.cat([a, b]),
    "clamp": lambda library, a, b: library.module.clamp(a, b),
    "copy_": lambda library, a, b: library.module.Tensor.copy_(a, b),
}
WITHOUT_DERIVATIVE = [CASES["floordiv"]]


@pytest.mark.parametrize("name", CASES)
def test_mixed_operands_give_what_pytorch_gives(name, torch):
    compared, wrong = 0, []
    for a, b in pairs():
        label = f"{describe(a)} and {describe(b)}"
        try:
            expected = evaluate(PyTorch(torch), CASES[name], a, b)
        except (RuntimeError, TypeError):
            continue
        compared += 1
        try:
            for ours, theirs in zip(evaluate(Lightgrad(), CASES[name], a, b), expected, strict=True):
                assert ours.dtype == theirs.dtype, f"{ours.dtype}, expected {theirs.dtype}"
                assert_close(ours, theirs, "value", rtol=tolerance(expected))
        except (AssertionError, LightgradError) as error:
            wrong.append(f"{label}: {error}")
    assert wrong == []
    assert compared >= 49


def tolerance(arrays):
    """That of the narrowest type on the way."""
    of_type = {"bfloat16": 2.0**-6, "float16": 2.0**-9, "float32": 1e-6}
    return max(of_type.get(x.dtype.name, 1e-12) for x in arrays)


@pytest.mark.parametrize("default", ["float32", "float64"])
def test_result_type(default, torch):
    try:
        for module in (lightgrad, torch):
            module.set_default_dtype(getattr(module, default))
        for a, b in pairs():
            ours, theirs = (
                library.module.result_type(
                    *(library.tensor(x) if isinstance(x, np.ndarray) else x for x in (a, b))
                )
                for library in (Lightgrad(), PyTorch(torch))
            )
            assert str(ours).split(".")[1] == str(theirs).split(".")[1], f"{describe(a)} and {describe(b)}"
    finally:
        for module in (lightgrad, torch):
            module.set_default_dtype(module.float32)


@pytest.mark.parametrize("name", ["add", "mul", "truediv", "pow", "mod", "lt"])
def test_a_numpy_scalar_acts_as_the_python_number(name):
    function = getattr(operator, name)
    scalars = (
        np.float64(2.5),
        np.float32(2.5),
        np.float16(2.5),
        np.int64(2),
        np.int8(2),
        np.uint8(2),
        np.True_,
    )
    for dtype, scalar in itertools.product(("float32", "bfloat16", "int32"), scalars):
        x = lightgrad.tensor(LEFT).to(getattr(lightgrad, dtype))
        for ours, expected in (
            (function(x, scalar), function(x, scalar.item())),
            (function(scalar, x), function(scalar.item(), x)),
        ):
            assert (dtype_name(ours), ours.tolist()) == (dtype_name(expected), expected.tolist())


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "matmul"])
def test_an_ndarray_on_either_side_acts_as_a_tensor(name):
    function, array = getattr(operator, name), np.array(RIGHT)
    for order in (1, -1):
        results = []
        for other in (array, lightgrad.tensor(array)):
            x = lightgrad.tensor(np.array(LEFT), requires_grad=True)
            y = function(*[x, other][::order])
            y.sum().backward()
            results.append((y.dtype, y.tolist(), x.grad.tolist()))
        assert results[0] == results[1]


def test_a_python_float_keeps_its_precision_beside_float64():
    assert (lightgrad.ones(1, dtype=lightgrad.float64) * 0.1).item() == 0.1


def test_large_integers_do_not_pass_through_floating_point():
    x = lightgrad.tensor([2**62 + 1])
    assert (x + 2).item() == 2**62 + 3
    assert (x // 1).item() == x.sum().item() == x.max().item() == x.clamp(min=0).item() == 2**62 + 1
    assert (x == 2**62).item() is False
    assert lightgrad.full((1,), 2**62 + 1).item() == x.clone().fill_(2**62 + 1).item() == 2**62 + 1


@pytest.mark.parametrize("number", [-1, 256, 300])
def test_uint8_is_compared_with_the_number_itself(number):
    x = lightgrad.tensor([0, 44, 255], dtype=lightgrad.uint8)
    assert (x == number).tolist() == [False] * 3
    assert (x < number).tolist() == [number > 0] * 3


def test_promote_types(torch):
    for names in itertools.product(ALL, repeat=2):
        ours, theirs = (m.promote_types(*(getattr(m, name) for name in names)) for m in (lightgrad, torch))
        assert str(ours).removeprefix("lightgrad") == str(theirs).removeprefix("torch"), names
        assert ours.is_signed == theirs.is_signed
