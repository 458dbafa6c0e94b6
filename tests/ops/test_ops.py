"""Runs the checks of tests/op_table on each of its rows."""

import pytest

from lightgrad._core.cpu.isa import available_isas
from tests.op_table import Bad, Op, checks, mapped, rows_by_name

OPS = rows_by_name(Op)
BAD_CALLS = rows_by_name(Bad)
OTHER_ISAS = [name for name in available_isas() if name != checks.DEFAULT_ISA]


@pytest.mark.parametrize("name", OPS)
def test_against_pytorch(name, torch):
    checks.run_checks(OPS[name], checks.AGAINST_PYTORCH, torch=torch)


@pytest.mark.parametrize("name", OPS)
def test_on_its_own(name):
    checks.run_checks(OPS[name], checks.ON_ITS_OWN)


def test_under_vmap():
    checks.run_checks([op for rows in OPS.values() for op in rows], mapped.CHECKS)


@pytest.mark.parametrize("isa", OTHER_ISAS, indirect=True)
def test_other_instruction_set(isa):
    checks.run_checks([op for rows in OPS.values() for op in rows], [checks.check_instruction_set])


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_input_raises(name):
    checks.run_checks(BAD_CALLS[name], [checks.check_raises])
