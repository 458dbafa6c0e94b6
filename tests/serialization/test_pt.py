"""PyTorch's files, in both directions."""

import argparse
import collections
import contextlib
import enum
import io
import pickle
import pickletools
import zipfile

import numpy as np
import pytest

import lightgrad as lg
from lightgrad import serialization
from lightgrad.errors import DeviceError, FileFormatError, UnsafeFileError, UnsupportedError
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


@FORMATS
def test_open_files_and_any_name_when_standing_in(torch, standing_in, is_zip):
    file = io.BytesIO()
    lg.save(lg.arange(6.0).view(2, 3).T[1:], file, _use_new_zipfile_serialization=is_zip)
    for lib in (lg, torch):
        x = lib.load(io.BytesIO(file.getvalue()))
        assert (x.tolist(), x.stride()) == ([[1, 4], [2, 5]], (1, 3))


def test_what_the_other_format_holds_loads_alike(path):
    class Level(enum.IntEnum):
        LOW = 1

    class Marked(lg.Tensor):
        pass

    table = lg.full((1000, 100), 7.0)
    state = [Point(np.float32(0.5), Level.LOW), collections.defaultdict(list, a=np.True_), "\ud800", 2**4000]
    state += [table[:2, :3].T, table[5], lg.arange(3)[::-1], Marked(lg.ones(1))]
    lg.save(state, path)
    lg.save(state, other := path.with_suffix(".safetensors"))
    assert repr(lg.load(path)) == repr(lg.load(other))
    assert zipfile.is_zipfile(path) and path.stat().st_size < 4000
    assert lg.load(other.rename(path))[4].is_contiguous()


@pytest.mark.parametrize("protocol", [2, 5])
def test_numpys_numbers_need_no_trust(path, protocol):
    state = [
        np.arange(6, dtype="f").reshape(2, 3).T,
        np.float64(0.5),
        np.array(["ab"]),
        np.zeros((0, 2), bool),
    ]
    lg.save(state, path, pickle_protocol=protocol)
    assert repr(lg.load(path)) == repr(state)
    with serialization.safe_globals([np.ndarray, np.dtype, np._core.multiarray._reconstruct]):
        assert repr(lg.load(path)) == repr(state)
    for array in (np.array([None]), np.ones(1, ">f4"), np.zeros(1, "i,i")):
        lg.save(array, path, pickle_protocol=protocol)
        with pytest.raises(UnsafeFileError, match=r"numpy\.dtype"):
            lg.load(path)


def test_a_class_is_refused_by_name_until_it_is_allowed(path):
    lg.save(options := argparse.Namespace(lr=0.1), path)
    with serialization.safe_globals([argparse.Namespace]):
        assert lg.load(path) == options and serialization.get_safe_globals() == [argparse.Namespace]
    with pytest.raises(pickle.UnpicklingError, match=r"state\.pt needs the global argparse\.Namespace"):
        lg.load(path)
    assert lg.load(path, weights_only=False) == options


def test_what_lightgrad_lacks_is_named(torch, path):
    for value, name in [
        (torch.eye(2).to_sparse(), "sparse"),
        (torch.ones(1, dtype=torch.uint16), "unsigned"),
    ]:
        torch.save(value, path)
        with pytest.raises(UnsupportedError, match=name):
            lg.load(path)


def test_a_conjugation_that_pytorch_has_put_off_is_made_or_refused(torch, path):
    x = torch.tensor([1 + 2j])
    torch.save([x, x.conj(), x.conj().imag.clone()], path)
    assert [part.item() for part in lg.load(path)] == [1 + 2j, 1 - 2j, -2]
    torch.save(x.conj(), path, _use_new_zipfile_serialization=False)
    with pytest.raises(UnsupportedError, match="resolve_conj"):
        lg.load(path)


def test_map_location(path, monkeypatch, standing_in):
    lg.save(lg.ones(2), path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes().replace(b"cpu", b"mps"))
    seen = []
    for place in ("cpu", lg.device("cpu"), {"mps": "cpu"}, lambda storage, at: seen.append(at) or storage):
        assert lg.load(path, place).tolist() == [1, 1]
    assert seen == ["mps"]
    with pytest.raises(DeviceError, match="saved on mps; pass map_location"):
        lg.load(path)
    monkeypatch.undo()
    assert lg.load(path).device.type == "cpu"


def trained(lib, model, optimizer):
    optimizer.zero_grad()
    model(lib.ones(2)).square().sum().backward()
    optimizer.step()
    return model.weight.flatten().tolist()


@pytest.mark.parametrize("name", ["SGD", "AdamW", "RMSprop"])
def test_training_goes_on_under_the_other_library(torch, path, name):
    for first, second in [(lg, torch), (torch, lg)]:
        old, new = (
            [x := lib.nn.Linear(2, 2), getattr(lib.optim, name)(x.parameters())] for lib in (first, second)
        )
        trained(first, *old)
        first.save([part.state_dict() for part in old], path)
        for part, state in zip(new, second.load(path), strict=True):
            part.load_state_dict(state)
        assert trained(second, *new) == pytest.approx(trained(first, *old), abs=1e-6)


def network(nn):
    return nn.Sequential(
        nn.Conv2d(1, 2, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(2),
        nn.TransformerEncoderLayer(4, 2, 4, activation="gelu"),
        nn.Linear(4, 3),
        nn.LSTM(3, 2),
    ).eval()


def test_whole_modules_open_as_the_other_librarys(torch, path):
    x = np.random.default_rng(0).normal(size=(2, 1, 4, 4)).astype("f")
    for first, second in [(torch, lg), (lg, torch)]:
        first.save(model := network(first.nn), path)
        opened = second.load(path, weights_only=False)
        assert type(opened) is second.nn.Sequential
        found, expected = opened(second.tensor(x))[0], model(first.tensor(x))[0]
        np.testing.assert_allclose(found.tolist(), expected.tolist(), atol=1e-6)
    torch.save(torch.nn.Linear(1, 1), path)
    with serialization.safe_globals([lg.nn.Linear]):
        assert type(lg.load(path)) is lg.nn.Linear


def archive_of(program, storage=bytes(8), compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        archive.writestr("a/data.pkl", b"\x80\x02" + program + b".")
        archive.writestr("a/data/0", storage)
    return io.BytesIO(file.getvalue())


def tensor_of(offset=0, shape=(2,), strides=(1,), count=2):
    def pushed(*values):
        return b"".join(pickletools.optimize(pickle.dumps(x, 2))[2:-1] for x in values)

    storage = b"(" + pushed("storage") + b"ctorch\nFloatStorage\n" + pushed("0", "cpu", count) + b"tQ"
    return b"ctorch._utils\n_rebuild_tensor\n(" + storage + pushed(offset, shape, strides) + b"tR"


ENDLESS = tensor_of(shape=(2**40,), strides=(0,))
HOSTILE = {
    "the global builtins.print": b"c__builtin__\nprint\n)R",
    "a call of Tensor": b"ctorch\nTensor\nJ\xff\xff\xff\x7f\x85R",
    "state of a type": b"ccollections\nCounter\n}b",
    "a dict's methods": b"ccollections\nOrderedDict\n)R}U\x05itemsNsb",
    "not stored as pickle": b"c__builtin__\nbytearray\nJ\xff\xff\xff\x7f\x85R",
    "expected 2147483647 bytes": b"B\xff\xff\xff\x7f",
    "more time or memory": b"})" + b"q\x00h\x00\x86" * 60 + b"Ns",
    "than its size explains": b"c_codecs\nencode\nq\x00X\0\0\1\0"
    + bytes(65536)
    + b"\x85q\x01"
    + b"h\x00h\x01R" * 999,
    "over 100 levels": b"})" + b"\x85" * 20_000 + b"Ns",
    "made to collide": b"}" + b"".join(b"L%d\nNs" % (n * (2**61 - 1)) for n in range(99)),
    "leave the buffer": tensor_of(offset=1),
    "not negative": tensor_of(offset=1, strides=(-1,)),
    "more data than": tensor_of(count=2**40),
    "should have 12": tensor_of(count=3),
    "a tensor stands": b"ctorch\nSize\n" + ENDLESS + b"\x85R",
    "does not belong": b"c__builtin__\nset\n" + ENDLESS + b"\x85R",
}


@pytest.mark.parametrize("cause", HOSTILE)
def test_a_small_file_cannot_ask_for_much(cause):
    with pytest.raises(FileFormatError, match=cause):
        lg.load(archive_of(HOSTILE[cause]))


def test_compression_is_read_within_a_limit():
    assert lg.load(archive_of(tensor_of(), compression=zipfile.ZIP_DEFLATED)).tolist() == [0, 0]
    with pytest.raises(FileFormatError, match="more data than"):
        lg.load(archive_of(tensor_of(count=2**20), bytes(2**22), zipfile.ZIP_DEFLATED))


@FORMATS
def test_damage_is_refused_or_harmless(standing_in, is_zip):
    lg.save(
        state := {"x": lg.arange(4.0), "p": lg.nn.Parameter(lg.ones(1))},
        file := io.BytesIO(),
        pickle,
        2,
        is_zip,
    )
    random = np.random.default_rng(0)
    for _ in range(500):
        data = np.frombuffer(file.getvalue(), np.uint8).copy()
        data[random.integers(len(data), size=random.integers(1, 3))] = random.integers(256)
        with contextlib.suppress(FileFormatError, UnsupportedError):
            found = lg.load(
                io.BytesIO(data[: None if random.random() < 0.9 else random.integers(len(data))]), "cpu"
            )
            assert repr(found) == repr(state) or not is_zip  # only that has checksums
