"""PyTorch's files, in both directions."""

import collections

import pytest

import lightgrad as lg
from lightgrad import serialization
from tests.op_table import ALL

Point = collections.namedtuple("Point", "x y")
FORMATS = pytest.mark.parametrize("is_zip", [True, False])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.pt"


@pytest.fixture
def standing_in(monkeypatch):
    monkeypatch.setattr(serialization, "_stands_in", lambda: True)


def state_of(lib):
    whole = lib.arange(12.0).reshape(3, 4)
    weight = lib.nn.Parameter(lib.ones(2), requires_grad=False)
    weight.no_decay = True
    return {
        "dtypes": [whole.to(getattr(lib, name), copy=True) for name in ALL],
        "views": [whole, whole.T, whole[1:, ::2], whole[2, 1], whole[0].expand(2, 4)],
        "others": [lib.empty(0, 3), lib.ones(1, requires_grad=True), weight, lib.nn.Parameter(lib.ones(1))],
        "module": lib.nn.BatchNorm1d(2).state_dict(),
        "names": [lib.Size([2, 3]), lib.bfloat16, lib.device("cpu")],
        "plain": [None, 2**70, -1.5, "é", b"\xff", {1, 2}, (1, (2,)), 1j, collections.Counter("aab")],
    }


def check_state(found, lib):
    expected = state_of(lib)
    for key in ("dtypes", "views", "others"):
        for x, y in zip(found[key], expected[key], strict=True):
            assert (type(x), x.dtype, x.shape, x.requires_grad) == (
                type(y),
                y.dtype,
                y.shape,
                y.requires_grad,
            )
            assert x.tolist() == y.tolist() and x.stride() == y.stride()
    for state in (found, expected):
        state["views"][2].add_(100)
    assert [x.tolist() for x in found["views"]] == [x.tolist() for x in expected["views"]]
    assert found["others"][2].no_decay is True
    assert found["module"]._metadata[""].keys() == {"version"}
    assert (found["names"], found["plain"]) == (expected["names"], expected["plain"])


@FORMATS
@pytest.mark.parametrize("options", [{}, {"mmap": True}, {"weights_only": False}])
@pytest.mark.parametrize("protocol", [2, 5])
def test_what_pytorch_wrote_loads(torch, path, is_zip, options, protocol):
    torch.save(state_of(torch), path, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    before = path.read_bytes()
    check_state(lg.load(path, **options), lg)
    assert path.read_bytes() == before


@FORMATS
def test_pytorch_loads_what_was_saved(torch, path, is_zip):
    lg.save(state_of(lg), path, _use_new_zipfile_serialization=is_zip)
    check_state(torch.load(path, mmap=is_zip), torch)
    check_state(lg.load(path), lg)
