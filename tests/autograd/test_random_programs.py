"""Random programs of views, broadcasts, indexing and in-place writes have the right values and derivatives.

For a longer campaign: LIGHTGRAD_PROGRAMS=20000 pytest tests/autograd/test_random_programs.py
"""

import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, note, settings, strategies

from lightgrad.errors import AutogradError
from tests.autograd.random_programs import random_program
from tests.op_table import Op, checks, uniform
from tests.op_table.running import Lightgrad, PyTorch, Run, assert_same, sample

PROGRAMS = int(os.environ.get("LIGHTGRAD_PROGRAMS", 250))
# Refusals that protect a gradient. Any other error fails the test.
DELIBERATE = ("modified in place after the op ran", "taken under no_grad", "cannot follow a write")


def as_row(program):
    return Op("program", program, *(uniform(-1, 1, *shape) for shape in program.shapes), dtypes=("float64",))


def results_of(library, row):
    run = Run(library, row, sample(row.inputs, "float64"))
    # Which outputs have a cotangent may differ where a gradient is zero anyway.
    second = {label: x for label, x in run.second_derivatives().items() if "cotangent" not in label}
    return run.values_and_gradients() | second


def check_program(program, torch=None):
    """Returns how the program was checked."""
    row = as_row(program)
    try:
        ours = results_of(Lightgrad(), row)
    except AutogradError as error:
        assert any(reason in str(error) for reason in DELIBERATE), error
        ours = None
    try:
        theirs = None if torch is None or program.repeats_a_write else results_of(PyTorch(torch), row)
    except (RuntimeError, ValueError):
        theirs = None
    if ours is None:
        return "refused" if theirs is None else "refused, unlike in PyTorch"
    checks.check_backward(row)
    if theirs is not None:
        assert_same(ours, theirs, "against PyTorch")
        return "compared"
    if program.stops_gradients:
        return "unchecked"
    checks.check_finite_differences(row)
    return "differenced"


def shares_of_outcomes(torch, **options):
    outcomes = Counter()

    @settings(
        max_examples=PROGRAMS,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategies.randoms(note_method_calls=False))
    def check(random):
        program = random_program(random, **options)
        note(str(program))
        outcomes[check_program(program, torch)] += 1

    check()
    return Counter({outcome: count / outcomes.total() for outcome, count in outcomes.items()})


@pytest.mark.parametrize("stops_gradients", [False, True], ids=["recorded", "with no_grad and detach"])
def test_against_pytorch(stops_gradients, torch):
    shares = shares_of_outcomes(torch, stops_gradients=stops_gradients)
    assert shares["compared"] > 0.6, shares
    assert shares["refused, unlike in PyTorch"] < 0.01, shares


def test_against_finite_differences():
    shares = shares_of_outcomes(None, beyond_pytorch=True)
    assert shares["differenced"] > 0.6, shares
