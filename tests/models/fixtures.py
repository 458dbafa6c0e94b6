"""The fixtures of the tests that use models, training and the commands."""

import json
import sys

import pytest

import lightgrad as lg
from lightgrad.cli import _train, main
from lightgrad.models import ByteTokenizer
from lightgrad.training.trainer import Trainer
from tests.models.helpers import INDEX, SPECIAL_TOKENS, TEMPLATE, TEXT, chat, json_lines, tiny


@pytest.fixture(scope="session")
def transformers(torch):
    return pytest.importorskip("transformers")


@pytest.fixture
def run(capsys, monkeypatch):
    # A long sample and a curve would take longer than the training in these tests.
    monkeypatch.setattr(_train, "DEFAULT_LENGTH", 16)
    monkeypatch.setattr(_train, "PRETRAINED_SAMPLE_LENGTH", 16)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def fails(run):
    def fails(*arguments):
        status, _, errors = run(*arguments)
        assert status == 1
        assert errors.splitlines()[-1].startswith("lightgrad: error: ")
        return errors.splitlines()[-1]

    return fails


@pytest.fixture
def during_step(monkeypatch):
    """Arranges for a function to run in the middle of a step, once."""

    def arrange(number, function):
        step, pending = Trainer.step, [function]

        def patched(trainer):
            if len(trainer.history) + 1 == number and pending:
                pending.pop()()
            return step(trainer)

        monkeypatch.setattr(Trainer, "step", patched)

    return arrange


@pytest.fixture
def sharded(tmp_path):
    folder = tmp_path / "sharded"
    tiny().save_pretrained(folder)
    weights = lg.load(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    weight_map = {name: f"part-{number % 2}.safetensors" for number, name in enumerate(weights)}
    for shard in set(weight_map.values()):
        lg.save({name: weights[name] for name in weights if weight_map[name] == shard}, folder / shard)
    (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}))
    return folder


@pytest.fixture
def text_file(tmp_path):
    path = tmp_path / "text.txt"
    path.write_bytes(TEXT.encode())
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "runs" / "first"


@pytest.fixture
def base(tmp_path):
    """The folder of a tiny model with a tokenizer of Llama 2's kind, which adds a start token and a space."""
    tokenizers = pytest.importorskip("tokenizers")
    normalizers, decoders = tokenizers.normalizers, tokenizers.decoders
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split("▁", "merged_with_next")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1)]
    )
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=50, special_tokens=["<unk>", "<s>"], show_progress=False
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.enable_truncation(16)  # as some published tokenizers have

    folder = tmp_path / "base"
    tiny(tie_word_embeddings=True).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    return folder


@pytest.fixture
def instruct(tmp_path):
    """The folder of a tiny model with a chat template. Its ids are bytes, and then SPECIAL_TOKENS."""
    pytest.importorskip("tokenizers"), pytest.importorskip("jinja2")
    model, folder = tiny(vocab_size=262, max_position_embeddings=128, eos_token_id=257), tmp_path / "instruct"
    model.tokenizer = ByteTokenizer()
    model.save_pretrained(folder)
    added = {256 + n: {"content": text, "special": True} for n, text in enumerate(SPECIAL_TOKENS)}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "added_tokens_decoder": added}
    settings |= {"bos_token": "<s>", "eos_token": "<|end|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture
def records_file(tmp_path):
    """Seven conversations of unlike lengths."""
    path = tmp_path / "qa.jsonl"
    chats = [chat(f"{n}?", "é" + str(n) * n, *["and?", "no"] * (n % 3)) for n in range(1, 8)]
    path.write_text(json_lines({"messages": messages} for messages in chats), "utf-8")
    return path
