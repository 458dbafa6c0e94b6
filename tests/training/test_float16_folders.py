"""A folder of float16 weights acts as its float32 copy, unless float16 is asked for."""

import json
import shutil

import pytest

import lightgrad as lg
from lightgrad.models import Llama
from tests.models.helpers import IDS, assert_close, losses_in, tiny


@pytest.fixture
def folders(base, tmp_path):
    """The same values, stored as float16 and as float32."""
    wide = shutil.copytree(base, tmp_path / "wide")
    model = Llama.from_pretrained(base, lg.float16)
    model.save_pretrained(base)
    model.float().save_pretrained(wide)
    assert {x.dtype for x in lg.load(base / "model.safetensors").values()} == {lg.float16}
    return base, wide


@pytest.mark.parametrize("options", [[], ["--lora", 2], ["--dtype", "bfloat16"]])
def test_training_has_the_bits_of_float32(run, folders, options, text_file, out):
    results = []
    for folder in folders:
        place, short = out / folder.name, ["--steps", 2, "--context", 8]
        assert run("train", text_file, "--model", folder, "--out", place, *short, *options)[0] == 0
        fingerprints = lg.load(place / "checkpoint.lightgrad")["fingerprints"]
        results.append((losses_in(place), (place / "model.safetensors").read_bytes(), fingerprints))
    assert results[0] == results[1]


def test_generation_has_the_text_of_float32(run, folders):
    narrow, wide = (run("generate", folder, "--max-new-tokens", 8) for folder in folders)
    assert narrow == wide and narrow[0] == 0


def test_the_command_does_not_train_in_float16(run, text_file):
    with pytest.raises(SystemExit):
        run("train", text_file, "--dtype", "float16")


def test_float16_on_request(folders):
    narrow, wide, ids = (
        Llama.from_pretrained(folders[0], lg.float16),
        Llama.from_pretrained(folders[1]),
        lg.tensor(IDS),
    )
    assert narrow(ids).dtype is lg.float16
    assert_close(narrow(ids).float(), wide(ids), 0.02)
    assert narrow.generate(ids, 3).shape == (3, 22)


def test_lora_over_float16_computes_in_float32(folders):
    ids, results = lg.tensor(IDS), []
    for folder, dtype in zip(folders, (lg.float16, lg.float32), strict=True):
        lg.manual_seed(0)
        model = Llama.from_pretrained(folder, dtype).add_lora(2)
        model.loss(ids, ids).backward()
        results.append(lg.cat([x.grad.flatten() for x in model.parameters() if x.requires_grad]))
    assert results[0].dtype is lg.float32
    assert_close(*results)


def test_a_folder_of_both_16_bit_floats_says_float32(tmp_path):
    model = tiny().half()
    model.lm_head.bfloat16()
    model.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["dtype"] == "float32"
