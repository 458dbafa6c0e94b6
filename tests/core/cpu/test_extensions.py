import platform
from pathlib import Path

import pytest

from lightgrad._core.cpu.extensions import bfloat16_unit
from tests.core.harness import run_python

PRINT_UNIT = "from lightgrad._core.cpu.extensions import bfloat16_unit; print(bfloat16_unit())"


@pytest.mark.skipif(platform.system() != "Linux", reason="reads /proc")
def test_the_bfloat16_unit_is_the_one_that_the_system_reports(isa):
    flags = set(Path("/proc/cpuinfo").read_text().split())
    expected = None
    if isa == "avx512" and "avx512_bf16" in flags:
        expected = "amx" if "amx_bf16" in flags else "avx512-bf16" if "AuthenticAMD" in flags else None
    assert bfloat16_unit() == expected


def test_the_environment_turns_the_unit_off():
    assert run_python(PRINT_UNIT, LIGHTGRAD_BF16_UNIT="0").stdout.strip() == "None"
    refusal = run_python(PRINT_UNIT, LIGHTGRAD_BF16_UNIT="no").stderr
    assert "LIGHTGRAD_BF16_UNIT: 'no' is neither 0 nor 1" in refusal
