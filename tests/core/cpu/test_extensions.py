import platform
from pathlib import Path

import pytest

from lightgrad._core.cpu.extensions import uses_amx
from tests.core.harness import run_python

PRINT_AMX = "from lightgrad._core.cpu.extensions import uses_amx; print(uses_amx())"


@pytest.mark.skipif(platform.system() != "Linux", reason="reads /proc")
def test_amx_is_used_where_the_system_reports_it(isa):
    flags = set(Path("/proc/cpuinfo").read_text().split())
    assert uses_amx() == (isa == "avx512" and {"amx_bf16", "amx_int8", "avx512_bf16"} <= flags)


def test_the_environment_turns_amx_off():
    assert run_python(PRINT_AMX, LIGHTGRAD_AMX="0").stdout.strip() == "False"
    assert "LIGHTGRAD_AMX: 'no' is neither 0 nor 1" in run_python(PRINT_AMX, LIGHTGRAD_AMX="no").stderr
