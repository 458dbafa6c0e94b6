"""SmolLM2-135M from the Hugging Face Hub, against transformers."""

import os
import re
from pydoc_data.topics import topics

import numpy as np
import pytest

import lightgrad as lg
from lightgrad.models import Llama, _tokenizer
from tests.models.helpers import CHECKPOINT, assert_close

HUB_ID = "HuggingFaceTB/SmolLM2-135M"
PROMPT = "The capital of France is Paris, and the capital of Italy"


@pytest.fixture(scope="module")
def ours(transformers):
    try:
        return Llama.from_pretrained(HUB_ID)
    except FileNotFoundError as error:
        if os.environ.get("CI", "").lower() == "true":
            raise
        pytest.skip(f"cannot download the model: {error}")


@pytest.fixture(scope="module")
def theirs(ours, torch, transformers):
    return transformers.AutoModelForCausalLM.from_pretrained(HUB_ID, dtype=torch.float32)


@pytest.fixture(scope="module")
def their_tokenizer(ours, transformers):
    return transformers.AutoTokenizer.from_pretrained(HUB_ID)


def test_logits_and_greedy_text(torch, ours, theirs, their_tokenizer, run):
    ids = ours.tokenizer.encode(PROMPT)
    assert ids == their_tokenizer(PROMPT).input_ids
    with torch.no_grad(), lg.no_grad():
        assert_close(ours(lg.tensor([ids])), theirs(torch.tensor([ids])).logits, 1e-3)
    expected = theirs.generate(torch.tensor([ids]), max_new_tokens=16, do_sample=False)[0].tolist()
    assert ours.generate(lg.tensor([ids]), 16)[0].tolist() == expected
    _, output, _ = run("generate", HUB_ID, "--prompt", PROMPT, "--temperature", 0, "--max-new-tokens", 16)
    assert output == their_tokenizer.decode(expected) + "\n" and "Rome" in output


def test_a_text_encoded_in_pieces_has_the_ids_of_the_whole(ours, monkeypatch):
    monkeypatch.setattr(_tokenizer, "_PIECE_LENGTH", 200)
    text = topics["formatstrings"] + "你好，世界。\n" * 200  # noqa: RUF001 (Chinese punctuation)
    pieces = ours.tokenizer.encode_long([text])
    assert [token for piece in pieces for token in piece] == ours.tokenizer.encode(text)


def test_fine_tuning_gives_the_losses_of_transformers(torch, transformers, ours):
    batches = np.array(ours.tokenizer.encode(topics["assignment"])[:48]).reshape(2, 1, 24)[[0, 1, 0]]

    def losses(lib, model, loss_of):
        optimizer = lib.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
        for ids in batches:
            loss = loss_of(model, lib.tensor(ids))
            loss.backward()
            lib.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    theirs = transformers.AutoModelForCausalLM.from_pretrained(HUB_ID, dtype=torch.float32)
    expected = list(losses(torch, theirs, lambda model, ids: model(ids, labels=ids).loss))
    del theirs
    found = list(losses(lg, Llama.from_pretrained(HUB_ID), lambda model, ids: model.loss(ids, ids)))
    assert found == pytest.approx(expected, abs=1e-3)
    assert expected[2] < expected[0] - 0.3


def test_lora_lowers_the_held_out_loss_and_transformers_loads_it(torch, transformers, theirs, run, tmp_path):
    notes, out = tmp_path / "notes.txt", tmp_path / "tuned"
    rng = np.random.default_rng(0)
    things = rng.choice(["red", "old", "wet", "tall"], 40), rng.choice(["owls", "boats", "keys", "hats"], 40)
    notes.write_text(
        "".join(f"Zorblat counted the {a} {b}; verily so.\n" for a, b in zip(*things, strict=True))
    )
    options = ["--steps", 4, "--context", 24, "--batch-size", 1]
    status, output, _ = run("train", notes, "--model", HUB_ID, "--lora", 8, "--out", out, *options)
    before, after = map(float, re.findall(r"^held-out loss.*: (\S+) nats per token", output, re.MULTILINE))
    assert status == 0 and after < before - 0.3

    # The adapters as they were trained, against the merged weights in the export.
    tuned = Llama.from_pretrained(HUB_ID, lg.bfloat16).add_lora(8)
    assert not tuned.load_state_dict(lg.load(out / CHECKPOINT)["weights"], strict=False)[1]
    ids = transformers.AutoTokenizer.from_pretrained(out)(
        "Zorblat counted the", return_tensors="pt"
    ).input_ids
    with torch.no_grad(), lg.no_grad():
        logits = transformers.AutoModelForCausalLM.from_pretrained(out)(ids).logits
        assert_close(tuned(lg.tensor(ids.numpy())), logits, 1e-3)
        assert (logits - theirs(ids).logits).abs().max() > 0.1
    (out / "model.safetensors").unlink()  # 480 MB, and pytest keeps its folders
