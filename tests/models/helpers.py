"""Tiny models, a text and checks that the tests of models and commands share."""

import copy
import json
from pathlib import Path

import numpy as np

import lightgrad as lg
from lightgrad.models import Llama, LlamaConfig
from lightgrad.training.examples import Examples
from lightgrad.training.trainer import Recipe, Trainer

CHECKPOINT = "checkpoint.lightgrad"
INDEX = "model.safetensors.index.json"
TEXT = "Déjà vu: the “quick” fox pays 5 €.\nAnd then it sleeps.\n" * 30
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|{{ m.role[0] }}|>{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|a|>{% endif %}"
)
SPECIAL_TOKENS = ["<s>", "<|end|>", "<|s|>", "<|u|>", "<|a|>", "</s>"]  # from 256 on

# Weights larger than the default make attention sharp, so that a wrong position or mask shows.
TINY = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,
    "eos_token_id": None,
}
IDS = np.random.default_rng(0).integers(50, size=(3, 19))


def tiny(**settings):
    lg.manual_seed(0)
    return Llama(LlamaConfig(**TINY | settings))


def tiny_trainer(model, tokens, held_out, micro_batch_size=None, **recipe):
    """On a text whose last `held_out` tokens are held out."""
    parts = (Examples.of_text(part, recipe["context"]) for part in np.split(tokens, [-held_out]))
    return Trainer(model, *parts, Recipe(seed=0, **recipe), micro_batch_size)


def chat(*contents):
    """Messages of the user and the assistant in turn."""
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(contents)]


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def their_tiny(torch, transformers, **settings):
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**copy.deepcopy(TINY | settings)))


def assert_close(ours, theirs, tolerance=2e-5):
    np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), 0, tolerance, equal_nan=False)


def read_log(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def losses_in(folder):
    return [line["loss"] for line in read_log(folder)]


def contents(folder):
    paths = filter(Path.is_file, folder.rglob("*"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
