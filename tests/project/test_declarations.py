"""One declaration gives an op its function, method and in-place twin, and type checkers see the same."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import lightgrad
from lightgrad import _declaring

STUB = ast.parse(Path(lightgrad.__file__).with_name("_declared.pyi").read_text())


def defined_in(node):
    return {child.name for child in node.body if isinstance(child, ast.FunctionDef)}


def test_type_checkers_see_every_function():
    assert defined_in(STUB) == set(_declaring.FUNCTIONS) > {"lgamma", "log10", "reshape", "clip"}


def test_type_checkers_see_every_method():
    source = ast.parse(Path(lightgrad.__file__).with_name("tensor.py").read_text())
    (written,) = (node for node in source.body if isinstance(node, ast.ClassDef))
    assigned = {ast.unparse(node.targets[0]) for node in written.body if isinstance(node, ast.Assign)}
    methods = {name for name, value in vars(lightgrad.Tensor).items() if callable(value)}
    assert defined_in(STUB.body[-1]) == methods - defined_in(written) - assigned


def test_a_declaration_is_all_that_an_op_needs(monkeypatch):
    monkeypatch.setattr(_declaring, "FUNCTIONS", {})
    monkeypatch.setattr(_declaring, "METHODS", {})
    for name in ("shifted", "shifted_"):
        monkeypatch.setattr(lightgrad.Tensor, name, None, raising=False)

    @_declaring.op(in_place=True)
    def shifted(input, *, by):
        return input + by

    x = lightgrad.tensor([1.0, 2.0])
    assert {name: entry.function for name, entry in _declaring.FUNCTIONS.items()} == {"shifted": shifted}
    assert x.shifted(by=1).tolist() == [2, 3]
    assert x.shifted_(by=x[0]) is x and x.tolist() == [2, 3]
    with pytest.raises(lightgrad.errors.AutogradError, match="shifted_"):
        x.requires_grad_().shifted_(by=1)


def test_the_catalogue_leads_to_every_op():
    for entry in (*_declaring.FUNCTIONS.values(), *_declaring.METHODS.values()):
        assert callable(entry.function) and entry.home.startswith("lightgrad.")


def test_an_op_is_imported_when_it_is_first_called():
    program = """
import sys, lightgrad
assert not [name for name in sys.modules if name.startswith("lightgrad.ops.") and "basics" not in name]
assert lightgrad.einsum("i,i", lightgrad.ones(3), lightgrad.ones(3)) == 3
"""
    subprocess.run([sys.executable, "-c", program], check=True)
