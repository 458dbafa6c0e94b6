"""Every row of the op table gives on the GPU what it gives on the CPU, where PyTorch is its oracle."""

import pytest

from lightgrad.errors import LightgradError
from tests.op_table import Bad, Op, checks, rows_by_name
from tests.op_table.running import Lightgrad, Run, assert_same, sample

OPS = rows_by_name(Op)
BAD_CALLS = rows_by_name(Bad)


def check_against_cpu(op, device):
    """Values and gradients in every dtype, and second derivatives in the first."""
    for dtype in op.dtypes:
        arrays = sample(op.inputs, dtype)
        try:
            on_cpu = Run(Lightgrad("cpu"), op, arrays)
        except LightgradError as refusal:
            with pytest.raises(type(refusal)):
                Run(Lightgrad(device), op, arrays).values()
            continue
        on_gpu = Run(Lightgrad(device), op, arrays)
        assert_same(on_gpu.values_and_gradients(), on_cpu.values_and_gradients(), dtype)
        if dtype == op.dtypes[0] and op.finite:
            assert_same(on_gpu.second_derivatives(), on_cpu.second_derivatives(), dtype)


@pytest.mark.parametrize("name", OPS)
def test_agrees_with_the_cpu(name):
    on_the_device = (check_against_cpu, checks.check_layouts, checks.check_broadcast_layout)
    checks.run_checks(OPS[name], on_the_device, device="cuda")


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_input_raises(name):
    checks.run_checks(BAD_CALLS[name], [checks.check_raises], device="cuda")
