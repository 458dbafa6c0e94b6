"""What a user sees on a machine that lacks CuPy or a GPU. Each case runs in a fresh interpreter."""

import os
import subprocess
import sys

import pytest

HIDE_CUPY = "import sys; sys.modules['cupy'] = None"


def output_of(program):
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "LD_PRELOAD": ""}
    return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)


def test_cupy_is_imported_only_when_it_is_needed():
    program = """
import sys, lightgrad
lightgrad.cuda.set_allow_tf32(True), lightgrad.device("cuda")
lightgrad.randn(3).sort(), lightgrad.nn.Linear(2, 2)
print("cupy" in sys.modules)
"""
    assert output_of(program) == "False\n"


@pytest.mark.parametrize(
    ("preparation", "says"),
    [
        (HIDE_CUPY, "CuPy is not installed; install 'lightgrad[cuda13]'"),
        ("import cupy; cupy.__version__ = '14.0.1'", "CuPy 14.0.1 is too old"),
        ("", "CuPy is installed, but finds no GPU"),
    ],
)
def test_the_error_says_what_is_missing(preparation, says):
    program = f"""
{preparation}
import lightgrad
print(lightgrad.cuda.is_available(), lightgrad.cuda.device_count())
for attempt in (lambda: lightgrad.ones(2, device="cuda"), lightgrad.ones(2).cuda, lightgrad.cuda.synchronize):
    try:
        attempt()
    except lightgrad.errors.DeviceError as error:
        print(error)
"""
    available, *errors = output_of(program).splitlines()
    assert available == "False 0"
    assert [says in error for error in errors] == [True] * 3


def test_seeding_the_gpu_leaves_the_generator_alone():
    program = f"""
{HIDE_CUPY}
import lightgrad
generator = lightgrad.manual_seed(1)
lightgrad.cuda.manual_seed_all(2)
print(generator.initial_seed())
"""
    assert output_of(program) == "1\n"


# The real CuPy, told of a GPU.
WITH_GPU = """
import cupy
cupy.cuda.runtime.getDeviceCount = lambda: 1
cupy.cuda.runtime.getDeviceProperties = lambda index: {{"name": b"Tesla", "major": 7, "minor": {minor}}}
"""
NO_HEADERS = "import cuda.pathfinder; cuda.pathfinder.find_nvidia_header_directory = lambda name: None"


@pytest.mark.parametrize(
    ("preparation", "says"),
    [
        (WITH_GPU.format(minor=5), "True"),
        (WITH_GPU.format(minor=0), "False cuda: CUDA 13 cannot compile for the Tesla"),
        (WITH_GPU.format(minor=5) + NO_HEADERS, "False cuda: CuPy finds no CUDA Toolkit"),
        ("import cupy, numpy; numpy.__version__ = '2.1.1'", "False cuda: NumPy 2.1.1 is too old"),
    ],
    ids=["usable", "old GPU", "no headers", "old NumPy"],
)
def test_a_gpu_is_available_only_if_cupy_can_compile_for_it(preparation, says):
    program = f"""
{preparation}
import lightgrad
print(lightgrad.cuda.is_available(), end=" ")
try:
    lightgrad.cuda.current_device()
except lightgrad.errors.DeviceError as error:
    print(error)
"""
    assert output_of(program).startswith(says)
