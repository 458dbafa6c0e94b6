"""What a run leaves in its folder, and what it does to the run before it."""

import os
import shutil
import signal

import pytest

import lightgrad as lg
from lightgrad.models import Llama
from tests.models.helpers import CHECKPOINT, contents

SHORT = ["--steps", 4, "--context", 8, "--batch-size", 2]


def interrupt():
    signal.raise_signal(signal.SIGINT)


def out_of_memory():
    raise MemoryError


@pytest.fixture
def train(run, text_file, base, out):
    return lambda *options: run("train", text_file, *SHORT, "--model", base, "--out", out, *options)[0]


def test_an_export_holds_one_safetensors_file_and_no_path(run, fails, train, text_file, base, out):
    assert train() == 0
    assert [path.name for path in out.rglob("*.safetensors")] == ["model.safetensors"]
    options = lg.load(out / CHECKPOINT)["options"]
    assert (options["files"], options["model"]) == ([""], "")
    finished = contents(out)
    assert "has finished" in run("train", "--resume", "--out", out)[1]
    (out / "model.safetensors").unlink()
    assert "to export it again, name its text" in fails("train", "--resume", "--out", out)
    assert train("--resume") == 0
    assert contents(out) == finished


def test_an_unfinished_run_moves_with_its_sources(run, fails, train, during_step, out, tmp_path):
    during_step(2, interrupt)
    assert train() == 130
    assert os.fsencode(tmp_path.name) not in b"".join(contents(out).values())
    moved = tmp_path / "moved"
    moved.mkdir()
    (tmp_path / "runs").rename(moved / "runs")
    resume = ["train", "--resume", "--out", moved / "runs" / out.name]
    assert "text.txt is gone; name its text again" in fails(*resume)
    for name in ("text.txt", "base"):
        (tmp_path / name).rename(moved / name)
    assert run(*resume)[0] == 0


@pytest.mark.parametrize("finished", [True, False])
def test_a_run_that_fails_leaves_the_one_before_it(train, during_step, out, finished):
    if not finished:
        during_step(2, interrupt)
    train()
    before = contents(out)
    during_step(1, out_of_memory)
    assert train("--overwrite", "--seed", 1) == 1
    assert contents(out) == before
    assert train("--overwrite", "--lr", 1e38) == 1
    assert contents(out) == before
    assert train("--overwrite", "--lr", 1e38, "--save-every", 1) == 1
    assert contents(out).items() > before.items() and len(list(out.glob(f"diverged-*/{CHECKPOINT}"))) == 1
    assert train("--resume", "--lr", 5e-5, "--seed", 0) == 0


def test_a_replacement_resumes_and_takes_over_only_at_its_end(train, during_step, out, tmp_path):
    assert train("--seed", 1, "--out", tmp_path / "unbroken") == train() == 0
    first = contents(out)
    during_step(2, interrupt)
    assert train("--overwrite", "--seed", 1) == 130
    both = contents(out)
    assert both.items() > first.items()
    during_step(1, out_of_memory)
    assert train("--overwrite", "--seed", 2) == 1
    assert contents(out) == both
    assert train("--resume") == 0
    assert contents(out) == contents(tmp_path / "unbroken")


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("option", ["--overwrite", "--resume"])
def test_a_folder_of_links_does_not_write_to_the_original(train, during_step, link, option, out, tmp_path):
    during_step(2, interrupt)
    train()
    before = contents(out)
    copy = shutil.copytree(out, tmp_path / "copy", copy_function=link)
    assert train(option, "--out", copy) == 0
    assert contents(out) == before


def test_overwriting_loses_no_file_that_it_does_not_replace(run, text_file, base):
    kept = {"merges.txt": b"mine", "added_tokens.json": b'{"fox": 60}', "adapter_config.json": b"{}"}
    for name, data in kept.items():
        (base / name).write_bytes(data)
    _, output, _ = run("train", text_file, *SHORT, "--out", base, "--overwrite")
    (aside,) = base.glob("replaced-*")
    assert str(aside) in output and "nats per byte" in output
    assert contents(aside) | {"merges.txt": (base / "merges.txt").read_bytes()} == kept
    assert Llama.from_pretrained(base).tokenizer.encode("fox") == list(b"fox")


@pytest.mark.parametrize("damage", ["a tensor", "a number"])
def test_a_changed_checkpoint_is_noticed(fails, train, during_step, damage, out):
    during_step(2, interrupt)
    train()
    whole = (out / CHECKPOINT).read_bytes()
    field = rb"\"batch_size\", "
    place = len(whole) - 1000 if damage == "a tensor" else whole.index(field) + len(field)
    (out / CHECKPOINT).write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
    assert "do not match its checksum" in fails("train", "--resume", "--out", out)


def test_a_run_on_the_current_folders_model_resumes(run, during_step, text_file, base, out, monkeypatch):
    monkeypatch.chdir(base)
    during_step(2, interrupt)
    assert run("train", text_file, *SHORT, "--model", ".", "--out", out)[0] == 130
    assert run("train", "--resume", "--out", out)[0] == 0
