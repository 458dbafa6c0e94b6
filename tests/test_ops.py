"""Runs the checks of tests/op_table on each of its rows."""

import pytest

from tests.op_table import Bad, Op, checks, rows_by_name

OPS = rows_by_name(Op)
BAD_CALLS = rows_by_name(Bad)


@pytest.mark.parametrize("name", OPS)
def test_against_pytorch(name, torch):
    checks.run_checks(OPS[name], checks.AGAINST_PYTORCH, torch=torch)


@pytest.mark.parametrize("name", OPS)
def test_on_its_own(name):
    checks.run_checks(OPS[name], checks.ON_ITS_OWN)


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_input_raises(name):
    checks.run_checks(BAD_CALLS[name], [checks.check_raises])
