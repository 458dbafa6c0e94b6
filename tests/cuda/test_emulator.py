"""The emulator catches planted faults, and refuses what CuPy refuses."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import cupy
import numpy as np
import pytest

import lightgrad
from lightgrad.cuda import _launch, _norm, _softmax
from lightgrad.nn import functional as F

from .comparing import assert_agrees, normal, run_in_backend
from .emulator import kernels
from .emulator.kernels import KernelError

SCALE = """
struct Span { int64 first, count; };
KERNEL scale(float* x, double factor, Span span) { FOR_THREADS(i, span.count) x[span.first + i] *= factor; }
KERNEL scale_pack(float* x, double factor, Span span) { store(x + span.first, Pack<float, 4>{}); }
"""


def scale(x, factor, span, name="scale", fields="qq"):
    """Launches one of the kernels above, which is declared to take a struct with these fields."""
    code = _launch.source_of("scan.cu") + SCALE
    with patch.object(_launch, "KERNELS", []), patch.object(_launch, "source_of", lambda file: code):
        kernels = {name: _launch.Kernel("", name, [()], Span=fields) for name in ("scale", "scale_pack")}
        run_in_backend(kernels[name][()], _launch.Grid(1, 32), x, factor, span)


def rms_norm_with(planted, instead_of, monkeypatch):
    source = _launch.source_of("norm.cu")
    assert source.count(instead_of) == 1
    faulty = source.replace(instead_of, planted)
    monkeypatch.setattr(cupy, "RawModule", lambda code, **rest: kernels.RawModule(code=faulty, **rest))
    monkeypatch.setattr(_norm._rms_norm, "_launchers", {})
    monkeypatch.setattr(_launch, "MAX_BLOCKS", 2)  # so that a block uses its shared memory twice
    assert_agrees(lambda x: F.rms_norm(x.detach(), (1024,)), normal(4, 1024))


def test_the_way_of_planting_faults_is_harmless(monkeypatch):
    rms_norm_with("", "// every warp has written", monkeypatch)


@pytest.mark.parametrize("barrier", ["every warp has written", "every warp has read"])
def test_a_missing_barrier_gives_wrong_results(barrier, monkeypatch):
    with pytest.raises(AssertionError, match="differ"):
        rms_norm_with("//", f"__syncthreads();  // {barrier}", monkeypatch)


def test_a_divergent_barrier_is_reported(monkeypatch):
    barrier = "__syncthreads();  // every warp has written"
    with pytest.raises(KernelError, match="only part of a"):
        rms_norm_with(f"if (threadIdx.x < WARP) {barrier}", barrier, monkeypatch)


def test_wrong_argument_types_are_reported():
    x = lightgrad.ones(4, device="cuda")
    scale(x, 3, (1, 3))
    assert x.tolist() == [1, 3, 3, 3]
    with pytest.raises(KernelError, match="takes arguments of the types"):
        scale(x, 3, (1, 3, 0), fields="qqq")
    with pytest.raises(ValueError, match="not a device address"):
        scale(lightgrad.ones(4), 3, (1, 3))


def test_the_launcher_refuses_wrong_arguments():
    rows = lightgrad.ones(1, 4, device="cuda")
    launch = partial(run_in_backend, _softmax._softmax[lightgrad.float32, 4], _launch.Grid(1, 32))
    with pytest.raises(TypeError, match="float64"):
        launch(rows, rows.double(), 1, 4, False)
    with pytest.raises(TypeError, match="integer"):
        launch(rows, rows, 1, 4.0, False)
    with pytest.raises(ValueError, match="shorter"):
        launch(rows, rows, 1, 4)
    with pytest.raises(ValueError, match="shorter"):
        scale(rows, 3, (1,))


@pytest.mark.parametrize(
    ("kernel", "first", "count", "report"),
    [("scale", 0, 9, "heap-buffer-overflow"), ("scale_pack", 1, 0, "misaligned address")],
)
def test_the_sanitizers_are_on(kernel, first, count, report):
    program = f"""
import tests.cuda.conftest
from tests.cuda.test_emulator import lightgrad, scale
scale(lightgrad.ones(8, device="cuda"), 2, ({first}, {count}), "{kernel}")
"""
    root = Path(__file__).parents[2]
    result = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, text=True)
    assert result.returncode != 0
    assert report in result.stderr


def test_arrays_refuse_what_cupy_refuses():
    x = cupy.arange(3.0)
    for refused in (
        lambda: np.asarray(x),
        lambda: x + np.ones(3),
        lambda: np.ones(3) + x,
        lambda: cupy.concatenate([x, np.ones(3)]),
        lambda: cupy.sum(x, where=x > 0),
        lambda: x.max(initial=0),
    ):
        with pytest.raises(TypeError):
            refused()
    with pytest.raises(NotImplementedError):
        cupy.multiply.at(x, x.astype(int), 2)
    assert hasattr(np, "einsum_path") and not hasattr(cupy, "einsum_path")


def test_arrays_behave_as_cupy_does(activity):
    x = cupy.arange(3.0)
    wrapped, total = x[cupy.asarray([4, -4])], np.sum(x)
    assert isinstance(total, cupy.ndarray) and activity.synchronizations == 0
    x[x > 0], x.nonzero(), bool(total)
    assert activity.synchronizations == 3
    assert wrapped.tolist() == [1, 2]


def test_results_differ_from_numpys_where_cupys_do():
    x = cupy.asarray([1, -np.nan, np.nan, 0])
    assert cupy.argsort(x).tolist() == [1, 3, 0, 2] and cupy.argsort(x[None]).tolist() == [[3, 0, 1, 2]]
    assert x.argmax().item() == 2 and not cupy.isin(x[:1], x[:2]).item()
    assert cupy.fmod(cupy.asarray(2**53 + 1), 2).item() == 0
