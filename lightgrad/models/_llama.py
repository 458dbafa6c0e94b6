from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import lightgrad
from lightgrad import nn
from lightgrad._files import PathLike
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.models import _pretrained
from lightgrad.models._config import LlamaConfig
from lightgrad.models._decoder import Decoder, LayerCache, Projection
from lightgrad.nn.functional import cross_entropy, softmax
from lightgrad.tensor import Tensor


class Llama(nn.Module):
    """A decoder-only transformer with RoPE, grouped-query attention, RMSNorm and SwiGLU.

    It computes what Hugging Face's LlamaForCausalLM does, and has the same weight names.

    >>> config = LlamaConfig(vocab_size=256, hidden_size=64, intermediate_size=128, num_hidden_layers=2)
    >>> ids = lightgrad.tensor([list(b"hello")])
    >>> Llama(config).loss(ids, ids).backward()
    """

    def __init__(self, config: LlamaConfig, *, _draw_weights: bool = True) -> None:
        super().__init__()
        if not isinstance(config, LlamaConfig):
            raise TypeError(f"Llama: expected a lightgrad.models.LlamaConfig, got {type(config)}")
        self.config = config
        self.model = Decoder(config)
        self.lm_head = Projection(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.model.embed_tokens.weight
        if _draw_weights:
            self._draw_weights()

    def _draw_weights(self) -> None:
        with lightgrad.no_grad():
            for name, parameter in self.named_parameters():
                if name.endswith(".bias"):
                    parameter.zero_()
                elif parameter.ndim == 2:  # the norms' weights stay at 1
                    parameter.normal_(0.0, self.config.initializer_range)
            if (padding := self.model.embed_tokens.padding_idx) is not None:
                self.model.embed_tokens.weight[padding].zero_()

    def forward(self, input_ids: Tensor, *, cache: list[LayerCache] | None = None) -> Tensor:
        """Logits (batch, seq, vocab_size) for ids (batch, seq), which continue what `cache` has seen."""
        _check_ids("Llama", "input_ids", input_ids)
        logits: Tensor = self.lm_head(self.model(input_ids, cache))
        return logits

    def new_cache(self) -> list[LayerCache]:
        """An empty store of keys and values, to pass to successive calls of the model."""
        return [LayerCache() for _ in self.model.layers]

    def loss(self, input_ids: Tensor, labels: Tensor) -> Tensor:
        """The mean cross-entropy of `labels[:, i + 1]` given `input_ids[:, : i + 1]`; -100 is ignored."""
        _check_ids("Llama.loss", "input_ids", input_ids)
        _check_ids("Llama.loss", "labels", labels)
        if labels.shape != input_ids.shape or labels.shape[1] < 2:
            raise ShapeError(
                "Llama.loss: input_ids and labels need the same shape, with at least 2 tokens in a row, "
                f"got {tuple(input_ids.shape)} and {tuple(labels.shape)}"
            )
        logits = self(input_ids[:, :-1])  # nothing follows the last token, so it predicts nothing
        if logits.dtype == lightgrad.bfloat16:
            logits = logits.float()  # a bfloat16 loss would have three digits
        return cross_entropy(logits.flatten(0, 1), labels[:, 1:].flatten())

    def generate(
        self,
        input_ids: Tensor,
        max_new_tokens: int = 20,
        temperature: float = 0.0,
        *,
        seed: int | None = None,
        eos_token_id: int | Sequence[int] | None = None,
    ) -> Tensor:
        """The prompts (batch, seq) followed by up to `max_new_tokens` new ids. Temperature 0 is greedy.

        Sampling draws from the global generator unless `seed` is given. A row ends with a stop token
        (`eos_token_id`, by default the config's; `[]` for none) and is padded until all rows have ended.
        """
        _check_ids("Llama.generate", "input_ids", input_ids)
        if input_ids.numel() == 0:
            raise ShapeError(f"Llama.generate: the prompt is empty: it has shape {tuple(input_ids.shape)}")
        for name, value in (("max_new_tokens", max_new_tokens), ("temperature", temperature)):
            if not 0 <= value < math.inf:
                raise ArgumentError(f"Llama.generate: {name} must be finite and at least 0, got {value}")
        stops = _as_list(self.config.eos_token_id if eos_token_id is None else eos_token_id)
        padding = _as_list(self.config.pad_token_id) + stops
        generator = None if seed is None else lightgrad.Generator().manual_seed(seed)

        pieces = [input_ids]
        cache = self.new_cache()
        ended = [False] * input_ids.shape[0]
        with lightgrad.no_grad():
            for _ in range(max_new_tokens):
                logits = self.lm_head(self.model(pieces[-1], cache)[:, -1])
                chosen = _choose(logits, temperature, generator)
                tokens = [padding[0] if done else token for token, done in zip(chosen, ended, strict=True)]
                ended = [done or token in stops for token, done in zip(tokens, ended, strict=True)]
                pieces.append(
                    lightgrad.tensor(tokens, dtype=input_ids.dtype, device=input_ids.device)[:, None]
                )
                if all(ended):
                    break
        return lightgrad.cat(pieces, dim=1)

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes config.json and model.safetensors, which transformers loads too."""
        _pretrained.write_folder(Path(folder), self.config, self)

    @classmethod
    def from_pretrained(cls, folder: PathLike, dtype: lightgrad.dtype = lightgrad.float32) -> Self:
        """Loads a local folder that holds config.json and model.safetensors, in evaluation mode."""
        if not dtype.is_floating_point:
            raise DTypeError(f"Llama.from_pretrained: needs a floating-point dtype, got {dtype}")
        model = cls(_pretrained.read_config(Path(folder)), _draw_weights=False).to(dtype)
        _pretrained.read_weights(Path(folder), model)
        return model.eval()


def _check_ids(caller: str, name: str, ids: Tensor) -> None:
    if not isinstance(ids, Tensor):
        raise TypeError(f"{caller}: {name} must be a Tensor, got {type(ids).__name__}")
    if ids.ndim != 2:
        raise ShapeError(f"{caller}: {name} must have shape (batch, seq), got {tuple(ids.shape)}")


def _as_list(ids: int | Sequence[int] | None) -> list[int]:
    if ids is None:
        return []
    return list(ids) if isinstance(ids, Sequence) else [ids]


def _choose(logits: Tensor, temperature: float, generator: lightgrad.Generator | None) -> list[int]:
    """One token for each row of `logits` (batch, vocab_size)."""
    if temperature == 0:
        chosen = logits.argmax(-1)
    else:
        # With the largest logit at 0, no temperature is small enough to overflow.
        wide = logits.double()
        probabilities = softmax((wide - wide.amax(-1, keepdim=True)) / temperature, -1)
        chosen = lightgrad.multinomial(probabilities, 1, generator=generator).flatten()
    tokens: list[int] = chosen.tolist()
    return tokens
