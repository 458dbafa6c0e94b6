import platform
from pathlib import Path

import numpy as np
import pytest

import lightgrad
from lightgrad._core.cpu.isa import available_isas, get_isa, set_isa
from lightgrad.errors import ArgumentError
from tests.core.harness import run_python

PRINT_ISA = "from lightgrad._core.cpu.isa import get_isa; print(get_isa())"


@pytest.mark.skipif(platform.system() != "Linux", reason="reads /proc")
def test_available_sets_are_those_that_the_system_reports():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    expected = ["baseline"]
    if {"avx2", "fma"} <= flags:
        expected.append("avx2")
        if {"avx512f", "avx512dq", "avx512bw", "avx512vl"} <= flags:
            expected.append("avx512")
    assert available_isas() == expected


def test_the_widest_set_is_the_default():
    assert run_python(PRINT_ISA).stdout.strip() == available_isas()[-1]


def test_the_environment_overrides_the_default():
    assert run_python(PRINT_ISA, LIGHTGRAD_ISA="baseline").stdout.strip() == "baseline"


def test_a_bad_environment_variable_is_an_error():
    assert (
        "LIGHTGRAD_ISA: 'mmx' is not an instruction set" in run_python(PRINT_ISA, LIGHTGRAD_ISA="mmx").stderr
    )


@pytest.mark.parametrize("name", ["mmx", "", None, 1, *sorted({"avx2", "avx512"} - set(available_isas()))])
def test_a_refused_name_changes_nothing(name):
    before = get_isa()
    with pytest.raises(ArgumentError, match=r"set_isa: .* choose from baseline"):
        set_isa(name)
    assert get_isa() == before


@pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere the baseline has FMA")
def test_switching_reaches_the_kernels(isa):
    # (1 + e)(1 - e) - 1 is -e^2 with a fused multiply-add, and 0 without.
    e = 2.0**-15
    a = lightgrad.from_numpy(np.float32([[1, 1 + e]]))
    b = lightgrad.from_numpy(np.float32([[-1], [1 - e]]))
    assert get_isa() == isa
    assert (a @ b).item() == (0 if isa == "baseline" else -(e**2))
