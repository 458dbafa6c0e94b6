"""`testing`, `library`, `hub` and `multiprocessing`."""

import hashlib
import math
import sys

import numpy as np
import pytest

import lightgrad
from lightgrad.errors import AutogradError, FileFormatError, WorkerError

COMPARISONS = [
    "t([1.0]), t([1.00001])",
    "t([1.0]), t([1.00002])",
    "t([1.0]).double(), t([1.000001]).double()",
    "t([1.0]).bfloat16(), t([1.01]).bfloat16()",
    "t([1j]), t([1.00002j])",
    "t([1.0]), t([1.0]).double()",
    "t([1.0]), t([1.000001]).double(), check_dtype=False",
    "t([1.0]), t([[1.0]])",
    "t([2**60]), t([2**60 + 1])",
    "t([2**60]), t([2**60 + 1]), equal_nan=True",
    "t([True]), t([False])",
    "t([5]), t([6]), rtol=0, atol=1",
    "t([math.nan]), t([math.nan])",
    "t([math.nan]), t([math.nan]), equal_nan=True",
    "t([math.inf]), t([math.inf])",
    "t([math.inf]), t([-math.inf]), rtol=1, atol=1",
    "t([1.0]), t([2.0]), rtol=0.5, atol=0",
    "t([2.0]), t([1.0]), rtol=0.5, atol=0",
    "t([1.0]), t([1.0]), rtol=0.5",
    "t([[1, 2], [2, 1]]).T, t([[1, 2], [2, 1]]), check_stride=True",
    "t([]), t([])",
    "t(1.0), 1.0",
    "1.0, 1.0 + 1e-9",
    "1, 1.0",
    "np.ones(2), np.ones(2) + 1e-3",
    "{'a': [t(1), None]}, {'a': (t(1), None)}",
    "{'a': 1}, {'b': 1}",
    "[1], [1, 2]",
    "'a', 'a'",
]


@pytest.mark.parametrize("arguments", COMPARISONS)
def test_assert_close_judges_as_pytorch_does(torch, arguments):
    def verdict(library):
        names = {"check": library.testing.assert_close, "t": library.tensor, "math": math, "np": np}
        try:
            return eval(f"check({arguments})", names)
        except (AssertionError, TypeError, ValueError) as error:
            return [isinstance(error, kind) for kind in (AssertionError, TypeError, ValueError)]

    assert verdict(lightgrad) == verdict(torch)


def test_assert_close_says_where():
    with pytest.raises(AssertionError, match=r"^! 1 of 2 values at \['a'\] .* at \(1,\): 2 where 3"):
        lightgrad.testing.assert_close({"a": np.array([1, 2])}, {"a": np.array([1, 3])}, msg="! {}".format)


def test_a_custom_op_has_the_derivative_that_it_is_given():
    @lightgrad.library.custom_op("tests::scaled", mutates_args=())
    def scaled(x, factor=3.0):
        return x * factor

    x = lightgrad.ones(2, requires_grad=True)
    with pytest.raises(AutogradError, match="has no derivative"):
        scaled(x).sum().backward()
    lightgrad.library.register_autograd(
        "tests::scaled",
        lambda ctx, grad: (grad * ctx.factor * 10, None),
        setup_context=lambda ctx, inputs, output: setattr(ctx, "factor", inputs[1]),
    )
    y = lightgrad.ops.tests.scaled(x)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([3, 3], [30, 30])


def test_a_download_is_checked_and_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    lightgrad.save({"w": lightgrad.ones(1)}, source := tmp_path / "net.pth")
    digest = hashlib.sha256(source.read_bytes()).hexdigest()

    def load(name):
        options = {"progress": False, "check_hash": True, "file_name": name}
        return lightgrad.hub.load_state_dict_from_url(source.as_uri(), **options)["w"].tolist()

    with pytest.raises(FileFormatError):
        load(f"net-{digest[::-1]}.pth")
    assert load(name := f"net-{digest[:8]}.pth") == [1]
    source.unlink()
    assert load(name) == [1] and [path.name for path in tmp_path.glob("hub/checkpoints/*")] == [name]


def test_spawn_reports_the_process_that_failed():
    with pytest.raises(WorkerError, match="process 1 ended with exit code 1"):
        lightgrad.multiprocessing.spawn(sys.exit, nprocs=2)
