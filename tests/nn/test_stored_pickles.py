"""Pickles that version 0.1 wrote. The expected values are what that version computed from them."""

import copy
import pickle
from pathlib import Path

import pytest

import lightgrad as lg
from tests.nn.stored_classes import train


@pytest.fixture
def stored():
    return pickle.loads(Path(__file__).with_name("version_0_1.pickle").read_bytes())


@pytest.mark.parametrize(
    "again", [lambda run: run, copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))]
)
def test_a_run_goes_on(stored, again):
    assert train(*again(stored["run"])) == pytest.approx([5.914580, 6.322732, 3.747976], rel=1e-5)


def test_a_module_has_its_members_once_and_its_handles_work(stored):
    model = stored["run"][0]
    assert len(model.state_dict()) == 10 and "scale" not in model.state_dict()
    assert model.body[2].weight is model.body[0].weight
    model._buffers["scale"] = lg.tensor(0.0)
    shift = sum(model.shifts).tolist()
    assert (-model(lg.eye(2))[0]).tolist() == shift
    stored["handle first"].remove()
    assert model(lg.eye(2))[0].tolist() == shift


def test_a_subclass_with_its_own_setstate(stored):
    layer = stored["layer"]
    assert layer(lg.ones(2)).item() == pytest.approx(-1.2106, abs=1e-4)
    layer._parameters["weight"] = lg.zeros(1, 2)
    assert layer(lg.ones(2)).item() == layer.state_dict()["bias"].item()
