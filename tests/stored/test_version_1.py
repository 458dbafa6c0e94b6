"""Files that the first release wrote. Every later lightgrad must read them, so they are never written again.

`model` is the end of a run of six steps on `text.txt`, and `full_checkpoint` is that run after three.
`lora_checkpoint` is three steps into a LoRA run on `model`. The expected logits, and the losses after the
third step, were computed from these files by transformers and PyTorch's AdamW, on the batches that
docs/saving.md defines.
"""

import json
import math
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import lightgrad as lg
from lightgrad.cli import main
from lightgrad.models import Llama
from lightgrad.training.trainer import Trainer

STORED = Path(__file__).with_name("version_1")
IDS = [list(b"the fox")]


def test_nested_state():
    state = lg.load(STORED / "nested.safetensors")
    assert list(state) == ["tensors", "tied", "tensors.scalar", "plain", "keys"]
    found = {name: (x.dtype, tuple(x.shape), x.tolist()) for name, x in state["tensors"].items()}
    expected = {
        "float32": (lg.float32, (2, 3), np.float32([[1.5, -2.25, 0.1], [math.inf, -0.0, 1e-40]]).tolist()),
        "float64": (lg.float64, (2,), [0.1, -1e300]),
        "bfloat16": (lg.bfloat16, (2,), [1.5, -(2.0**100)]),
        "int64": (lg.int64, (2,), [-(2**63), 2**63 - 1]),
        "int32": (lg.int32, (2, 1), [[-(2**31)], [7]]),
        "uint8": (lg.uint8, (2,), [0, 255]),
        "bool": (lg.bool, (2,), [True, False]),
        "scalar": (lg.int64, (), 3),
        "empty": (lg.float32, (0, 2), []),
        "transposed": (lg.int64, (3, 2), [[0, 3], [1, 4], [2, 5]]),
    }
    assert repr(found) == repr(expected)  # repr tells -0.0 from 0.0, 1 from True, and the order of keys
    assert state["tied"][0] is state["tied"][1][0] is state["tensors"]["float32"]
    assert state["tensors.scalar"].item() == 4
    numbers = [-3, 2**70, 2.0, 0.1, -0.0, math.inf, -math.inf, math.nan]
    assert repr(state["plain"]) == repr([None, True, False, *numbers, "nan", "é\n😀", [], (), {}, (1, [2])])
    keys = {1: "int", "1": "str", None: 0, (1, "a"): 1, 2.5: 2, False: 3, "tensor": "no tensor"}
    assert repr(state["keys"]) == repr(keys)


def test_model_folder():
    model = Llama.from_pretrained(STORED / "model")
    expected = [0.051873, 1.261706, -0.304412, -0.280328, -0.881548, -1.590652]
    assert model(lg.tensor(IDS))[0, -1, 97:103].tolist() == pytest.approx(expected, abs=2e-5)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert model.tokenizer.encode("é €") == [0xC3, 0xA9, 0x20, 0xE2, 0x82, 0xAC]


@pytest.mark.parametrize(
    ("kind", "losses", "exported_loss"),
    [
        ("full", [5.884048, 5.577287, 5.610561, 5.088698, 4.988024, 5.402484], 4.539020),
        ("lora", [4.876329, 5.008588, 5.012367, 4.841059, 4.809175, 5.352149], 4.442421),
    ],
)
def test_checkpoints_resume(kind, losses, exported_loss, tmp_path, capsys):
    shutil.copy(STORED / f"{kind}_checkpoint.safetensors", tmp_path / "checkpoint.safetensors")
    moved = [STORED / "text.txt", *(["--model", STORED / "model"] if kind == "lora" else [])]
    assert main(["train", *map(str, moved), "--resume", "--out", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    assert "resuming after step 3" in output and "nats per byte" in output
    log = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert [line["loss"] for line in log] == pytest.approx(losses, abs=2e-5)
    ids = lg.tensor(IDS)
    assert Llama.from_pretrained(tmp_path).loss(ids, ids).item() == pytest.approx(exported_loss, abs=2e-5)
    assert [path.name for path in tmp_path.glob("*.safetensors")] == ["model.safetensors"]


def test_a_migrated_run_resumes_again(tmp_path, monkeypatch):
    """Its frozen weights stay rounded, and its ids stay those of tokenizer.json alone."""
    pytest.importorskip("tokenizers")
    model, out = shutil.copytree(STORED / "model", tmp_path / "model"), tmp_path / "run"
    (model / "tokenizer_config.json").write_text('{"add_bos_token": true, "bos_token": "a"}')
    out.mkdir()
    shutil.copy(STORED / "lora_checkpoint.safetensors", out / "checkpoint.safetensors")
    resume, step = ["train", "--resume", "--out", str(out)], Trainer.step
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", lambda trainer: signal.raise_signal(signal.SIGINT) or step(trainer))
        assert main([*resume, str(STORED / "text.txt"), "--model", str(model)]) == 130
    assert lg.load(out / "checkpoint.lightgrad")["version"] == 3
    assert main(resume) == 0
    log = [json.loads(line) for line in (out / "log.jsonl").read_text().splitlines()]
    assert [line["loss"] for line in log[3:]] == pytest.approx([4.841059, 4.809175, 5.352149], abs=2e-5)
