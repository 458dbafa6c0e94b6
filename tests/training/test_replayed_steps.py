"""A resumed run starts in Python where an unbroken one replays, so both must give the same bits."""

import re

import numpy as np
import pytest

import lightgrad as lg
from lightgrad.models import CausalLM, ModelConfig
from tests.models.helpers import TINY, tiny_trainer

GEMMA = {"model_type": "gemma2", "final_logit_softcapping": 5.0, "attn_logit_softcapping": None}


def trained(settings, options, replays):
    lg.manual_seed(0)
    model = CausalLM(ModelConfig.from_dict({"model_type": "llama", **TINY, **settings}))
    tokens = np.random.default_rng(0).integers(50, size=6000)
    trainer = tiny_trainer(
        model, tokens, 100, steps=12, batch_size=8, context=48, lr=0.01, warm_up=2, **options
    )
    if not replays:
        trainer.replayed_backward = trainer.replayed_backward.__wrapped__
    for _ in range(12):
        trainer.step()
    return trainer


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({"attention_dropout": 0.1, "attention_bias": True}, {"micro_batch_size": 4}),
        ({"tie_word_embeddings": True}, {"dtype": "bfloat16"}),
        ({}, {"lora": 4, "lora_alpha": 8.0}),
        (GEMMA, {}),
    ],
)
def test_small_steps_replay_with_the_bits_of_plain_ones(settings, options):
    replayed, plain = trained(settings, options, True), trained(settings, options, False)
    explanation = lg.compile.explain(replayed.replayed_backward)
    assert int(re.search(r"(\d+) of \d+ calls were replayed", explanation)[1]) >= 6, explanation
    assert replayed.history == plain.history
    assert all(map(lg.equal, replayed.trained.values(), plain.trained.values()))
