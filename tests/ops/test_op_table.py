"""The op table is complete, and its checks catch what they are meant to."""

import importlib
import inspect
import re
import types
from pathlib import Path

import numpy as np
import pytest

import lightgrad
from lightgrad.autograd import Function
from tests.op_table import FLOATS, Bad, Op, checks, rows_by_name
from tests.op_table.not_ops import NOT_OPS
from tests.op_table.records import resolve
from tests.op_table.running import assert_close

ROOT = Path(__file__).parents[2]
# What Python and Cython put on a class by themselves.
PYTHON_MACHINERY = re.compile(
    r"__(annotat.*|buffer|.*cython|delitem|doc|firstlineno|init_subclass|module|new|pyx_.*|release_buffer"
    r"|setstate|slot.*|static_.*|dict|(set|del)attr|torch_function)__"
)


def public_names():
    yield from set(lightgrad.__all__) - set(lightgrad._SUBPACKAGES)
    yield from (f"F.{name}" for name in importlib.import_module("lightgrad.nn.functional").__all__)
    if "linalg" in lightgrad.__all__:
        yield from (f"linalg.{name}" for name in lightgrad.linalg.__all__)
    yield from (f"fft.{name}" for name in lightgrad.fft.__all__)
    yield from (f"special.{name}" for name in lightgrad.special.__all__)
    for name in {name for base in lightgrad.Tensor.__mro__[:-1] for name in vars(base)}:
        if (name.endswith("__") or not name.startswith("_")) and not PYTHON_MACHINERY.fullmatch(name):
            yield f"Tensor.{name}"


def test_every_public_op_has_a_row():
    listed = [name for names in NOT_OPS.values() for name in names.split()]
    # By identity, so that one row serves a function, its method and its aliases.
    covered = [inspect.unwrap(resolve(lightgrad, name)) for name in (*rows_by_name(Op), *listed)]
    missing = [
        name
        for name in public_names()
        if not isinstance(value := resolve(lightgrad, name), types.ModuleType | lightgrad.dtype)
        and not any(inspect.unwrap(value) is other for other in covered)
    ]
    assert not missing, f"add a row to tests/op_table/rows_*.py, or list in not_ops.py: {sorted(missing)}"


@pytest.mark.parametrize("path", NOT_OPS)
def test_what_has_no_row_is_tested_where_the_list_says(path):
    words = set(re.findall(r"\w+", (ROOT / path).read_text()))
    names = [name.rpartition(".")[2] for name in NOT_OPS[path].split()]
    assert [name for name in names if name not in words and not name.endswith("__")] == []


def square_with(slope):
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return grad * slope(*ctx.saved_tensors)

    return lambda m, x: Square.apply(x)


def planted(function, **options):
    return Op("square", function, (3, 5), peer=lambda m, x: x * x, dtypes=FLOATS, **options)


def changes_its_input(m, x):
    squares = x * x
    x.detach().zero_()
    return squares.detach()


FAULTS = {
    "value": (planted(lambda m, x: x * x + 1e-7), checks.check_against_pytorch),
    "dtype": (planted(lambda m, x: (x * x).double()), checks.check_against_pytorch),
    "shape": (planted(lambda m, x: (x * x)[None]), checks.check_against_pytorch),
    "NaN": (planted(lambda m, x: x * x * np.nan), checks.check_against_pytorch),
    "gradient": (planted(square_with(lambda x: 2.001 * x)), checks.check_against_pytorch),
    "second derivative": (planted(square_with(lambda x: 2 * x.detach())), checks.check_against_pytorch),
    "empty": (planted(lambda m, x: x * x + 0 * x.max().detach()), checks.check_other_sizes),
    "reference": (planted(lambda m, x: x * x, reference=np.abs), checks.check_against_reference),
    "slope": (planted(square_with(lambda x: 2.001 * x)), checks.check_finite_differences),
    "no slope": (planted(lambda m, x: (x * x).detach()), checks.check_finite_differences),
    "curvature": (planted(square_with(lambda x: 2 * x.detach())), checks.check_finite_differences),
    "rounded twice": (planted(lambda m, x: (x * x + 3) - 3), checks.check_narrow_floats),
    "strides": (planted(lambda m, x: x * x * x.stride(1)), checks.check_layouts),
    "stride 0": (planted(lambda m, x: x * x * x.stride(0)), checks.check_broadcast_layout),
    "changed input": (planted(changes_its_input), checks.check_without_gradients),
    "no error": (Bad("square", (3,)), checks.check_raises),
    "another op's error": (Bad("square", lambda m, x: x.sum(1), (3,)), checks.check_raises),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, request):
    row, check = FAULTS[fault]
    arguments = {"torch": request.getfixturevalue("torch")} if check in checks.AGAINST_PYTORCH else {}
    with pytest.raises(AssertionError):
        check(row, **arguments)


def test_the_op_that_faults_are_planted_in_is_sound():
    checks.run_checks([planted(square_with(lambda x: 2 * x), reference=np.square)], checks.ON_ITS_OWN)


@pytest.mark.parametrize(("actual", "expected"), [(np.nan, 1), (1, np.nan), (1, np.inf), (np.inf, -np.inf)])
def test_nan_and_infinity_equal_only_themselves(actual, expected):
    with pytest.raises(AssertionError):
        assert_close(np.array([actual, 1.0]), np.array([expected, 1.0]), "x")
