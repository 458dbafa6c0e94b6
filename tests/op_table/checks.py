"""What must hold for every row. Each check takes a row and the device that lightgrad runs it on."""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

import lightgrad
from lightgrad._core.cpu import isa
from lightgrad.errors import LightgradError

from . import layouts
from .inputs import FLOATS, NARROW_FLOATS
from .running import (
    TOLERANCES,
    Lightgrad,
    PyTorch,
    Run,
    assert_close,
    assert_same,
    flattened,
    sample,
    weights,
)

DEFAULT_ISA = isa.get_isa()
STEP = 1e-6  # of finite differences
OTHER_SIZES = (0, 1, 37)  # 37 is two of the widest vectors and a tail


def run_checks(rows, checks, **arguments):
    """Runs every check on every row, and reports all failures together."""
    failures = []
    for row in rows:
        for check in checks:
            try:
                check(row, **arguments)
            except Exception as error:
                error.add_note(f"in {check.__name__} of {row}")
                failures.append(error)
    if failures:
        summary = "".join(f"\n{e.__notes__[-1]}\n    {type(e).__name__}: {e}" for e in failures)
        raise AssertionError(f"{len(failures)} checks failed:{summary}") from failures[0]


def _attempt(action, *arguments):
    """What PyTorch gives, or None where it refuses."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return action(*arguments)
    except (RuntimeError, TypeError, ValueError, IndexError, AssertionError, ZeroDivisionError):
        return None


def _is_finite(values):
    return values.dtype.name not in FLOATS or np.isfinite(values).all()


def _compare_with_pytorch(op, arrays, context, torch, device, second_order=False):
    """Returns the expected values, or None if PyTorch refuses. Then lightgrad may refuse too."""
    theirs = _attempt(Run, PyTorch(torch), op, arrays)
    try:
        ours = Run(Lightgrad(device), op, arrays)
    except Exception as error:
        if theirs is None and isinstance(error, LightgradError | TypeError | ValueError | IndexError):
            return None
        raise AssertionError(f"{context}: raised {error!r}") from error
    if theirs is None:
        return None
    expected = theirs.values()
    assert_same(ours.values(), expected, context)
    if op.finite and not all(map(_is_finite, expected.values())):
        return expected  # this dtype or size leaves the op's domain, where a gradient means nothing
    gradients = _attempt(theirs.gradients)
    if gradients is not None:
        if all(x.numel() for x in ours.tensors):
            assert list(ours.tracked()) == list(theirs.tracked()), f"{context}: requires_grad differs"
        assert set(ours.tracked()) >= set(theirs.tracked()), f"{context}: a result has left the tape"
        assert_same(ours.gradients(), gradients, context)
        expected |= gradients
    if second_order and (second := _attempt(theirs.second_derivatives)) is not None:
        assert_same(ours.second_derivatives(), second, context)
    return expected


def check_against_pytorch(op, torch, device="cpu"):
    """Shape, dtype, value and gradient in each dtype; second derivatives in the first."""
    if op.peer is None:
        return
    first, *others = op.dtypes
    arrays = sample(op.inputs, first)
    expected = _compare_with_pytorch(op, arrays, first, torch, device, second_order=op.finite)
    if expected is None:
        Run(PyTorch(torch), op, arrays)  # a row that PyTorch refuses checks nothing: show why
    for label, values in expected.items():
        assert _is_finite(values) or not op.finite, (
            f"{label} is not finite; if that is meant, say finite=False"
        )
    for dtype in others:
        if dtype not in NARROW_FLOATS:  # PyTorch often rounds them several times: see check_narrow_floats
            _compare_with_pytorch(op, sample(op.inputs, dtype), dtype, torch, device)


def check_overwritten_results(op, torch, device="cpu"):
    """Where PyTorch lets a result be written to before backward, so does lightgrad."""
    if op.peer is None:
        return

    def gradients(library):
        run = Run(library, op, sample(op.inputs, op.dtypes[0]))
        for x in run.tracked().values():
            x.mul_(2)
        return run.gradients()

    if (expected := _attempt(gradients, PyTorch(torch))) is not None:
        assert_same(gradients(Lightgrad(device)), expected, "overwritten")


def _resized(inputs, old, new):
    return [
        replace(x, shape=tuple(new if n == old else n for n in x.shape)) if x.resizable else x for x in inputs
    ]


def check_other_sizes(op, torch, device="cpu"):
    """Each axis length in turn becomes 0, 1 and long, and then all inputs 0-d, wherever PyTorch takes it."""
    if op.peer is None or "sizes" in op.skip:
        return
    lengths = sorted({n for x in op.inputs if x.resizable for n in x.shape})
    sizes = [size for size in OTHER_SIZES if size or "empty" not in op.skip]
    variants = [_resized(op.inputs, old, new) for old in lengths for new in sizes if new != old]
    if lengths and "empty" not in op.skip:
        variants.append([replace(x, shape=()) if x.resizable else x for x in op.inputs])
    for inputs in variants:
        try:
            arrays = sample(inputs, op.dtypes[0])
        except (ValueError, IndexError):  # the domain has no member of this shape
            continue
        _compare_with_pytorch(op, arrays, f"shapes {[x.shape for x in inputs]}", torch, device)


def check_against_reference(op, device="cpu"):
    if op.reference is None:
        return
    for dtype in op.dtypes:
        if dtype in (op.dtypes[0], "float32"):
            arrays = sample(op.inputs, dtype)
            arguments, keywords = op.bind([x.astype(float) if x.dtype.kind == "f" else x for x in arrays])
            results = flattened(op.reference(*arguments, **keywords))
            expected = {f"output {position}": np.asarray(x) for position, x in enumerate(results)}
            assert not op.finite or all(np.isfinite(x).all() for x in expected.values())
            assert_same(Run(Lightgrad(device), op, arrays).values(), expected, dtype, same_dtype=False)


def _weighted_sum(arrays, seed):
    return sum(np.vdot(x, weights(x.shape, "float64", seed + k)) for k, x in arrays.items())


def check_finite_differences(op, device="cpu"):
    """First and second derivatives in float64, along a random direction in each input."""
    if not op.smooth or "float64" not in op.dtypes:
        return
    library, arrays = Lightgrad(device), sample(op.inputs, "float64")
    center = Run(library, op, arrays)
    if any(x.dtype.name in FLOATS[1:] for x in (*arrays, *center.values().values())):
        return  # a narrower type rounds the step away
    derivatives = center.gradients() | center.second_derivatives()

    def objectives(moved):
        run = Run(library, op, moved)
        outputs = {
            position: library.array(x)
            for position, x in enumerate(run.outputs)
            if lightgrad.is_tensor(x) and x.is_floating_point()
        }
        gradients = dict(zip(run.leaves, run.gradients().values(), strict=True))
        return np.array([_weighted_sum(outputs, 0), _weighted_sum(gradients, 100)])

    for k in center.leaves:
        direction = weights(arrays[k].shape, "float64", 200 + k)
        ahead, behind = (
            objectives([np.array(x + step * direction) if i == k else x for i, x in enumerate(arrays)])
            for step in (STEP, -STEP)
        )
        first, second = (ahead - behind) / (2 * STEP)
        assert np.isfinite([first, second]).all(), f"the differences in input {k} are not finite"
        for label, slope in (
            (f"gradient {k}", first),
            (f"recorded gradient {k}", first),
            (f"second derivative by input {k}", second),
        ):
            along = np.asarray(np.vdot(derivatives[label], direction))
            assert_close(along, np.asarray(slope), label, rtol=1e-6, floor=1.0)


def check_narrow_floats(op, device="cpu"):
    """Values are the float32 ones, rounded once. Gradients may pass through a few roundings."""
    for dtype, half_a_unit in (("bfloat16", 2.0**-8), ("float16", 2.0**-11)):
        if dtype in op.dtypes and "float32" in op.dtypes:
            _check_narrow_float(op, device, dtype, half_a_unit)


def _check_narrow_float(op, device, dtype, half_a_unit):
    arrays = sample(op.inputs, dtype)
    widened = [x if input.dtype else x.astype(np.float32) for x, input in zip(arrays, op.inputs, strict=True)]
    narrow, wide = (Run(Lightgrad(device), op, operands) for operands in (arrays, widened))
    values, expected = narrow.values(), wide.values()
    in_float64 = Run(Lightgrad(device), op, sample(op.inputs, op.dtypes[0])).values()
    for label, x in values.items():
        follows_inputs = expected[label].dtype != in_float64[label].dtype
        if follows_inputs and all(input.dtype not in FLOATS for input in op.inputs):
            assert x.dtype.name == dtype, f"{label} is {x.dtype}"
    rounded_once = {"rtol": half_a_unit, "of_largest": 1e-5} if op.rounds_once else {}
    assert_same(values, _within_range(expected, values), dtype, same_dtype=False, **rounded_once)
    gradients = narrow.gradients()
    assert_same(
        gradients, _within_range(wide.gradients(), gradients), dtype, same_dtype=False, rtol=8 * half_a_unit
    )


def _within_range(expected, actual):
    """float16 has a short range, so what lies outside its normal numbers is expected rounded."""
    for label, x in expected.items():
        if label in actual and actual[label].dtype == np.float16:
            with np.errstate(over="ignore"):
                is_normal = (np.finfo("float16").tiny <= abs(x)) & (abs(x) <= np.finfo("float16").max)
                expected[label] = np.where(is_normal, x, x.astype(np.float16))
    return expected


def check_layouts(op, device="cpu"):
    """The strides of inputs and cotangents change nothing, and inputs stay as they are."""
    if "layouts" in op.skip:
        return
    dtype = "float32" if "float32" in op.dtypes else op.dtypes[0]
    arrays = sample(op.inputs, dtype)
    expected = Run(Lightgrad(device), op, arrays).values_and_gradients()
    plans = [(layout,) for layout in layouts.WRITABLE]
    plans += [(layouts.contiguous, layouts.transposed, layouts.padded), (layouts.sliced, layouts.contiguous)]
    if not op.in_place:
        plans.append((layouts.read_only,))
    for plan in plans:
        context = " and ".join(layout.__name__ for layout in plan)
        run = Run(Lightgrad(device, plan), op, arrays)
        assert_same(run.values_and_gradients(), expected, context)
        for position, (x, before) in enumerate(zip(run.tensors, arrays, strict=True)):
            assert_close(run.library.array(x), before, f"{context}, input {position} afterwards", rtol=0)


class _Broadcasting(Lightgrad):
    def tensor(self, values, position=0):
        repeats = values.ndim and (values == values[:1]).all()
        return (layouts.broadcast if repeats else layouts.contiguous)(values, self.device).detach()


def check_broadcast_layout(op, device="cpu"):
    """Inputs with a stride of 0, as `expand` makes them."""
    if op.skip & {"layouts", "broadcast"}:
        return
    arrays = sample(op.inputs, op.dtypes[0])
    for position in range(op.in_place, len(arrays)):
        if arrays[position].ndim:
            arrays[position] = np.broadcast_to(arrays[position][:1], arrays[position].shape).copy()
    if op.in_place and arrays[0].ndim and (arrays[0] == arrays[0][:1]).all():
        return
    expected = Run(Lightgrad(device), op, arrays).values_and_gradients()
    assert_same(Run(_Broadcasting(device), op, arrays).values_and_gradients(), expected, "broadcast")


def check_without_gradients(op, device="cpu"):
    """Ops take shorter paths when nothing is recorded."""
    library, arrays = Lightgrad(device), sample(op.inputs, op.dtypes[0])
    plain = Run(library, op, arrays, wanted=())
    assert_same(plain.values(), Run(library, op, arrays).values(), "without gradients")
    for position, (x, before) in enumerate(zip(plain.tensors, arrays, strict=True)):
        assert_close(library.array(x), before, f"input {position} afterwards", rtol=0)


def check_single_gradients(op, device="cpu"):
    """An entry saves only what the needed gradients need, so each input is also differentiated alone."""
    library, arrays = Lightgrad(device), sample(op.inputs, op.dtypes[0])
    together = Run(library, op, arrays)
    expected = together.gradients()
    if len(together.leaves) > 1:
        for position in together.leaves:
            alone = Run(library, op, arrays, wanted={position}).gradients()
            assert_same(alone, {label: expected[label] for label in alone}, "alone")


def check_backward(op, device="cpu"):
    """A pass that frees the graph may reuse memory, but not that of an input, an output or a cotangent."""
    library, arrays = Lightgrad(device), sample(op.inputs, op.dtypes[0])
    run = Run(library, op, arrays)
    expected = run.values_and_gradients()
    gradients = run.accumulate()
    assert_same(run.values() | gradients, expected, "after backward")
    for position, (x, before) in enumerate(zip(run.tensors, arrays, strict=True)):
        assert_close(library.array(x), before, f"input {position} after backward", rtol=0)


def check_float32(op, device="cpu"):
    """float32 agrees with float64, which finite differences have checked."""
    if "float32" not in op.dtypes or "float64" not in op.dtypes or not op.finite:
        return
    arrays = sample(op.inputs, "float32")
    widened = [x if input.dtype else x.astype(np.float64) for x, input in zip(arrays, op.inputs, strict=True)]
    narrow, wide = (Run(Lightgrad(device), op, x).values_and_gradients() for x in (arrays, widened))
    for label, values in narrow.items():
        rtol = TOLERANCES[values.dtype.name] if values.dtype.name in NARROW_FLOATS else 1e-5
        assert_same({label: values}, {label: wide[label]}, "float32", same_dtype=False, rtol=rtol)


@cache
def _on_the_default_instruction_set(op, dtype):
    """Inputs that are longer than a vector if the row allows it, and what they give."""
    longest = max((n for x in op.inputs if x.resizable for n in x.shape), default=0)
    lengthened = op.inputs if "sizes" in op.skip else _resized(op.inputs, longest, OTHER_SIZES[-1])
    chosen = isa.get_isa()
    isa.set_isa(DEFAULT_ISA)
    try:
        with suppress(LightgradError, ValueError, IndexError):
            arrays = sample(lengthened, dtype)
            return arrays, Run(Lightgrad(), op, arrays).values_and_gradients()
        arrays = sample(op.inputs, dtype)
        return arrays, Run(Lightgrad(), op, arrays).values_and_gradients()
    finally:
        isa.set_isa(chosen)


def check_instruction_set(op):
    """The current instruction set agrees with the default one, on which the other checks run."""
    for dtype in sorted(set(FLOATS) & set(op.dtypes)):
        arrays, expected = _on_the_default_instruction_set(op, dtype)
        assert_same(Run(Lightgrad(), op, arrays).values_and_gradients(), expected, dtype)


def check_raises(bad, device="cpu"):
    arguments, keywords = bad.bind([Lightgrad(device).tensor(x) for x in sample(bad.inputs, "float32")])
    try:
        bad.function(lightgrad, *arguments, **keywords)
    except bad.error as error:
        message = str(error)
    else:
        raise AssertionError("nothing was raised")
    assert bad.named in message, f"{message!r} does not name {bad.named}"
    assert bad.says in message, f"{message!r} does not say {bad.says!r}"


AGAINST_PYTORCH = (check_against_pytorch, check_other_sizes, check_overwritten_results)
ON_ITS_OWN = (
    check_against_reference,
    check_finite_differences,
    check_float32,
    check_narrow_floats,
    check_layouts,
    check_broadcast_layout,
    check_without_gradients,
    check_single_gradients,
    check_backward,
)
