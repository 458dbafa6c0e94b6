"""Checkpoints of `lightgrad train`, and all that can cut a run short."""

import hashlib
import json
import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

import lightgrad as lg
from lightgrad.cli import _interruption
from lightgrad.models import Llama
from lightgrad.training import run_folder
from tests.models.helpers import CHECKPOINT, TEXT, contents, read_log, tiny

SHORT = ["--steps", "7", "--save-every", "2", "--context", "16", "--batch-size", "3", "--seed", "5"]

# Kills the process halfway through writing the checkpoint of step 6.
KILLED_WHILE_SAVING = """
import os, signal, sys
import safetensors.numpy
from lightgrad.cli import main

def save_file(arrays, path, metadata, save_file=safetensors.numpy.save_file):
    save_file(arrays, path, metadata)
    if len(arrays["log"]) == 6:
        os.truncate(path, os.path.getsize(path) // 2)
        os.kill(os.getpid(), signal.SIGKILL)

safetensors.numpy.save_file = save_file
main(sys.argv[1:])
"""


@pytest.fixture
def interrupted(run, during_step, text_file, base, out):
    during_step(3, lambda: signal.raise_signal(signal.SIGINT))
    assert run("train", text_file, *SHORT, "--model", base, "--lora", 2, "--out", out)[0] == 130
    return out


@pytest.mark.parametrize(
    "options", ["", "--model {base} --dtype bfloat16 --micro-batch-size 2", "--model {base} --lora 2"]
)
def test_a_run_killed_and_resumed_has_the_bits_of_an_unbroken_one(
    run, options, text_file, base, out, tmp_path
):
    command = ["train", text_file, *SHORT, *options.format(base=base).split()]
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_WHILE_SAVING, *command, "--out", out], capture_output=True
    )
    assert killed.returncode == -signal.SIGKILL
    assert (lg.load(out / CHECKPOINT)["step"], len(read_log(out))) == (4, 6)

    status, output, _ = run("train", "--resume", "--out", out)
    assert status == 0 and "resuming after step 4" in output
    _, unbroken_output, _ = run(*command, "--out", tmp_path / "unbroken")
    assert contents(out) == contents(tmp_path / "unbroken")
    assert output.split("sample:")[1] == unbroken_output.split("sample:")[1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(run, during_step, number, text_file, out, tmp_path):
    command = ["train", text_file, *SHORT]
    handler = signal.getsignal(number)
    during_step(3, lambda: signal.raise_signal(number))
    status, output, _ = run(*command, "--out", out)
    assert status == 128 + number and "saved after step 3" in output and "--resume" in output
    assert signal.getsignal(number) is handler
    assert run(*command, "--out", out, "--resume")[0] == run(*command, "--out", tmp_path / "unbroken")[0] == 0
    assert contents(out) == contents(tmp_path / "unbroken")
    assert run(*command, "--out", out, "--resume")[0] == 0  # a finished run stays as it is
    assert contents(out) == contents(tmp_path / "unbroken")


def test_a_second_ctrl_c_stops_at_once_and_even_step_0_resumes(
    run, during_step, text_file, base, out, tmp_path, monkeypatch
):
    monkeypatch.setattr(_interruption, "_ECHO_SECONDS", -1)
    during_step(1, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    command = ["train", text_file, *SHORT, "--model", base, "--lora", 2]
    assert run(*command, "--out", out)[0] == 130
    assert lg.load(out / CHECKPOINT)["step"] == 0
    assert run("train", "--resume", "--out", out)[0] == run(*command, "--out", tmp_path / "unbroken")[0] == 0
    assert contents(out) == contents(tmp_path / "unbroken")


def test_a_full_disk_leaves_the_last_checkpoint_whole(run, fails, during_step, text_file, out):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    during_step(3, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1])))
    try:
        assert str(out / CHECKPOINT) in fails("train", text_file, *SHORT, "--out", out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(os.listdir(out)) == [CHECKPOINT, "log.jsonl"]
    assert "resuming after step 2" in run("train", "--resume", "--out", out)[1]


def test_resuming_refuses_what_would_be_another_run(run, fails, interrupted, text_file, base, tmp_path):
    resume, before = ["train", "--resume", "--out", interrupted], contents(interrupted)
    assert "--resume or --overwrite" in fails("train", text_file, "--out", interrupted)
    assert "cannot change --steps from 7 to 9" in fails(*resume, "--steps", 9)
    other = Llama.from_pretrained(base)
    other.model.norm.weight.data[0] = 2
    other.save_pretrained(tmp_path / "other")
    assert "differs in its frozen weights" in fails(*resume, "--model", tmp_path / "other")
    other.config.rope_theta = 5.0
    other.save_pretrained(tmp_path / "other")
    assert "differs in its config" in fails(*resume, "--model", tmp_path / "other")
    text_file.write_bytes(TEXT.replace("fox", "the", 1).encode())
    assert "the text or the tokenizer has changed" in fails(*resume)
    text_file.write_bytes(TEXT.replace("\n", "\r\n").encode("utf-16"))
    with run_folder.locked(interrupted):
        assert "another run is writing" in fails(*resume)
    assert contents(interrupted) == before

    moved = [text_file.rename(tmp_path / "moved.txt"), "--model", base.rename(tmp_path / "moved")]
    assert run(*resume, *moved, "--micro-batch-size", 1)[0] == 0


def test_version_1_is_read_as_documented(run, text_file, out):
    """Built from docs/saving.md alone."""
    model, text = tiny(vocab_size=256), np.frombuffer(TEXT.encode(), np.uint8)
    weights = model.state_dict()
    stream = {"bit_generator": "PCG64", "state": {"state": 1, "inc": 3}, "has_uint32": 0, "uinteger": 0}
    generator = lg.tensor(list(json.dumps({"seed": 0, "stream": stream}).encode()), dtype=lg.uint8)
    recipe = {"steps": 2, "seed": 0, "batch_size": 3, "context": 8, "held_out": 100, "lr": 0.2, "warm_up": 4}
    recipe |= {"lora": 0, "lora_alpha": 0.0, "dtype": "float32", "max_grad_norm": 1e-30}
    recipe |= {"beta1": 0.5, "beta2": 0.5, "eps": 1e-8, "weight_decay": 0.5}
    options = {"files": [str(text_file)], "encoding": None, "model": None, "device": "cpu"}
    options |= {"micro_batch_size": None, "gradient_checkpointing": None, "save_every": 100}
    checkpoint = {
        "format": "lightgrad-checkpoint",
        "version": 1,
        "step": 1,
        "recipe": recipe,
        "options": options,
        "config": model.config.to_dict(),
        "fingerprints": {
            "tokens": hashlib.sha256(text.astype("<u4").tobytes()).hexdigest(),
            "frozen_weights": hashlib.sha256().hexdigest(),
        },
        "weights": weights,
        "optimizer": {
            name: {"exp_avg": lg.full_like(weight, 3), "exp_avg_sq": lg.full_like(weight, 6)}
            for name, weight in weights.items()
        },
        "random": {"batches": generator, "default": generator},
        "log": lg.tensor([[5.5, 0.05, 2.0]], dtype=lg.float64),
    }
    out.mkdir(parents=True)
    lg.save(checkpoint, out / "checkpoint.safetensors")
    assert run("train", "--resume", "--out", out)[0] == 0

    # The second step of the first pass, which takes 224 windows in 75.
    starts = np.arange(0, len(text) - 100 - 1, 8)
    chosen = starts[np.random.PCG64([0, 0]).random_raw(len(starts)).argsort()][2:5]
    ids = lg.tensor([text[start : start + 9].tolist() for start in chosen])
    first, second = read_log(out)
    assert first == {"step": 1, "loss": 5.5, "lr": 0.05, "grad_norm": 2.0}
    assert (second["loss"], second["lr"]) == pytest.approx((model.loss(ids, ids).item(), 0.1))
    # The gradient is clipped to nothing, so the corrected moments are 1.5 / 0.75 and 3 / 0.75.
    for name, weight in Llama.from_pretrained(out).state_dict().items():
        np.testing.assert_allclose(weight.numpy(), weights[name].numpy() * 0.95 - 0.1, atol=1e-6)
