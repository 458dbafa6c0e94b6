import copy
import io
import itertools
import json
import math
import os
import re
import stat
import zlib

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import lightgrad as lg
from lightgrad.errors import ArgumentError, FileFormatError
from tests.core.harness import run_python
from tests.op_table import ALL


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


@pytest.mark.parametrize("dtype", ALL)
def test_tensors_of_every_dtype_and_layout(dtype, path):
    x = lg.arange(6).reshape(2, 3).to(getattr(lg, dtype))
    views = [x, x.T, x[:, ::2], x[:, ::-1], x[1], x[0].expand(2, 3), x[1, 1], x[:0]]
    for loaded, view in zip(round_trip(views, path), views, strict=True):
        assert (loaded.dtype, loaded.shape, loaded.tolist()) == (view.dtype, view.shape, view.tolist())


def test_what_required_a_gradient_goes_on_learning(path):
    weight, frozen = lg.nn.Parameter(lg.ones(2)), lg.nn.Parameter(lg.ones(2), requires_grad=False)
    weight.no_decay = True
    plain = lg.ones(2, requires_grad=True)
    state = round_trip([weight, frozen, plain, plain * 2, weight.detach(), plain], path)
    assert [x.requires_grad for x in state] == [True, False, True, True, False, True]
    assert [isinstance(x, lg.nn.Parameter) for x in state] == [True, True, False, False, False, False]
    assert state[0].no_decay is True and state[2] is state[5]
    sum(state).sum().backward()
    lg.optim.SGD(state[:4], lr=1).step()
    assert [x[0].item() for x in state] == [0, 1, -1, 1, 0, -1]


def test_a_module_learns_which_version_of_it_was_saved(path):
    class Versioned(lg.nn.Module):
        _version = 7

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            self.found = metadata["version"]

    model = lg.nn.Sequential(Versioned())
    model.load_state_dict(round_trip({"model": model.state_dict()}, path)["model"])
    assert model[0].found == 7


def test_two_leaves_on_one_memory_keep_their_own_gradients(path):
    x = lg.ones(2)
    first, second = round_trip([x.detach().requires_grad_(), x.detach().requires_grad_()], path)
    (first + 2 * second).sum().backward()
    assert (first.grad.tolist(), second.grad.tolist()) == ([1, 1], [2, 2])
    assert first.data_ptr() == second.data_ptr()


VIEWS = [
    lambda x: x,
    lambda x: x[1],
    lambda x: x.T,
    lambda x: x[:, 2],
    lambda x: x[::-1, 1::2],
    lambda x: x[2, 1],
    lambda x: x[0].reshape(2, 2)[None],
]


@pytest.mark.parametrize("dtype", [lg.float32, lg.bfloat16, lg.float16, lg.int8, lg.int64])
@pytest.mark.parametrize("route", ["list", "flat dict", "deepcopy"])
def test_a_write_reaches_the_same_elements_as_it_would_in_the_originals(route, dtype, path):
    for chosen in itertools.permutations(VIEWS, 3):
        if VIEWS.index(chosen[1]) > VIEWS.index(chosen[2]):
            continue
        whole, model = lg.arange(12).reshape(3, 4).to(dtype), np.arange(12).reshape(3, 4)
        views = [view(whole) for view in chosen]
        if route == "deepcopy":
            copies = copy.deepcopy(views)
        else:
            with io.BytesIO() as file:
                lg.save(views if route == "list" else dict(zip("abc", views, strict=True)), file)
                loaded = lg.load(io.BytesIO(file.getvalue()))
            copies = loaded if route == "list" else list(loaded.values())
        copies[0].add_(20)
        model += 20 * np.isin(model, chosen[0](model))
        assert [x.tolist() for x in copies] == [view(model).tolist() for view in chosen]
        assert whole.flatten().tolist() == list(range(12))


def test_loaded_views_share_a_version_counter(path):
    x = lg.ones(3)
    whole, part = round_trip([x, x[:2]], path)
    loss = (part * lg.ones(2, requires_grad=True)).sum()
    whole.zero_()
    with pytest.raises(lg.errors.AutogradError, match="modified in place"):
        loss.backward()


def test_views_bring_nothing_of_their_base_with_them(path):
    table = lg.full((1000, 100), 7.0)
    inputs, targets = round_trip([table[:, :2], table[:, 2]], path)
    assert inputs.is_contiguous() and targets.is_contiguous()
    round_trip([table[0], table[:, 0]], path)
    assert path.stat().st_size < 6000


def test_views_that_span_far_more_than_they_hold_are_refused(path):
    table = lg.empty(20_000, 20_000, dtype=lg.uint8)
    with pytest.raises(ArgumentError, match="clone"):
        lg.save([table[0], table[:, 0]], path)


@pytest.mark.parametrize(
    "group",
    [
        {"a": [0, [2**40]]},
        {"a": [0, [2**70]]},
        {"a": [-1, [1]]},
        {"a": [0, [1, 1]]},
        {"a": [0, [0.5]]},
        {"a": [0, [1]], "b": [0, [1]]},
        {"gone": [0, [1]]},
        {},
        3,
    ],
)
def test_an_impossible_group_of_views_is_named(group, path):
    header = json.dumps({"version": 2, "state": {"tensor": "a"}, "shared": [group]})
    write_by_the_manual({"a": np.ones(2, np.float32), "b": np.ones(2)}, header, path)
    with pytest.raises(FileFormatError, match="damaged metadata"):
        lg.load(path)


def test_every_changed_byte_is_noticed(path):
    x = lg.arange(4.0)
    lg.save({"x": x, "part": x[1:], "w": lg.ones(1, 2, dtype=lg.int32), "batch": 16}, path)
    whole = path.read_bytes()
    key = whole.index(b"lightgrad")  # without which it is a valid file of another program
    for place, bit in itertools.product([*range(key), *range(key + 9, len(whole))], (1, 2)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
        with pytest.raises(FileFormatError):
            lg.load(path)


def test_open_files(path):
    with path.open("wb") as file:
        lg.save({"x": lg.ones(2)}, file)
    with path.open("rb") as file:
        assert lg.load(file)["x"].tolist() == lg.load(path)["x"].tolist() == [1, 1]
    with pytest.raises(TypeError, match="open for text"):
        lg.save(1, io.StringIO())
    with pytest.raises(FileFormatError, match=r"^the open file is damaged"):
        lg.load(io.BytesIO(b"not a file of tensors"))


def test_a_flat_state_dict_is_a_plain_safetensors_file(path):
    x = lg.arange(6).reshape(2, 3)
    loaded = round_trip({"z.weight": x.T, "a": x, "tied": x.detach()}, path)
    assert list(loaded) == ["z.weight", "a", "tied"]
    assert loaded["tied"].data_ptr() == loaded["a"].data_ptr()
    assert {name: array.tolist() for name, array in safetensors.numpy.load_file(path).items()} == {
        "z.weight": [[0, 3], [1, 4], [2, 5]],
        "a": [[0, 1, 2], [3, 4, 5]],
        "tied": [[0, 1, 2], [3, 4, 5]],
    }


def test_tied_tensors_in_nested_state_are_stored_once(path):
    x = lg.ones(3)
    loaded = round_trip({"model": {"a": x, "b": x.detach(), "equal": x.clone()}}, path)["model"]
    assert loaded["a"].data_ptr() == loaded["b"].data_ptr() != loaded["equal"].data_ptr()
    loaded["a"].requires_grad_()
    assert not loaded["b"].requires_grad
    assert set(safetensors.numpy.load_file(path)) == {"model.a", "model.equal"}


def test_keys_that_spell_the_same_name_stay_apart(path):
    keys = ["a.b", "a.b~", "__metadata__", "", 1, "1", "\ud800", "\\ud800"]
    loaded = round_trip({"a": {"b": lg.tensor(-1)}} | {key: lg.tensor(i) for i, key in enumerate(keys)}, path)
    assert [loaded["a"]["b"].item(), *(loaded[key].item() for key in keys)] == list(range(-1, len(keys)))


def write_by_the_manual(arrays, header, path):
    parts = [f"{x.dtype}{list(x.shape)}{name}".encode() + x.tobytes() for name, x in sorted(arrays.items())]
    crc = zlib.crc32(b"".join([header[:-1].encode(), *parts]))
    metadata = {"lightgrad": f'{header[:-1]}, "crc32": {crc}}}'}
    safetensors.numpy.save_file(arrays, path, metadata)
    return metadata


def test_version_1_is_read_as_documented(path):
    header = {
        "version": 1,
        "state": {"dict": [["w", [{"tensor": "w.0"}]], [3, {"tuple": [{"float": "-inf"}, None]}]]},
    }
    safetensors.numpy.save_file({"w.0": np.array([7])}, path, {"lightgrad": json.dumps(header)})
    state = lg.load(path)
    assert (state["w"][0].tolist(), state[3]) == ([7], (-math.inf, None))


def test_version_2_is_written_and_read_as_documented(path):
    parameter = {"tensor": "0", "requires_grad": True, "attributes": {"dict": []}}
    header = {
        "version": 2,
        "state": [parameter, {"tensor": "1"}],
        "shared": [{"0": [0, [1]], "1": [2, [-1]]}],
    }
    arrays = {"0": np.array([1.0, 2, 3]), "1": np.array([3.0, 2])}
    metadata = write_by_the_manual(arrays, json.dumps(header), path)
    whole, part = state = lg.load(path)
    assert (type(whole), whole.requires_grad, part.data_ptr()) == (lg.nn.Parameter, True, whole[2].data_ptr())
    lg.save(state, path)
    with safetensors.safe_open(path, "np") as file:
        assert file.metadata() == metadata


def test_pytorchs_safetensors_files_load(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    for name in ("bfloat16", "float16", "int16", "int8"):
        save_file({"x": torch.tensor([100, -2], dtype=getattr(torch, name))}, path)
        (x,) = lg.load(str(path), map_location="cpu", weights_only=True).values()
        assert (x.dtype, x.tolist()) == (getattr(lg, name), [100, -2])
    save_file({"x": torch.zeros(1, dtype=torch.uint32)}, path)
    with pytest.raises(FileFormatError, match="'x' has the unsupported dtype U32"):
        lg.load(path)


@pytest.mark.parametrize("dtype", [lg.float32, lg.bfloat16], ids=str)
def test_only_bfloat16_waits_for_ml_dtypes(path, dtype):
    lg.save({"x": lg.tensor([1.5, -2], dtype=dtype)}, path)
    loaded = f"lightgrad.load({str(path)!r})['x'].tolist()"
    result = run_python(f"import sys, lightgrad; print({loaded}, 'ml_dtypes' in sys.modules)")
    assert result.stdout == f"[1.5, -2.0] {dtype is lg.bfloat16}\n", result.stderr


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
    assert (link.is_symlink(), lg.load(path), stat.S_IMODE(path.stat().st_mode)) == (False, 1, 0o640)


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
        ('{"version": 3}', "format version 3.*upgrade lightgrad"),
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
