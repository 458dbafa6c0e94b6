"""Choosing the next token from logits, under the settings of a generation_config.json."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad.errors import ArgumentError, UnsupportedError
from lightgrad.ops.basics import widened
from lightgrad.ops.host import host_call
from lightgrad.ops.random import Generator, multinomial
from lightgrad.tensor import Array, Tensor

_TOP_K = 50  # what `do_sample` means without a `top_k`: transformers leaves its defaults out of the file


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= 0


def _is_size(value: Any) -> bool:
    return isinstance(value, numbers.Real) and 0 <= value < math.inf  # type: ignore[operator]


def _is_ids(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_count, value))


_COUNTS = ("max_new_tokens", "max_length", "min_new_tokens", "min_length", "top_k", "no_repeat_ngram_size")
_APPLIED: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(_COUNTS, (_is_count, "an integer of at least 0")),
    **dict.fromkeys(("top_p", "min_p"), (lambda value: _is_size(value) and value <= 1, "from 0 to 1")),
    **dict.fromkeys(("suppress_tokens", "begin_suppress_tokens"), (_is_ids, "a list of ids")),
    "bad_words_ids": (
        lambda value: isinstance(value, list) and all(word and _is_ids(word) for word in value),
        "a list of lists of ids",
    ),
    "do_sample": (lambda value: isinstance(value, bool), "true or false"),
    "temperature": (_is_size, "finite and at least 0"),
    "repetition_penalty": (lambda value: _is_size(value) and value > 0, "finite and above 0"),
}

# The other settings that change transformers' text, each with the value at which it does nothing.
_REFUSED: dict[str, object] = {
    **dict.fromkeys(("num_beams", "num_return_sequences", "guidance_scale", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("penalty_alpha", "encoder_no_repeat_ngram_size", "token_healing", "use_mtp"), 0),
    "force_bos_token_to_be_generated": False,
    **{name: [] for name in ("sequence_bias", "stop_strings", "force_words_ids", "constraints")},
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty")),
    **dict.fromkeys(("max_time", "dola_layers", "watermarking_config", "assistant_ensemble_weight")),
}
_REFUSED_IN_SAMPLING: dict[str, object] = {
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "top_h": None,
}
_ONLY_IN_SAMPLING = ("temperature", "top_k", "top_p", "min_p")
SETTING_NAMES = (*_APPLIED, *_REFUSED, *_REFUSED_IN_SAMPLING)


class Sampler:
    """Applies penalties and bans, then temperature, top-k, top-p and min-p, as transformers does.

    The arguments that were `given` outrank the model's `settings`, and those the caller's `defaults` for
    `temperature` and `max_new_tokens`. It samples on the host, where the token is needed anyway, so a seed
    means the same on every device.
    """

    def __init__(
        self,
        prompts: list[list[int]],
        stops: Sequence[int],
        seed: int | None,
        *,
        given: Mapping[str, Any],
        settings: Mapping[str, Any],
        defaults: Mapping[str, Any],
    ) -> None:
        given = _checked("generate", given)
        others = {name: value for name, value in settings.items() if name not in given}
        if not (given.get("temperature") or others.get("do_sample", defaults["temperature"])):
            others = {name: value for name, value in others.items() if name not in _ONLY_IN_SAMPLING}
        if settings.get("top_k") in (0, 1):  # contrastive search needs several candidates
            others.pop("penalty_alpha", None)
        settings = _checked("generation_config.json", others)
        if settings.get("do_sample"):
            defaults = {**defaults, "temperature": 1, "top_k": _TOP_K}
        elif "do_sample" in settings or not defaults["temperature"]:
            settings["temperature"] = 0
        self._settings = {**defaults, **settings, **given}
        _refuse(settings, _REFUSED | (_REFUSED_IN_SAMPLING if self._settings["temperature"] else {}))

        self._rows = [list(prompt) for prompt in prompts]
        self._prompt_length = max(map(len, prompts))
        self._added = 0
        self.stops = list(stops)
        self.max_new_tokens: int = self._settings["max_new_tokens"]
        if "max_length" in settings and "max_new_tokens" not in settings | given:
            self.max_new_tokens = settings["max_length"] - self._prompt_length
            if self.max_new_tokens <= 0:
                raise ArgumentError(
                    f"generation_config.json: max_length is {settings['max_length']}, and the prompt has "
                    f"{self._prompt_length} tokens: give a number of new tokens"
                )
        self._generator = None if seed is None else Generator().manual_seed(seed)

    def choose(self, logits: Tensor) -> list[int]:
        """The next token of each row, from `logits` (batch, vocab_size)."""
        is_plain = self._settings["temperature"] == 0 and self._settings.get("repetition_penalty", 1) == 1
        scores = widened(logits.cpu()) if is_plain else logits.to("cpu", dtypes.float64)
        if self._settings["temperature"] == 0:
            chosen = host_call(lambda _, scores: self._penalised(scores).argmax(-1), scores)
        else:
            weights = host_call(lambda _, scores: [*map(self._weights, self._penalised(scores))], scores)
            chosen = multinomial(weights, 1, generator=self._generator)
        tokens: list[int] = chosen.flatten().tolist()
        for row, token in zip(self._rows, tokens, strict=True):
            row.append(token)
        self._added += 1
        return tokens

    def _penalised(self, logits: Array) -> Array:
        if not math.isfinite(largest := logits.max()):
            raise ArgumentError(f"generate: a logit is {largest}, so the model's weights are unusable")
        scores = logits.copy()
        for row, row_scores in zip(self._rows, scores, strict=True):
            self._penalise(row, row_scores)
        return scores

    def _penalise(self, row: list[int], scores: Array) -> None:
        if (penalty := self._settings.get("repetition_penalty", 1)) != 1:
            seen = scores[row]
            scores[row] = np.where(seen < 0, seen * penalty, seen / penalty)
        if banned := [token for token in self._banned(row) if 0 <= token < len(scores)]:
            scores[banned] = -math.inf
            if scores.max() == -math.inf:
                raise ArgumentError("generation_config.json: its settings ban every token")

    def _banned(self, row: list[int]) -> list[int]:
        """The tokens that may not follow `row`."""
        setting, added = self._settings.get, self._added
        banned = list(setting("suppress_tokens", []))
        if added == 0:
            banned += setting("begin_suppress_tokens", [])
        if added < setting("min_new_tokens", setting("min_length", 0) - self._prompt_length):
            banned += self.stops
        phrases = [word for word in setting("bad_words_ids", []) if word[1:] or word[0] not in self.stops]
        if size := setting("no_repeat_ngram_size"):
            phrases += [row[start : start + size] for start in range(len(row) - size + 1)]
        return banned + [last for *start, last in phrases if row[len(row) - len(start) :] == start]

    def _weights(self, scores: Array) -> Array:
        """Each token's chance, over that of the likeliest."""
        setting = self._settings.get
        with np.errstate(over="ignore"):  # a tiny temperature sends all but the largest to -inf, rightly
            weights: Array = np.exp((scores - scores.max()) / setting("temperature", 1))
        if 0 < (top_k := setting("top_k", 0)) < len(scores):
            weights[scores < np.partition(scores, -top_k)[-top_k]] = 0
        if (top_p := setting("top_p", 1)) < 1:
            candidates = np.flatnonzero(weights)
            likeliest_first = candidates[np.argsort(-weights[candidates])]
            running_total = np.cumsum(weights[likeliest_first])
            last_kept = np.searchsorted(running_total, top_p * running_total[-1])
            weights[likeliest_first[last_kept + 1 :]] = 0
        weights[weights < setting("min_p", 0)] = 0
        return weights


def _checked(source: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not None."""
    present = {name: value for name, value in settings.items() if value is not None}
    for name, (is_valid, rule) in _APPLIED.items():
        if name in present and not is_valid(present[name]):
            raise ArgumentError(f"{source}: {name} must be {rule}, got {present[name]!r:.100}")
    return present


def _refuse(settings: Mapping[str, Any], neutral: Mapping[str, object]) -> None:
    for name, value in settings.items():
        if neutral.get(name, value) != value or (name, value) == ("cache_implementation", "quantized"):
            raise UnsupportedError(
                f"generation_config.json: {name}={value!r:.100} is not supported: "
                "remove it from that file, or from model.generation_settings"
            )
