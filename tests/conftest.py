import sys
from importlib import import_module

import numpy as np
import pytest

import lightgrad
from lightgrad._core.cpu import isa as instruction_sets


def pytest_collect_file(file_path):
    """tests/stored is never edited, and it patches the trainer by the module's first name."""
    if file_path.parent.name == "stored":
        sys.modules["lightgrad.models._training"] = import_module("lightgrad.training.trainer")


@pytest.fixture(params=instruction_sets.available_isas())
def isa(request):
    """Runs a test once for each instruction set that the machine has."""
    before = instruction_sets.get_isa()
    instruction_sets.set_isa(request.param)
    yield request.param
    instruction_sets.set_isa(before)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def seeded():
    lightgrad.manual_seed(0)
