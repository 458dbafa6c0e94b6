"""The adapter that a LoRA run writes, and adapters as what a command starts from."""

import json
import signal

import pytest

import lightgrad as lg
from lightgrad.models import from_pretrained
from tests.models.helpers import IDS, assert_close, contents, losses_in


@pytest.fixture
def train(run, records_file, out):
    def train(model, *options, out=out):
        command = ["train", records_file, "--model", model, "--batch-size", 7, "--epochs", 3]
        return run(*command, "--out", out, *options)[0]

    return train


def test_the_adapter_is_the_export_and_names_its_base_as_typed(train, instruct, out, monkeypatch):
    monkeypatch.chdir(instruct.parent)
    assert train("instruct", "--lora", 2, "--lr", 0.02) == 0
    settings = json.loads((out / "adapter" / "adapter_config.json").read_text())
    assert settings["base_model_name_or_path"] == "./instruct"
    adapted, merged, plain = (
        from_pretrained(path)(lg.tensor(IDS)) for path in (out / "adapter", out, instruct)
    )
    assert_close(adapted, merged, 1e-4)
    assert (adapted - plain).abs().max() > 0.1


@pytest.mark.parametrize(("home", "name"), [("other", "./../instruct"), (".", "./../instruct"), (None, "~/")])
def test_an_adapter_does_not_name_the_users_home(train, instruct, out, tmp_path, monkeypatch, home, name):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project" if home else "/")
    monkeypatch.setenv("HOME", str(tmp_path / (home or ".")))
    assert train(instruct, "--lora", 2) == 0
    assert tmp_path.name.encode() not in b"".join(contents(out).values())
    assert name in (out / "adapter" / "adapter_config.json").read_text()
    assert from_pretrained(out / "adapter").name_or_path == str(instruct)


def test_an_adapter_is_trained_further_and_resumes(
    run, fails, train, during_step, instruct, records_file, out, tmp_path
):
    model, first = from_pretrained(instruct), tmp_path / "first"
    model.add_lora(3, 6, dropout=0.2, target_modules=["v_proj"])
    for name, weight in model.named_parameters():
        if name.endswith("lora_B"):
            weight.data.normal_(0, 0.3)
    model.save_adapter(first)
    model.save_pretrained(tmp_path / "merged")
    losses = [
        run("eval", path, records_file)[1].split()[1] for path in (first, tmp_path / "merged", instruct)
    ]
    assert losses[0] == losses[1] != losses[2]

    assert "of rank 3 and alpha 6" in fails(
        "train", records_file, "--model", first, "--lora", 8, "--out", out
    )
    assert "or its base" in fails("train", records_file, "--model", first, "--out", instruct, "--overwrite")
    assert train(first, out=tmp_path / "unbroken") == 0
    during_step(2, lambda: signal.raise_signal(signal.SIGINT))
    assert train(first) == 130
    assert "differs in its adapter" in fails("train", "--resume", "--model", instruct, "--out", out)
    assert run("train", "--resume", "--out", out)[0] == 0
    assert contents(out) == contents(tmp_path / "unbroken") and len(losses_in(out)) == 3
    assert from_pretrained(out / "adapter").lora_settings == model.lora_settings
    assert run("eval", out / "adapter", records_file)[1].split()[1] < losses[0]


def test_an_earlier_runs_adapter_goes_with_its_model(fails, train, instruct, records_file, out):
    assert train(instruct, "--lora", 2) == 0
    assert "must not be" in fails(
        "train", records_file, "--model", out / "adapter", "--out", out, "--overwrite"
    )
    (out / "adapter" / "notes.md").write_text("mine")
    assert train(instruct, "--overwrite") == 0
    assert contents(out / "adapter") == {"notes.md": b"mine"}


@pytest.mark.parametrize("name", ["adapter", "adapter/config.json"])
def test_what_is_in_the_adapters_way_is_named_before_training(fails, instruct, records_file, out, name):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("mine")
    assert "in the way" in fails("train", records_file, "--model", instruct, "--lora", 2, "--out", out)
    assert contents(out) == {name: b"mine"}


def test_lora_on_a_quantised_base_resumes_and_exports_what_it_learned(
    run, fails, train, during_step, instruct, records_file, out, tmp_path
):
    def loss(*arguments):
        return float(run("eval", *arguments, records_file)[1].split()[1])

    options = ["--lora", 2, "--quantize", "q4_0", "--lr", 0.02]
    assert train(instruct, *options, out=tmp_path / "unbroken") == 0
    during_step(2, lambda: signal.raise_signal(signal.SIGINT))
    assert train(instruct, *options) == 130
    assert "cannot change --quantize" in fails("train", "--resume", "--quantize", "q8_0", "--out", out)
    assert run("train", "--resume", "--out", out)[0] == 0
    assert contents(out) == contents(tmp_path / "unbroken")
    before = loss("--quantize", "q4_0", instruct)
    assert losses_in(out)[0] == pytest.approx(before, abs=5e-3) != loss(instruct)
    assert loss("--quantize", "q4_0", out / "adapter") < before - 0.1
    # On top of the quantised values, a small update would be rounded away by a second quantisation.
    assert_close(*(from_pretrained(path)(lg.tensor(IDS)) for path in (out, out / "adapter")), 1e-4)
