import json
import math
import os
import re
import stat

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import lightgrad as lg
from lightgrad.errors import ArgumentError, FileFormatError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def round_trip(state, path):
    lg.save(state, path)
    return lg.load(path)


@pytest.mark.parametrize(
    "state",
    [
        None,
        {},
        [(), [], {}, (1, [2.0, (True,)])],
        {1: "int", "1": "str", None: 0, (1, "a"): 1, 2.5: 2, False: 3},
        [math.inf, -math.inf, math.nan, "nan", -0.0, 0.1, 5e-324, 2**128 + 1],
        {"tensor": "x", "dict": [], "float": "inf", "tuple": [1]},
        {'"é\n\0\ud800': "\\\x1b😀\udc80"},
    ],
)
def test_plain_values_keep_their_types_and_order(state, path):
    assert repr(round_trip(state, path)) == repr(state)


def test_numpy_scalars_become_pythons(path):
    assert (
        repr(round_trip([np.float32(0.5), np.float64("inf"), np.int64(3), np.True_], path))
        == "[0.5, inf, 3, True]"
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int64", "int32", "uint8", "bool"])
def test_tensors_of_every_dtype_and_layout(dtype, path):
    x = lg.arange(6).reshape(2, 3).to(getattr(lg, dtype))
    views = [x, x.T, x[:, ::2], x[:, ::-1], x[1], x[0].expand(2, 3), x[1, 1], x[:0]]
    for loaded, view in zip(round_trip(views, path), views, strict=True):
        assert (loaded.dtype, loaded.shape, loaded.tolist()) == (view.dtype, view.shape, view.tolist())


def test_a_lone_parameter_loads_as_a_writable_tensor(path):
    loaded = round_trip(lg.nn.Parameter(lg.ones(2)), path)
    assert not loaded.requires_grad
    assert loaded.add_(1).tolist() == [2, 2]


def test_a_flat_state_dict_is_a_plain_safetensors_file(path):
    x = lg.arange(6).reshape(2, 3)
    loaded = round_trip({"z.weight": x.T, "a": x, "tied": x.detach()}, path)
    assert list(loaded) == ["z.weight", "a", "tied"]
    assert loaded["tied"] is loaded["a"]
    assert {name: array.tolist() for name, array in safetensors.numpy.load_file(path).items()} == {
        "z.weight": [[0, 3], [1, 4], [2, 5]],
        "a": [[0, 1, 2], [3, 4, 5]],
        "tied": [[0, 1, 2], [3, 4, 5]],
    }


def test_tied_tensors_in_nested_state_are_stored_once(path):
    x = lg.ones(3)
    loaded = round_trip({"model": {"a": x, "b": x.detach(), "equal": x.clone()}}, path)["model"]
    assert loaded["a"] is loaded["b"] is not loaded["equal"]
    assert set(safetensors.numpy.load_file(path)) == {"model.a", "model.equal"}


def test_keys_that_spell_the_same_name_stay_apart(path):
    keys = ["a.b", "a.b~", "__metadata__", "", 1, "1", "\ud800", "\\ud800"]
    loaded = round_trip({"a": {"b": lg.tensor(-1)}} | {key: lg.tensor(i) for i, key in enumerate(keys)}, path)
    assert [loaded["a"]["b"].item(), *(loaded[key].item() for key in keys)] == list(range(-1, len(keys)))


def test_version_1_is_written_and_read_as_documented(path):
    header = {
        "version": 1,
        "state": {"dict": [["w", [{"tensor": "w.0"}]], [3, {"tuple": [{"float": "-inf"}, None]}]]},
    }
    safetensors.numpy.save_file({"w.0": np.array([7])}, path, {"lightgrad": json.dumps(header)})
    state = lg.load(path)
    assert (state["w"][0].tolist(), state[3]) == ([7], (-math.inf, None))
    lg.save(state, path)
    with safetensors.safe_open(path, "np") as file:
        assert json.loads(file.metadata()["lightgrad"]) == header


def test_pytorchs_safetensors_files_load(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    save_file({"x": torch.tensor([1.5, -2], dtype=torch.bfloat16)}, path)
    (x,) = lg.load(str(path), map_location="cpu", weights_only=True).values()
    assert (x.dtype, x.tolist()) == (lg.bfloat16, [1.5, -2])
    save_file({"x": torch.zeros(1, dtype=torch.complex64)}, path)
    with pytest.raises(FileFormatError, match="'x' has the unsupported dtype C64"):
        lg.load(path)
    torch.save({}, path)
    with pytest.raises(FileFormatError, match=r"torch\.save"):
        lg.load(path)


def test_any_byte_but_zero_is_one_true(path):
    safetensors.numpy.save_file({"x": np.uint8([0, 1, 2, 255]).view(bool)}, path)
    assert lg.load(path)["x"].numpy().view(np.uint8).tolist() == [0, 1, 1, 1]


def test_saving_over_the_source(path):
    first = round_trip({"x": lg.arange(100_000)}, path)
    second = round_trip({"a": lg.zeros(5), **first}, path)
    assert first["x"].tolist() == second["x"].tolist() == list(range(100_000))


def test_file_mode_and_symbolic_links(path):
    ordinary = path.with_name("ordinary")
    ordinary.touch()
    lg.save(1, path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    link = path.with_name("link")
    link.symlink_to(path)
    lg.save(2, link)
    assert (link.is_symlink(), lg.load(path), stat.S_IMODE(path.stat().st_mode)) == (True, 2, 0o640)


def test_a_failed_write_leaves_the_old_file_whole(path):
    resource = pytest.importorskip("resource")
    lg.save("old", path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))  # stands in for a full disk
    try:
        with pytest.raises(OSError, match=re.escape(str(path))):
            lg.save(lg.zeros(1 << 20), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (lg.load(path), os.listdir(path.parent)) == ("old", [path.name])


def test_what_cannot_be_saved(path):
    with pytest.raises(TypeError, match=r"state\['model'\]\[0\] has the type Linear.*state_dict"):
        lg.save({"model": [lg.nn.Linear(1, 1)]}, path)
    cycle = []
    cycle.append(cycle)
    with pytest.raises(ArgumentError, match="contains itself"):
        lg.save(cycle, path)
    with pytest.raises(ArgumentError, match="not a regular file"):
        lg.save(1, path.parent)
    with pytest.raises(FileNotFoundError, match=r"state\.safetensors/inner"):
        lg.save(1, path / "inner")
    with pytest.raises(FileNotFoundError):
        lg.load(path)


def test_what_could_not_be_loaded_is_not_saved(path):
    deepest = 1
    for _ in range(100):
        deepest = {"a": deepest}
    assert round_trip(deepest, path) == deepest
    with pytest.raises(ArgumentError, match="over 100 levels"):
        lg.save([deepest], path)
    with pytest.raises(ArgumentError, match="the limit is 16 MiB"):
        lg.save("a" * (16 << 20), path)
    assert (lg.load(path), os.listdir(path.parent)) == (deepest, [path.name])


@pytest.mark.parametrize("length", [0, 5, 30, -1])
def test_a_truncated_file_is_named(length, path):
    lg.save({"x": lg.ones(4)}, path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(FileFormatError, match=re.escape(f"{path} is damaged")):
        lg.load(path)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ('{"version": 2}', "format version 2.*upgrade lightgrad"),
        ('{"version": 1}', "damaged"),
        ("{", "damaged"),
        ('{"version": 1, "state": {"tensor": "gone"}}', "damaged.*gone"),
        ('{"version": 1, "state": {"set": []}}', "damaged.*unknown entry"),
        ('{"version": 1, "state": {"dict": [[[], 1]]}}', "damaged"),
        ('{"version": 1, "state": {"dict": ["ab"]}}', "damaged.*unknown entry"),
    ],
)
def test_unreadable_metadata_is_named(header, message, path):
    safetensors.numpy.save_file({}, path, {"lightgrad": header})
    with pytest.raises(FileFormatError, match=f"{re.escape(str(path))}.*{message}"):
        lg.load(path)
