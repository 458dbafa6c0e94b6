"""MiniLM through transformers' own code, with its weights from the Hugging Face hub."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import lightgrad
from benchmarks.records import OURS, Answer, Case, Prepared, Row, Target, random_array

NAME = "sentence-transformers/all-MiniLM-L6-v2"
BATCH, LENGTH = 16, 64


def prepared(library: str, training: bool) -> Prepared:
    """The answers are taken without dropout, since the libraries draw different numbers."""
    if library == OURS:
        lightgrad.compat.install()
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    model = transformers.AutoModelForSequenceClassification.from_pretrained(NAME)
    model.classifier.weight.data = torch.from_numpy(random_array(2, model.config.hidden_size) / 10)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, fused=True)

    rng = np.random.default_rng(0)
    mask = torch.from_numpy(np.arange(LENGTH) < rng.integers(LENGTH // 2, LENGTH + 1, (BATCH, 1))).long()
    tokens = torch.from_numpy(rng.integers(1000, 30000, (BATCH, LENGTH))) * mask
    labels = torch.from_numpy(rng.integers(2, size=BATCH))

    def step() -> Any:
        loss = model(tokens, attention_mask=mask, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    @torch.inference_mode()
    def infer() -> Any:
        return model(tokens, attention_mask=mask).logits.numpy()

    answers = {"logits": Answer(infer(), 1e-4)}
    if training:
        answers["losses"] = Answer(np.array([step() for _ in range(3)]), 1e-3)
    model.train(training)
    return Prepared(step if training else infer, answers)


ROWS = [
    Row(
        "transformers",
        f"MiniLM under transformers, {BATCH} texts of up to {LENGTH} tokens",
        [Case("fine-tuning step", (True,)), Case("inference", (False,))],
        {OURS: partial(prepared, OURS), "PyTorch": partial(prepared, "torch")},
        [Target(("PyTorch",), 1.3)],
        rounds=11,
    )
]
