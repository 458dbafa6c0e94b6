"""Continuing a text, a piece at a time, and past the end of the model's context."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lightgrad.errors import ArgumentError
from lightgrad.models._attention import Cache
from lightgrad.models._model import CausalLM
from lightgrad.models._sampling import Sampler
from lightgrad.models._tokenizer import Tokenizer


def stream_text(
    model: CausalLM,
    tokenizer: Tokenizer,
    prompt: str | Sequence[int],
    seed: int | None,
    *,
    given: Mapping[str, Any],
    settings: Mapping[str, Any],
    defaults: Mapping[str, Any],
    cache: Cache | None = None,
) -> Iterator[str]:
    """The text that follows a text or its ids, as it is chosen. A fault in the arguments raises at once.

    What is `given` outranks the `settings` of a generation_config.json, and those the `defaults`, which must
    hold `max_new_tokens` and `temperature`. What an earlier call left in `cache` is not read again.
    """
    starts, stops = model.special_tokens("bos"), model.special_tokens("eos")
    ids = tokenizer.encode(prompt) if isinstance(prompt, str) else list(prompt)
    ids = ids or starts or tokenizer.encode("\n")
    if not ids:
        raise ArgumentError("the prompt has no tokens, and the model has none to start from")
    tokenizer.check_known(max(ids), model.config.vocab_size)
    sampler = Sampler([ids], stops, seed, given=given, settings=settings, defaults=defaults)
    start = tokenizer.start or [token for token in ids[:1] if token in starts]
    return tokenizer.decode_stream(ids, _continuation(model, ids, len(start), sampler, cache))


def _continuation(
    model: CausalLM, prompt: list[int], start_length: int, sampler: Sampler, cache: Cache | None
) -> Iterator[int]:
    """The new tokens, without the stop token. The prompt begins with `start_length` start tokens."""
    context, length = model.config.max_position_embeddings, sampler.max_new_tokens
    kept = max(1, context - max(1, context // 4))
    start = prompt[: min(start_length, kept - 1)]
    recent = list(prompt)
    while length > 0:
        # A model knows no distance beyond its context. When that is full, it forgets the first quarter,
        # apart from the start token, on which much of its attention rests.
        if len(recent) >= context:
            recent = start + recent[len(start) - kept :]
        count = min(length, max(1, context - len(recent)))
        for (token,) in model._new_tokens([recent], count, sampler, cache):
            if token in sampler.stops:
                return
            recent.append(token)
            yield token
        length -= count
