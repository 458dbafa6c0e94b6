import os
import signal

import numpy as np
import pytest

import lightgrad
from lightgrad._core.cpu import isa as instruction_sets

collect_ignore = ["opinfo", "shipping"]  # `make test-opinfo` and `make test-shipping` name them


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """With LIGHTGRAD_TEST_SHARE=2/8, keeps the third of every eight tests."""
    first, step = map(int, os.environ.get("LIGHTGRAD_TEST_SHARE", "0/1").split("/"))
    items[:] = items[first::step]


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
