"""PyTorch's database of ops, OpInfo: which of its names lightgrad has, and its samples on each of those.

A sample may be refused, which the summary counts. A wrong value, dtype, shape or gradient fails.
"""

import re
import warnings

import numpy as np
import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import lightgrad
from lightgrad.errors import LightgradError

from .calls import array_of, call, dtype_name, entry_for, function_named, leaves, mapped, translated
from .defined import DEFINED

# The public names are the distinct ones that start with no underscore: 617 in PyTorch 2.13.
PUBLIC = {info.name for info in op_db if not info.name.startswith("_")}
OURS = [
    info
    for info in op_db
    if (info.name in PUBLIC or info.name.endswith("__")) and function_named(lightgrad, info.name)
]
# Gradients are compared in float64.
DTYPES = (torch.float32, torch.int64, torch.bool, torch.complex64, torch.float64)
WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
# Relative to an element, plus the same of the typical magnitude in its tensor, since sums cancel.
TOLERANCES = {"float64": 1e-7, "complex128": 1e-7, "float32": 2e-5, "complex64": 2e-5}
NARROW_TOLERANCE = 2.0**-7


def test_enough_names_exist(record_property):
    existing = PUBLIC & {info.name for info in OURS}
    record_property("names", len(existing))
    assert len(PUBLIC) == 617
    assert len(existing) >= 430


def test_ops_have_their_aliases_methods_and_twins():
    names = {name for info in OURS for name in (info.name, *(alias.name for alias in info.aliases))}
    names = {name.removeprefix("torch.") for name in names}
    methods = {method for name in names for method in (name, f"{name}_") if hasattr(torch.Tensor, method)}
    missing = [name for name in names if not function_named(lightgrad, name)]
    missing += [f"Tensor.{method}" for method in methods if not hasattr(lightgrad.Tensor, method)]
    assert not missing, " ".join(sorted(missing))


def disagreement(ours, theirs, *, where_finite=False):
    """Describes the first difference in value between two lists of results, if there is one."""
    for position, (x, y) in enumerate(zip(ours, theirs, strict=True)):
        got, wanted = array_of(x), array_of(y)
        agrees = got == wanted
        if wanted.dtype.kind in "fc" and not agrees.all():
            finite = np.isfinite(wanted)
            scale = max(abs(wanted[finite]).mean(), 1) if finite.any() else 1
            near = abs(got - wanted) <= TOLERANCES.get(dtype_name(x), NARROW_TOLERANCE) * (
                abs(wanted) + scale
            )
            agrees |= np.where(finite, near, where_finite | (np.isnan(got) & np.isnan(wanted)))
        if not agrees.all():
            return f"result {position} has {got[~agrees][:3]} for {wanted[~agrees][:3]}"
    return None


def outline(results):
    return [(dtype_name(x), tuple(getattr(x, "shape", ()))) for x in leaves(results)]


def brief(x):
    return f"{dtype_name(x)}{list(x.shape)}" if torch.is_tensor(x) else x


def defined_part(info, result, arguments, keywords):
    part = entry_for(info, DEFINED)
    return leaves(part(result, *arguments, **keywords) if part else result)


def gradients(m, outputs, given, cotangents):
    inputs = [x for x in leaves(given) if getattr(x, "requires_grad", False)]
    pairs = [(outputs[k], weights) for k, weights in cotangents.items() if outputs[k].requires_grad]
    found = [None] * len(inputs)
    if pairs:
        found = m.autograd.grad([y for y, _ in pairs], inputs, [w for _, w in pairs], allow_unused=True)
    return [
        m.zeros_like(x) if gradient is None else gradient for x, gradient in zip(inputs, found, strict=True)
    ]


def fault_in(info, given):
    """What is wrong with lightgrad's answer to one sample, if anything."""
    mirrored, state = mapped(translated, given), torch.get_rng_state()
    expected = call(torch, info, *given)
    result = call(lightgrad, info, *mirrored)
    if outline(result) != outline(expected):
        return f"gives {outline(result)} for {outline(expected)}"
    if not state.equal(torch.get_rng_state()):
        return None  # a random op: the streams differ
    ours, theirs = defined_part(info, result, *mirrored), defined_part(info, expected, *given)
    if fault := disagreement(ours, theirs):
        wide = mapped(lambda x: x.to(WIDER[x.dtype]) if getattr(x, "dtype", None) in WIDER else x, given)
        try:  # PyTorch's own rounding may be the cause
            return disagreement(ours, defined_part(info, call(torch, info, *wide), *wide)) and fault
        except RuntimeError:
            return fault
    cotangents = {k: torch.randn_like(y) for k, y in enumerate(theirs) if getattr(y, "requires_grad", False)}
    if not cotangents:
        return None
    try:
        wanted = gradients(torch, theirs, given, cotangents)
    except RuntimeError:  # it has no derivative here
        return None
    got = gradients(lightgrad, ours, mirrored, mapped(translated, cotangents))
    fault = disagreement(got, wanted, where_finite=True)
    return fault and f"the gradients' {fault}"


@pytest.mark.parametrize("info", OURS, ids=lambda info: info.full_name)
def test_samples(info, record_property):
    faults, count = [], 0
    torch.manual_seed(0)
    for dtype in filter(lambda dtype: info.supports_dtype(dtype, "cpu"), DTYPES):
        tracked = dtype is torch.float64 and info.supports_autograd
        with warnings.catch_warnings(action="ignore"):
            # Not `sample_inputs`, which spends most of its time inspecting the stack.
            for sample in info.sample_inputs_func(info, "cpu", dtype, tracked):
                count += 1
                given = (sample.input, *sample.args), dict(sample.kwargs)
                try:
                    fault = fault_in(info, given)
                except (LightgradError, TypeError) as error:
                    record_property("refused", (info.full_name, re.sub(r"\d+", "N", str(error))[:150]))
                    continue
                except Exception as error:
                    fault = f"raises {error!r}"
                if fault:
                    faults.append(f"{dtype}: {fault}\n    in {mapped(brief, given)}")
    record_property("samples", count)
    if faults:
        pytest.fail(f"{len(faults)} of {count} samples:\n" + "\n".join(faults[:3]), pytrace=False)
