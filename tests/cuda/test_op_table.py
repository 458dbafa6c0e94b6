"""Every row of the op table gives on the GPU what it gives on the CPU, where PyTorch is its oracle."""

import copy
from contextlib import suppress

import pytest

import lightgrad
from lightgrad.errors import LightgradError, OutOfRangeError
from tests.op_table import Bad, Op, checks, rows_by_name
from tests.op_table.running import Lightgrad, Run, assert_same, sample

OPS = rows_by_name(Op)
BAD_CALLS = rows_by_name(Bad)
OTHER_SIZES = (0, 1, 8)  # 8 is whole packs in every type


def compare(op, arrays, context, device, second_order=False):
    """If the CPU refuses the inputs, so must the device."""
    try:
        on_cpu = Run(Lightgrad("cpu"), op, arrays)
    except (LightgradError, TypeError, ValueError, IndexError):
        with pytest.raises((LightgradError, TypeError, ValueError, IndexError)):
            Run(Lightgrad(device), op, arrays).values()
        with suppress(OutOfRangeError):  # a bad index may have been met before the error that was raised
            lightgrad.cuda.synchronize()
        return
    on_gpu = Run(Lightgrad(device), op, arrays)
    assert_same(on_gpu.values_and_gradients(), on_cpu.values_and_gradients(), context)
    if second_order:
        assert_same(on_gpu.second_derivatives(), on_cpu.second_derivatives(), context)


def check_each_dtype(op, device):
    for dtype in op.dtypes:
        compare(op, sample(op.inputs, dtype), dtype, device, second_order=op.finite and dtype == op.dtypes[0])


def check_other_sizes(op, device):
    if "sizes" in op.skip:
        return
    for old in sorted({n for x in op.inputs if x.resizable for n in x.shape}):
        for new in OTHER_SIZES["empty" in op.skip :]:
            try:
                arrays = sample(checks._resized(op.inputs, old, new), op.dtypes[0])
            except (ValueError, IndexError):  # the domain has no member of this shape
                continue
            compare(op, arrays, f"shapes {[x.shape for x in arrays]}", device)


def check_raises_by_the_next_read(bad, device):
    def call_and_wait(*arguments, **keywords):
        bad.function(*arguments, **keywords)
        try:
            lightgrad.cuda.synchronize()
        except OutOfRangeError as late:  # what the GPU itself meets always has this type
            raise bad.error(str(late)) from late

    waiting = copy.copy(bad)
    waiting.function = call_and_wait
    checks.check_raises(waiting, device)


@pytest.mark.parametrize("name", OPS)
def test_agrees_with_the_cpu(name):
    on_the_device = (check_each_dtype, check_other_sizes, checks.check_layouts, checks.check_broadcast_layout)
    if name != "F.scaled_dot_product_attention":  # tensor cores need its weights rounded as well
        on_the_device += (checks.check_narrow_floats,)
    checks.run_checks(OPS[name], on_the_device, device="cuda")


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_input_raises(name):
    checks.run_checks(BAD_CALLS[name], [check_raises_by_the_next_read], device="cuda")
