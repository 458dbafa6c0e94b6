"""Damaged files are refused by name, in a process that has little memory and time."""

import json
import math
import os
import pickle
import shutil
import struct
import subprocess
import sys

import pytest

import lightgrad as lg
from tests.scripts import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS binds only on Linux")

STORED = ROOT / "tests" / "stored" / "version_1"
INDEX = "model.safetensors.index.json"
CHECKPOINT = "checkpoint.safetensors"

# Reads each path on its standard input as a user would, and answers with the error.
READER = """
import contextlib, io, json, resource, sys
from pathlib import Path
import ml_dtypes, numpy.random, safetensors.numpy
import lightgrad
from lightgrad.cli import main

def read(path):
    if path.name == "state.safetensors":
        try:
            lightgrad.load(path)
        except lightgrad.errors.FileFormatError as error:
            return 1, str(error)
        return 0, ""
    command = ["train", "--resume", "--out"] if path.name.startswith("checkpoint") else ["generate"]
    with contextlib.redirect_stderr(io.StringIO()) as errors, contextlib.redirect_stdout(io.StringIO()):
        return main([*command, str(path.parent)]), errors.getvalue()

def cap(kind, limit):
    resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))

cap(resource.RLIMIT_CORE, 0)
cap(resource.RLIMIT_AS, int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + 2**28)
for line in sys.stdin:
    cap(resource.RLIMIT_CPU, int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 10)
    print(json.dumps(read(Path(line.rstrip("\\n")))), flush=True)
"""


@pytest.fixture(scope="module")
def assert_refused():
    def start():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environment = os.environ | {"LIGHTGRAD_NUM_THREADS": "1"}  # each thread's stack counts as memory
        return subprocess.Popen([sys.executable, "-c", READER], env=environment, **pipes)

    def assert_refused(path, cause, blamed=None):
        nonlocal reader
        print(path, file=reader.stdin, flush=True)
        if not (answer := reader.stdout.readline()):
            dead, reader = reader, start()
            dead.communicate()
            pytest.fail(f"the reader ended with status {dead.returncode}")
        status, message = json.loads(answer)
        assert status == 1 and str(blamed or path) in message and cause in message, message
        assert len(message) < len(str(path)) + 500

    reader = start()
    yield assert_refused
    reader.communicate()


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED / "model", tmp_path / "model")


def cases(names, rows):
    """Parametrizes a test by rows that end in the expected cause. The rest may be too long for an id."""
    return pytest.mark.parametrize(names, rows, ids=[row[-1] for row in rows])


def with_header(header, data=b""):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + data


def with_tensor(shape, offsets, data=b""):
    return with_header({"x": {"dtype": "F32", "shape": shape, "data_offsets": offsets}}, data)


def with_state(text):
    return with_header({"__metadata__": {"lightgrad": f'{{"version": 1, "state": {text}}}'}})


@cases(
    ("data", "cause"),
    [
        (b"", "ends after 0 bytes"),
        (struct.pack("<Q", 2**64 - 1) + b"{}", "ends after 10 bytes, inside its header"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>\n<html>", "begins with b'<!DOCTYPE"),
        (with_header('{"x":' + "[" * 10**5), "recursion limit"),
        (with_tensor([2**40], [0, 4], bytes(4)), "invalid shape"),
        (with_tensor([2**40], [0, 2**42], bytes(4)), "cut short"),
        (with_tensor([1], [4, 8], bytes(4)), "invalid offset"),
        (with_tensor([2**62, 2**62], [0, 0]), "overflow"),
        (with_tensor([-1], [0, 4], bytes(4)), "`-1`"),
        (with_tensor([1] * 13, [0, 4], bytes(4)), "at most 12 dimensions"),
        (with_tensor([1] * 10**5, [0, 4], bytes(4)), "'x' has an unsupported shape"),
        (with_tensor([0, 2**64 - 1], [0, 0]), "'x' has an unsupported shape"),
        (with_state("[" * 10**5 + "]" * 10**5), "nested too deeply"),
        (with_state("9" * 10**6), "1000000 digits"),
    ],
)
def test_safetensors(assert_refused, data, cause, tmp_path):
    (tmp_path / "state.safetensors").write_bytes(data)
    assert_refused(tmp_path / "state.safetensors", cause)


def test_a_header_that_would_take_gigabytes_to_parse(assert_refused, tmp_path):
    path = tmp_path / "state.safetensors"
    path.write_bytes(with_header('{"x": {"shape": [' + "1," * (8 << 20) + "1]}}"))
    assert_refused(path, "the limit is 16 MiB")
    path.unlink()


def test_a_pickle_is_not_run(assert_refused, folder, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (folder / "model.safetensors").unlink()
    for path in (folder / "pytorch_model.bin", tmp_path / "state.safetensors", tmp_path / CHECKPOINT):
        path.write_bytes(pickle.dumps(Payload()))
        assert_refused(path, "safetensors")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["config.json", "generation_config.json", INDEX, "tokenizer.json"])
def test_a_huge_file_is_not_read(assert_refused, folder, name):
    if name == INDEX:
        (folder / "model.safetensors").unlink()
    with (folder / name).open("wb") as file:
        file.truncate(1 << 32)  # takes no room on disk
    assert_refused(folder / name, "too large: it has 4,294,967,296 bytes")


@pytest.mark.parametrize("name", ["config.json", INDEX])
@cases(
    ("text", "cause"),
    [
        ("", "empty or cut short"),
        ('{"a": 1,\n', "empty or cut short"),
        ("// mine\n{}", "line 1 column 1 (char 0), at '// mine'"),
        ("[" * 10**6, "nested too deeply"),
        ('{"vocab_size": ' + "9" * 10**6 + "}", "1000000 digits"),
    ],
)
def test_json(assert_refused, folder, name, text, cause):
    (folder / "model.safetensors").unlink()
    (folder / name).write_text(text)
    assert_refused(folder / name, cause)


def test_shard_indexes(assert_refused, folder):
    (folder / "model.safetensors").unlink()
    (folder / INDEX).write_text(json.dumps({"weight_map": {"a": "a" * 10**5 + ".safetensors"}}))
    assert_refused(folder / INDEX, "not a .safetensors file in its folder")
    (folder / INDEX).write_text(json.dumps({"weight_map": {n: f"{n}.safetensors" for n in range(10**5)}}))
    assert_refused(folder / "0.safetensors", f"a shard of {INDEX} is missing")
    (folder / INDEX).unlink()
    os.mkfifo(folder / INDEX)
    assert_refused(folder / INDEX, "not a regular file")


LARGEST = {
    "vocab_size": 2**24,
    "hidden_size": 2**24,
    "intermediate_size": 2**24,
    "num_hidden_layers": 1024,
    "num_attention_heads": 4096,
    "num_key_value_heads": 4096,
    "head_dim": 65536,
    "max_position_embeddings": 2**31 - 1,
}


def change_config(folder, change):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    return path


@pytest.mark.parametrize("name", LARGEST)
def test_config_sizes(assert_refused, folder, name):
    for value in (LARGEST[name] + 1, 10**4000, 0, -1, 2.0, True, "2" * 10**6):
        assert_refused(change_config(folder, {name: value}), f"{name} must be a positive integer")


def test_the_largest_config_is_compared_with_the_weights_before_it_is_allocated(assert_refused, folder):
    weights = folder / "model.safetensors"
    assert_refused(change_config(folder, LARGEST), "lacks weights that config.json calls for", weights)
    assert_refused(change_config(folder, {"num_hidden_layers": 1}), "but config.json calls for", weights)


@cases(
    ("change", "cause"),
    [
        ({"rope_theta": 10**400}, "rope_theta must be a finite number"),
        ({"rms_norm_eps": math.nan}, "rms_norm_eps must be a finite number"),
        ({"rope_scaling": {"type": "linear", "factor": 1e-320}}, "rope_scaling must be computable"),
        ({"rope_scaling": {"type": "yarn", "beta_fast": 1e308}}, "rope_scaling must be computable"),
        ({"eos_token_id": ""}, "eos_token_id must be"),
        ({"use_cache": [[]]}, "use_cache must be"),
    ],
)
def test_config_values(assert_refused, folder, change, cause):
    assert_refused(change_config(folder, change), cause)


MISSING = object()
AT_STEP_0 = {"step": 0, "log": lg.zeros(0, 3, dtype=lg.float64), "weights": {}, "optimizer": {}}


@cases(
    ("kind", "changes", "cause"),
    [
        ("full", {"format": MISSING}, "is not a checkpoint"),
        ("full", {"version": 4}, "version 4, and this lightgrad reads up to version 3"),
        ("full", {"version": 2}, "lacks 'finished'"),
        ("full", {"version": 0}, "its version is 0"),
        ("full", {"step": 10**30}, f"at step {10**30} of 6"),
        ("full", {"step": "3"}, "its step has the type str, not int"),
        ("full", {"step": 4}, "the log must be"),
        ("full", {"log": lg.full((3, 3), math.nan, dtype=lg.float64)}, "not finite"),
        ("full", {"recipe": None}, "its recipe has the type NoneType"),
        ("full", {"recipe/momentum": 1}, "unknown field 'momentum'"),
        ("full", {"recipe/steps": 10**4000}, "its steps is 1000"),
        ("full", {"recipe/batch_size": 2**31}, "its batch_size is"),
        ("full", {"recipe/lr": 10**400}, "its lr is 1000"),
        ("full", {"recipe/beta1": 1}, "its beta1 is 1"),
        ("full", {"recipe/context": "8"}, "its context is '8'"),
        ("full", {"recipe/context": 20}, "its model takes 8"),
        ("full", {"recipe/held_out": 8}, "a window has 9 tokens"),
        ("full", {"recipe/held_out": 341}, "what it holds out leaves no example"),
        ("full", {"recipe/held_out": 2**31 - 1}, "leaves no example"),
        ("full", {"config/num_hidden_layers": 2**31}, "num_hidden_layers must be"),
        ("full", {"config/hidden_size": 2**24}, "of shape (256, 16777216)"),
        ("full", {"config/hidden_size": 2**24, **AT_STEP_0}, "calls for a new model of"),
        ("full", {"config/vocab_size": 300}, "names no model"),
        ("full", {"weights/model.norm.weight": MISSING}, "lacks 'model.norm.weight'"),
        ("full", {"weights/extra": lg.ones(1)}, "does not train extra"),
        ("full", {"optimizer/model.norm.weight/exp_avg": lg.ones(1)}, "exp_avg of model.norm.weight"),
        ("full", {"fingerprints/tokens": "0"}, "the text or the tokenizer has changed"),
        ("full", {"options/save_every": 0}, "option save_every is"),
        ("full", {"options/device": "tpu"}, "option device is"),
        ("full", {"options/files": ["\ud800"]}, "option files is"),
        ("lora", {"options/model": "a\0"}, "option model is"),
        ("lora", {"options/model": None}, "names no model"),
        ("lora", {"recipe/lora": 2**31 - 1}, "of shape (2147483647, 4)"),
        ("lora", {"recipe/lora_alpha": 0}, "its lora_alpha is 0"),
        ("lora", {"config/vocab_size": 2**24}, "differs in its config"),
    ],
)
def test_checkpoints(assert_refused, kind, changes, cause, tmp_path):
    saved = lg.load(STORED / f"{kind}_checkpoint.safetensors")
    saved["options"]["files"] = [str(STORED / "text.txt")]
    saved["options"]["model"] = str(STORED / "model") if kind == "lora" else None
    for place, value in changes.items():
        *parents, key = place.split("/")
        parent = saved
        for name in parents:
            parent = parent[name]
        parent[key] = value
        if value is MISSING:
            del parent[key]
    lg.save(saved, tmp_path / CHECKPOINT)
    assert_refused(tmp_path / CHECKPOINT, cause)
    assert os.listdir(tmp_path) == [CHECKPOINT]


def test_a_truncated_checkpoint(assert_refused, tmp_path):
    data = (STORED / "full_checkpoint.safetensors").read_bytes()
    for length, cause in [(5, "inside its header"), (1000, "inside its header"), (-1, "cut short")]:
        (tmp_path / CHECKPOINT).write_bytes(data[:length])
        assert_refused(tmp_path / CHECKPOINT, cause)
