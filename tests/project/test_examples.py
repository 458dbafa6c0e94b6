"""Runs each example, unless another test file names it, as in "mnist.py", and so takes care of it."""

import re

import pytest

from tests.scripts import ROOT, run_script

OTHER_TESTS = "".join(
    path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py") if not path.samefile(__file__)
)
EXAMPLES = [
    path
    for path in sorted(ROOT.glob("examples/*.py"))
    if not re.search(rf"""(["']|examples/){re.escape(path.name)}["']|examples\.{path.stem}\b""", OTHER_TESTS)
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example_runs(example, tmp_path):
    run_script(example, tmp_path)
