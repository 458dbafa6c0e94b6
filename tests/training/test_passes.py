"""What a run trains on and in which order, and the loss that it follows."""

import json
import signal

import numpy as np
import pytest

import lightgrad as lg
from lightgrad.models import CausalLM, ModelConfig, from_pretrained
from lightgrad.training.examples import Examples
from tests.models.helpers import CHECKPOINT, TEMPLATE, TINY, contents, losses_in, read_log


def labels_of(examples):
    return [label for _, labels, *_ in examples.inputs() for label in labels[:, 1:].flat if label >= 0]


@pytest.mark.parametrize("length", [2, 97, 98, 500])
def test_each_pass_learns_each_token_once_in_another_order(length):
    examples = Examples.of_text(np.arange(length), 8)
    count = examples.steps_per_pass(5)
    batches = [examples.batch(step, 5, seed=3) for step in range(2 * count)]
    first, second = (
        [label for batch in batches[n : n + count] for label in labels_of(batch)] for n in (0, count)
    )
    assert sorted(first) == sorted(second) == list(range(1, length))
    assert first != second or length == 2
    assert max(map(len, batches)) <= min(5, min(map(len, batches)) + 1)


def test_the_hold_out_is_spread_and_never_learned():
    kept, held = Examples.of_text(np.arange(401), 4).split(0.05)
    assert held.spans[:, 0].tolist() == [40, 120, 200, 280, 360]
    assert sorted(labels_of(kept) + labels_of(held)) == list(range(1, 401))


@pytest.mark.parametrize("options", [[], ["--held-out", 0]])
def test_a_small_second_file_is_learned(run, options, text_file, tmp_path, out, monkeypatch):
    seen, loss = [], CausalLM.loss

    def noting(model, ids, labels, **rest):
        seen.extend(labels[:, 1:].tolist() if model.training else [])
        return loss(model, ids, labels, **rest)

    monkeypatch.setattr(CausalLM, "loss", noting)
    (second := tmp_path / "second.txt").write_text("#$%")
    status, output, _ = run("train", text_file, second, "--epochs", 2, *options, "--out", out)
    learned = bytes(label for row in seen for label in row if label >= 0)
    assert status == 0 and learned.count(b"#$%") == 2
    assert len(learned) == 2 * (text_file.stat().st_size + 3 - (0 if options else 2 * 128))
    assert ("held-out loss" in output) == (not options)


@pytest.mark.parametrize(
    ("options", "pack_length"), [([], 1024), ([], 50), (["--micro-batch-size", 3], 1024)]
)
def test_the_steps_are_those_of_transformers_on_padded_records(
    torch, transformers, run, options, pack_length, instruct, records_file, out, monkeypatch
):
    monkeypatch.setattr("lightgrad.training.examples._PACK_LENGTH", pack_length)
    command = ["train", records_file, "--model", instruct, "--batch-size", 7, "--epochs", 3, "--lr", 1e-2]
    assert run(*command, *options, "--out", out)[0] == 0

    answer = "{% if m.role == 'assistant' %}{% generation %}$0{% endgeneration %}{% else %}$0{% endif %}"
    marking = TEMPLATE.replace(
        "{{ m.content }}<|end|>", answer.replace("$0", "{{ m.content }}<|end|>") + "{{ '' }}"
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(instruct, pad_token="</s>")
    chats = [json.loads(line)["messages"] for line in records_file.read_text("utf-8").splitlines()]
    batch = tokenizer.apply_chat_template(
        chats, chat_template=marking, padding=True, return_assistant_tokens_mask=True, return_tensors="pt"
    )
    labels = batch["input_ids"].where(batch.pop("assistant_masks").bool(), -100)
    model = transformers.AutoModelForCausalLM.from_pretrained(instruct)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in read_log(out):
        loss = model(**batch, labels=labels).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        assert (step["loss"], step["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-4)
        optimizer.param_groups[0]["lr"] = step["lr"]
        optimizer.step()
        optimizer.zero_grad()

    _, output, _ = run("eval", out, records_file, "--batch-size", 2)
    loss = model(**batch, labels=labels).loss
    assert f"over {(labels >= 0).sum()} tokens" in output
    found = float(output.split()[1]), float(output.split()[-1])
    assert found == pytest.approx((loss.item(), loss.exp().item()), rel=2e-4)


def test_what_is_held_out_of_records(run, fails, instruct, records_file, out, tmp_path):
    def train(*arguments):
        return run("train", *arguments, "--model", instruct, "--steps", 1, "--out", out, "--overwrite")[1]

    assert "on 7 examples (175 tokens), with 0 more held out" in train(records_file)
    assert "with 2 more held out" in train(records_file, "--held-out", 0.3)
    (many := tmp_path / "many.jsonl").write_text('{"text": "abc"}\n' * 1000)
    assert "on 900 examples" in train(many)
    output = train(many, "--eval-file", records_file)
    assert "on 1,000 examples (3,000 tokens), with 7 more held out" in output
    for when, model in (" before training", instruct), ("", out):
        assert f"held-out loss{when}: {run('eval', model, records_file)[1].split()[1]} nats" in output
    assert "leaves nothing" in fails("train", many, "--held-out", 1, "--out", tmp_path / "none")


def test_a_run_on_records_resumes_with_the_same_bits_on_another_day(
    run, fails, during_step, instruct, records_file, text_file, out, tmp_path
):
    (instruct / "chat_template.jinja").write_text("{{ strftime_now('%j') }}" + TEMPLATE)
    command = ["train", records_file, "--model", instruct, "--lora", 2, "--epochs", 3, "--batch-size", 3]
    command += ["--eval-file", text_file]
    assert run(*command, "--out", tmp_path / "unbroken")[0] == 0
    during_step(4, lambda: signal.raise_signal(signal.SIGINT))
    assert run(*command, "--out", out)[0] == 130
    resume = ["train", "--resume", "--out", out]
    assert "cannot change --epochs from 3 to 4" in fails(*resume, "--epochs", 4)
    assert "has changed" in fails(*resume, "--eval-file", records_file)

    saved = lg.load(out / CHECKPOINT)
    lg.save(saved | {"recipe": saved["recipe"] | {"day": saved["recipe"]["day"] - 1}}, out / CHECKPOINT)
    assert "has changed" in fails(*resume)  # so the template's date is the checkpoint's
    lg.save(saved, out / CHECKPOINT)
    assert run(*resume)[0] == 0
    assert contents(out) == contents(tmp_path / "unbroken") and len(losses_in(out)) == 9


@pytest.mark.parametrize("family", ["mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text"])
def test_each_family_learns_records_and_resumes(run, during_step, family, instruct, records_file, out):
    settings = {"model_type": family, "vocab_size": 262, "head_dim": 8, "eos_token_id": 257}
    window = {} if family == "gemma" else {"sliding_window": 8}
    model = CausalLM(ModelConfig.from_dict(TINY | settings | window))
    model.tokenizer = from_pretrained(instruct).tokenizer
    model.save_pretrained(instruct)
    alone = float(run("eval", instruct, records_file, "--batch-size", 1)[1].split()[1])
    during_step(1, lambda: signal.raise_signal(signal.SIGINT))
    options = ["--lora", 2, "--epochs", 2, "--batch-size", 7, "--lr", 0.01]
    assert run("train", records_file, "--model", instruct, *options, "--out", out)[0] == 130
    assert run("train", "--resume", "--out", out)[0] == 0
    packed, after = losses_in(out)
    assert packed == pytest.approx(alone, abs=1e-4) and after < packed


def test_an_export_stops_where_its_template_ends_a_turn(run, instruct, records_file, out):
    (instruct / "chat_template.jinja").write_text(TEMPLATE.replace("<|end|>", "</s>"))
    assert run("train", records_file, "--model", instruct, "--steps", 1, "--out", out)[0] == 0
    assert from_pretrained(out).special_tokens("eos") == [261, 257]
