"""LoRA, mixed precision, checkpointing and resuming on the GPU."""

import signal
import sys

import numpy as np
import pytest

import lightgrad
from lightgrad.cli import _train, main
from lightgrad.training.trainer import Trainer
from tests.models.helpers import TEXT, contents, tiny, tiny_trainer

LORA, MIXED = {"lora": 2, "lora_alpha": 2.0}, {"dtype": "bfloat16"}
each_recipe = pytest.mark.parametrize("options", [{}, LORA, MIXED, LORA | MIXED], ids=str)


def new_trainer(device, options):
    model = tiny(num_hidden_layers=1).to(
        device, lightgrad.bfloat16 if "lora" in options else lightgrad.float32
    )
    model.gradient_checkpointing_enable()
    recipe = {"steps": 2, "batch_size": 2, "context": 8, "lr": 1e-3, "warm_up": 1, **options}
    return tiny_trainer(model, np.random.default_rng(0).integers(50, size=106), 9, 1, **recipe)


@each_recipe
def test_losses_agree_with_the_cpu(options):
    def losses(device):
        trainer = new_trainer(device, options)
        return [trainer.step().loss, trainer.step().loss, trainer.evaluate()]

    assert losses("cuda") == pytest.approx(losses("cpu"), abs=2e-2 if "dtype" in options else 1e-4)


@each_recipe
@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_step_waits_for_its_loss_and_for_each_checkpoints_comparison(options, checkpointed, activity):
    trainer = new_trainer("cuda", options)
    if not checkpointed:
        trainer.model.gradient_checkpointing_disable()
    before = activity.synchronizations
    trainer.step(), trainer.step()
    assert activity.synchronizations == before + 2 * (1 + 2 * checkpointed)  # one layer, two micro-batches


def test_packed_records_have_the_loss_of_the_cpu(tmp_path, capsys):
    tiny(vocab_size=256, num_hidden_layers=1).save_pretrained(tmp_path)
    (records := tmp_path / "qa.jsonl").write_text('{"prompt": "1+1=", "completion": "2"}\n{"text": "ab"}')

    def loss(device):
        assert main(["eval", str(tmp_path), str(records), "--device", device]) == 0
        return float(capsys.readouterr().out.split()[1])

    assert loss("cuda") == pytest.approx(loss("cpu"), abs=2e-4)


def test_an_interrupted_run_resumes_to_the_same_files(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)  # drawing the curve is slow
    monkeypatch.setattr(_train, "PRETRAINED_SAMPLE_LENGTH", 2)
    base, text, whole, resumed = (tmp_path / name for name in ("base", "text.txt", "whole", "resumed"))
    tiny(vocab_size=256, num_hidden_layers=1).save_pretrained(base)
    text.write_text(TEXT[:100])
    command = ["train", str(text), "--model", str(base), "--lora", "2", "--device", "cuda"]
    command += ["--steps", "2", "--context", "8", "--batch-size", "1"]
    assert main([*command, "--out", str(whole)]) == 0

    step = Trainer.step
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", lambda trainer: signal.raise_signal(signal.SIGINT) or step(trainer))
        assert main([*command, "--out", str(resumed)]) == 130
    assert main(["train", "--resume", "--out", str(resumed)]) == 0
    assert contents(resumed) == contents(whole)
    assert main(["generate", str(resumed), "--device", "cuda", "--max-new-tokens", "3", "--top-k", "3"]) == 0
