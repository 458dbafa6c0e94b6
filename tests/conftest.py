import numpy as np
import pytest

import lightgrad
from lightgrad._core.cpu import isa as instruction_sets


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
