"""Choosing the next token from logits."""

from __future__ import annotations

import math
import operator

import numpy as np

import lightgrad
from lightgrad.errors import ArgumentError
from lightgrad.ops.arrays import Array
from lightgrad.tensor import Tensor


class Sampler:
    """Applies temperature, then top-k, then top-p, as transformers does.

    It samples on the host, where the token is needed anyway, so a seed means the same on every device.
    """

    def __init__(self, temperature: float, top_k: int | None, top_p: float | None, seed: int | None) -> None:
        if not 0 <= temperature < math.inf:
            raise ArgumentError(
                f"Llama.generate: temperature must be finite and at least 0, got {temperature}"
            )
        if top_k is not None and operator.index(top_k) < 0:
            raise ArgumentError(f"Llama.generate: top_k must be at least 0, got {top_k}")
        if top_p is not None and not 0 <= top_p <= 1:
            raise ArgumentError(f"Llama.generate: top_p must be from 0 to 1, got {top_p}")
        self.temperature = temperature
        self.top_k = top_k or 0
        self.top_p = 1.0 if top_p is None else top_p
        self.generator = None if seed is None else lightgrad.Generator().manual_seed(seed)

    def choose(self, logits: Tensor) -> list[int]:
        """One token for each row of `logits` (batch, vocab_size)."""
        if self.temperature == 0:
            chosen = logits.argmax(-1)
        else:
            weights = np.stack([self.weights(row) for row in logits.cpu().double().numpy()])
            chosen = lightgrad.multinomial(lightgrad.from_numpy(weights), 1, generator=self.generator)
        tokens: list[int] = chosen.flatten().tolist()
        return tokens

    def weights(self, logits: Array) -> Array:
        """Each token's chance, up to a factor."""
        if not math.isfinite(largest := logits.max()):
            raise ArgumentError(f"Llama.generate: a logit is {largest}, so the model's weights are unusable")
        with np.errstate(over="ignore"):  # a tiny temperature sends all but the largest to -inf, rightly
            weights: Array = np.exp((logits - largest) / self.temperature)
        if 0 < self.top_k < len(logits):
            weights[logits < np.partition(logits, -self.top_k)[-self.top_k]] = 0
        if self.top_p < 1:
            candidates = np.flatnonzero(weights)
            likeliest_first = candidates[np.argsort(-weights[candidates])]
            running_total = np.cumsum(weights[likeliest_first])
            last_kept = np.searchsorted(running_total, self.top_p * running_total[-1])
            weights[likeliest_first[last_kept + 1 :]] = 0
        return weights
