import io
import json
import math
import os
import subprocess
import sys

import pytest

import lightgrad as lg
from lightgrad.cli import main
from lightgrad.models import Llama, LlamaConfig
from lightgrad.models._sampling import Sampler
from tests.models.helpers import CHECKPOINT, TEXT, read_log


def save_tiny_model(folder, vocab_size=256):
    lg.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    Llama(LlamaConfig(vocab_size=vocab_size, max_position_embeddings=16, **sizes)).save_pretrained(folder)


def test_a_trained_model_recites_its_text(run, text_file, out):
    status, output, progress = run("train", text_file, "--steps", 60, "--out", out)
    assert status == 0
    assert "held-out loss: 0." in output and "sample:" in output
    assert "loss" in progress and "tokens/s" in progress
    log = read_log(out)
    assert [line["step"] for line in log] == list(range(1, 61))
    assert log[0]["loss"] == pytest.approx(math.log(256), abs=0.2)
    rates = [line["lr"] for line in log]
    assert rates[:6] == pytest.approx([5e-4, 1e-3, 1.5e-3, 2e-3, 2.5e-3, 3e-3])
    assert rates[5:] == sorted(rates[5:], reverse=True) and 0 < rates[-1] < 1e-5

    # Longer than the context that the model was trained on.
    _, output, _ = run("generate", out, "--prompt", TEXT[:20], "--temperature", 0, "--max-new-tokens", 300)
    assert output.startswith(TEXT[:250])


def test_the_seed_decides_the_run_on_the_default_text(run, out):
    def losses(seed):
        assert run("train", "--steps", 2, "--seed", seed, "--out", out, "--overwrite")[0] == 0
        return read_log(out)

    assert losses(1) == losses(1) != losses(2)


def test_training_never_sees_the_held_out_text(run, text_file, out):
    def train(middle):
        text_file.write_text("abcdefg\n" * 16 + "a" + middle * 127 + "abcdefg\n" * 16)  # three windows
        _, output, _ = run("train", text_file, "--steps", 4, "--out", out, "--overwrite")
        return (out / "model.safetensors").read_bytes(), output.splitlines()[1]

    (weights, report), (other_weights, other_report) = train("a"), train("z")
    assert weights == other_weights
    assert report.startswith("held-out loss") and report != other_report


def test_an_existing_run_is_kept(fails, text_file, out):
    save_tiny_model(out)
    before = {path: path.read_bytes() for path in out.iterdir()}
    assert "--overwrite" in fails("train", text_file, "--out", out)
    assert {path: path.read_bytes() for path in out.iterdir()} == before
    assert "is a file" in fails("train", text_file, "--out", text_file, "--overwrite")


def test_a_non_finite_loss_stops_the_run(fails, text_file, out):
    assert "training diverged" in fails("train", text_file, "--steps", 10, "--lr", 1e38, "--out", out)
    assert sorted(os.listdir(out)) == [CHECKPOINT, "log.jsonl"]
    assert 0 < len(read_log(out)) < 10
    assert all(math.isfinite(line["loss"]) for line in read_log(out))


def test_missing_and_damaged_files(fails, tmp_path, out):
    assert r"no\x1b\nfile: No such file" in fails("train", tmp_path / "no\x1b\nfile", "--out", out)
    assert "is a folder: name the text files in it" in fails("train", tmp_path, "--out", out)
    assert "no such model folder" in fails("generate", out)
    assert "has no config.json" in fails("generate", tmp_path)
    save_tiny_model(out, vocab_size=300)
    assert "not a byte-level model" in fails("generate", out)
    (out / "model.safetensors").write_bytes(b"broken")
    assert "model.safetensors is damaged" in fails("generate", out)
    (out / "config.json").write_bytes(b"\xff{")
    assert "config.json is not valid JSON" in fails("generate", out)


@pytest.mark.parametrize(
    "command",
    [
        "train --steps 0",
        "train --seed -1",
        "train --lr nan",
        "generate . --temperature hot",
        "generate . --top-p 1.5",
    ],
)
def test_bad_options(run, capsys, command):
    with pytest.raises(SystemExit, match="2"):
        run(*command.split())
    assert f"argument {command.split()[-2]}: needs" in capsys.readouterr().err


def test_generated_text_cannot_control_the_terminal(run, out):
    save_tiny_model(out)  # untrained, so it writes all bytes alike
    _, output, _ = run("generate", out, "--prompt", "\x1b[2J\x9b", "--max-new-tokens", 2000)
    assert output.startswith(r"\x1b[2J\x9b") and r"\x07" in output
    assert not [char for char in output if (char < " " or "\x7f" <= char <= "\x9f") and char not in "\n\t"]


def test_generate_follows_its_seed_and_takes_an_empty_prompt(run, out):
    save_tiny_model(out)
    first, again, other = (run("generate", out, "--prompt", "", "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other


def test_as_a_process_on_an_ascii_terminal(out):
    save_tiny_model(out)
    command = [sys.executable, "-m", "lightgrad", "generate", out, "--prompt", "é", "--max-new-tokens", "0"]
    result = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stdout, result.stderr) == (0, b"\\xe9\n", b"")


def test_generate_prints_each_token_before_it_computes_the_next(out, monkeypatch):
    save_tiny_model(out)
    tokens, seen = iter("a€b".encode()), []

    class Terminal(io.StringIO):
        flushed = ""

        def flush(self):
            self.flushed = self.getvalue()

    def choose(sampler, logits):
        seen.append(sys.stdout.flushed)
        return [next(tokens)]

    monkeypatch.setattr(Sampler, "choose", choose)
    monkeypatch.setattr(sys, "stdout", Terminal())
    assert main(["generate", str(out), "--prompt", ">", "--max-new-tokens", "5"]) == 0
    assert (seen, sys.stdout.flushed) == ([">", ">a", ">a", ">a", ">a€"], ">a€b\n")


def test_generate_equals_the_library_and_ends_at_a_stop_token(run, base):
    model = Llama.from_pretrained(base)
    prompt = model.tokenizer.encode("And then")
    ids = model.generate(lg.tensor([prompt]), 12, 0.9, top_k=20, top_p=0.8, seed=3)[0].tolist()
    command = ["generate", base, "--prompt", "And then", "--max-new-tokens", 12, "--temperature", 0.9]
    command += ["--top-k", 20, "--top-p", 0.8, "--seed", 3]
    assert run(*command)[1] == model.tokenizer.decode(ids[1:]) + "\n"  # without the start token
    unused = min(set(range(len(ids) + 1)) - set(ids))
    (base / "generation_config.json").write_text(json.dumps({"eos_token_id": [unused, ids[-4]]}))
    assert run(*command)[1] == model.tokenizer.decode(ids[1 : ids.index(ids[-4], len(prompt))]) + "\n"


def test_tokenizers_with_another_interface_is_named(fails, base, monkeypatch):
    monkeypatch.setattr("tokenizers.Tokenizer", object)
    assert "pip install 'tokenizers>=0.22,<1'" in fails("generate", base)


def test_the_byte_level_model_needs_no_extra(run, fails, text_file, out, base, monkeypatch):
    for module in ("tokenizers", "huggingface_hub", "mpi4py", "mpi4py.MPI", "matplotlib.figure"):
        monkeypatch.setitem(sys.modules, module, None)
    assert run("train", text_file, "--steps", 1, "--out", out)[0] == run("generate", out)[0] == 0
    assert not (out / "loss.png").exists()
    assert "lightgrad[hub]" in fails("generate", base)
    assert "lightgrad[hub]" in fails("generate", "owner/name")
    monkeypatch.setenv("PMI_SIZE", "2")
    assert "lightgrad[mpi]" in fails("train", text_file, "--out", out)


def test_the_loss_curve(text_file, out):
    image = pytest.importorskip("matplotlib.image")
    assert main(["train", str(text_file), "--steps", "3", "--out", str(out)]) == 0
    red, _, blue, _ = image.imread(out / "loss.png").T
    assert (blue > red + 0.3).sum() > 500  # a line across the picture


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--lora 4", "name one with --model"),
        ("--revision main", "name one with --model"),
        ("--model {base} --revision main", "revision is for hub ids"),
        ("--model {base} --quantize q4_0", "--quantize needs --lora"),
        ("--model {base} --lora-alpha 4", "--lora-alpha needs --lora"),
        ("--model {base} --context 65", "takes 64 tokens at most"),
        ("--model {base} --out {base} --overwrite", "--out must not be the folder of --model"),
        ("--device tpu", "'tpu' is not supported"),
        ("--resume", "no run to resume"),
    ],
)
def test_options_that_do_not_fit(fails, text_file, out, base, options, message):
    assert message in fails("train", text_file, "--out", out, *options.format(base=base).split())
    assert not out.exists()
