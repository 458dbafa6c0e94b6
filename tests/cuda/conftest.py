"""These tests run only if LIGHTGRAD_TEST_CUDA says on what: see cuda.mk."""

import os

import pytest

from lightgrad._core.kernels import launches

TARGET = os.environ.get("LIGHTGRAD_TEST_CUDA")
collect_ignore_glob = {
    None: ["*"],
    "compiler": ["test_[!n]*", "test_n[!v]*"],  # test_nvrtc.py alone, which needs the real CuPy
    "emulator": ["test_nvrtc.py"],
    "gpu": ["test_emulator.py"],
}[TARGET]

if TARGET == "emulator":
    from . import emulator

    emulator.install()


@pytest.fixture(autouse=True)
def launches_follow_patches(request):
    """A prepared launch would keep the limits that a test has patched, or pass them by."""
    patches = "monkeypatch" in request.fixturenames
    if patches:
        launches.prepared.clear()
    yield
    if patches:
        launches.prepared.clear()


@pytest.fixture
def activity(monkeypatch):
    """What the emulated device is asked to do during a test."""
    if TARGET != "emulator":
        pytest.skip("only the emulator keeps count")
    from .emulator import device

    monkeypatch.setattr(device, "activity", device.Activity())
    return device.activity


@pytest.fixture
def preparations(monkeypatch):
    """The names of the backend's functions, as they run."""
    from lightgrad.cuda import _table

    names, prepare = [], _table.prepare
    monkeypatch.setattr(_table, "prepare", lambda *call: names.append(call[0].__name__) or prepare(*call))
    return names
