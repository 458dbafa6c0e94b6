from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from lightgrad import nn
from lightgrad._core.factories import empty, full
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.ops.slicing import cat
from lightgrad._files import PathLike
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from lightgrad.interop.data import tensor
from lightgrad.models import hub, pretrained
from lightgrad.models._config import LlamaConfig, as_list
from lightgrad.models._decoder import Decoder, LayerCache
from lightgrad.models._layers import Projection, operand_for
from lightgrad.models._sampling import Sampler
from lightgrad.models._tokenizer import Tokenizer, read_tokenizer
from lightgrad.models._weights import open_weights
from lightgrad.nn.functional._loss_linear import wide_linear_cross_entropy
from lightgrad.tensor import Tensor


class Llama(nn.Module):
    """A decoder-only transformer with RoPE, grouped-query attention, RMSNorm and SwiGLU.

    It computes what Hugging Face's LlamaForCausalLM does, and has the same weight names. `tokenizer` is the
    one that it was loaded with, if any, and `generation_settings` is from its generation_config.json.
    `compute_dtype` is the dtype of the activations, by default that of the weights: bfloat16 over float32
    weights is mixed-precision training.

    >>> config = LlamaConfig(vocab_size=256, hidden_size=64, intermediate_size=128, num_hidden_layers=2)
    >>> ids = lightgrad.tensor([list(b"hello")])
    >>> Llama(config).loss(ids, ids).backward()
    """

    def __init__(self, config: LlamaConfig, *, _draw_weights: bool = True) -> None:
        super().__init__()
        if not isinstance(config, LlamaConfig):
            raise TypeError(f"Llama: expected a lightgrad.models.LlamaConfig, got {type(config)}")
        self.config = config
        self.tokenizer: Tokenizer | None = None
        self.compute_dtype: dtypes.dtype | None = None
        self.generation_settings: dict[str, Any] = {}
        self.model = Decoder(config)
        self.lm_head = Projection(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.model.embed_tokens.weight
        if _draw_weights:
            self._draw_weights()

    def _draw_weights(self) -> None:
        for name, parameter in self.named_parameters():
            if parameter.ndim == 2:
                parameter.data = empty(parameter.shape).normal_(0.0, self.config.initializer_range)
            else:
                parameter.data = full(parameter.shape, 0.0 if name.endswith(".bias") else 1.0)
        if (padding := self.model.embed_tokens.padding_idx) is not None:
            self.model.embed_tokens.weight.data[padding].zero_()

    @property
    def device(self) -> Device:
        return self.lm_head.weight.device

    def forward(self, input_ids: Tensor, *, cache: list[LayerCache] | None = None) -> Tensor:
        """Logits (batch, seq, vocab_size) for ids (batch, seq), which continue what `cache` has seen."""
        _check_ids("Llama", "input_ids", input_ids)
        logits: Tensor = self.lm_head(self.model(input_ids, cache, self.compute_dtype))
        return logits

    def new_cache(self) -> list[LayerCache]:
        """An empty store of keys and values, to pass to successive calls of the model."""
        return [LayerCache() for _ in self.model.layers]

    # Training

    def loss(
        self, input_ids: Tensor, labels: Tensor, *, num_items_in_batch: int | Tensor | None = None
    ) -> Tensor:
        """The mean cross-entropy of `labels[:, i + 1]` given `input_ids[:, : i + 1]`; -100 is ignored.

        The logits are never held all at once. To accumulate gradients, pass as `num_items_in_batch` how many
        labels count in the whole batch: the losses of its parts then add up to its mean.
        """
        _check_ids("Llama.loss", "input_ids", input_ids)
        _check_ids("Llama.loss", "labels", labels)
        if labels.shape != input_ids.shape or labels.shape[1] < 2:
            raise ShapeError(
                "Llama.loss: input_ids and labels need the same shape, with at least 2 tokens in a row, "
                f"got {tuple(input_ids.shape)} and {tuple(labels.shape)}"
            )
        if not isinstance(num_items_in_batch, Tensor | None) and not num_items_in_batch > 0:
            raise ArgumentError(f"Llama.loss: num_items_in_batch must be positive, got {num_items_in_batch}")
        # Nothing follows the last token, so it predicts nothing.
        hidden = self.model(input_ids[:, :-1], None, self.compute_dtype).flatten(0, 1)
        head, bias = operand_for(hidden, self.lm_head.weight), self.lm_head.bias
        targets = labels[:, 1:].flatten()
        if num_items_in_batch is None:
            return wide_linear_cross_entropy(hidden, head, targets, bias)
        return wide_linear_cross_entropy(hidden, head, targets, bias, reduction="sum") / num_items_in_batch

    def gradient_checkpointing_enable(self) -> None:
        """Keeps only each layer's input for backward, which then runs the layer again."""
        self.model.gradient_checkpointing = True

    def gradient_checkpointing_disable(self) -> None:
        self.model.gradient_checkpointing = False

    def add_lora(self, rank: int, alpha: float | None = None) -> Self:
        """Freezes the model, and adds `alpha / rank * B @ A` to the seven projections of each layer.

        `alpha` defaults to the rank. A and B are float32, and so are the activations over 16-bit weights
        unless `compute_dtype` says otherwise. The model computes the same until B is trained.
        """
        if operator.index(rank) < 1:
            raise ArgumentError(f"Llama.add_lora: rank must be at least 1, got {rank}")
        if alpha is not None and not 0 < alpha < math.inf:
            raise ArgumentError(f"Llama.add_lora: alpha must be positive and finite, got {alpha}")
        projections = self._projections().values()
        if any(projection.lora_scale is not None for projection in projections):
            raise ArgumentError("Llama.add_lora: the model has LoRA already")
        self.requires_grad_(False)
        for projection in projections:
            projection.add_lora(rank, 1.0 if alpha is None else alpha / rank)
        if self.compute_dtype is None and self.lm_head.weight.dtype in dtypes.NARROW_FLOATS:
            self.compute_dtype = dtypes.float32
        return self

    @classmethod
    def trained_shapes(cls, config: LlamaConfig, lora_rank: int = 0) -> dict[str, tuple[int, ...]]:
        """The shapes of all weights, or of those that `add_lora` adds, found without allocating any."""
        model = cls(config, _draw_weights=False)
        if not lora_rank:
            return {name: tuple(weight.shape) for name, weight in model.named_parameters()}
        shapes: dict[str, tuple[int, ...]] = {}
        for name, projection in model._projections().items():
            shapes[f"{name}.lora_A"] = lora_rank, projection.in_features
            shapes[f"{name}.lora_B"] = projection.out_features, lora_rank
        return shapes

    def _projections(self) -> dict[str, Projection]:
        """Those that LoRA adapts: all but the head."""
        modules = self.model.named_modules(prefix="model")
        return {name: module for name, module in modules if isinstance(module, Projection)}

    # Generation

    def generate(
        self,
        input_ids: Tensor,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        eos_token_id: int | Sequence[int] | None = None,
    ) -> Tensor:
        """The prompts (batch, seq) followed by up to `max_new_tokens` new ids. Temperature 0 is greedy.

        Sampling keeps the `top_k` likeliest tokens, and of those the fewest whose chances reach `top_p`. It
        draws from the global generator unless `seed` is given. A row ends with a stop token (`eos_token_id`,
        by default the config's; `[]` for none) and is padded until all rows have ended.

        What is not given comes from `generation_settings`, and without those it adds 20 tokens greedily.
        """
        _check_ids("Llama.generate", "input_ids", input_ids)
        if input_ids.numel() == 0:
            raise ShapeError(f"Llama.generate: the prompt is empty: it has shape {tuple(input_ids.shape)}")
        prompts = input_ids.tolist()
        self._check_unpadded(prompts)
        sampler = Sampler(
            prompts,
            self.special_tokens("eos") if eos_token_id is None else as_list(eos_token_id),
            seed,
            given={
                "max_new_tokens": max_new_tokens,
                "temperature": temperature,
                "top_k": top_k,
                "top_p": top_p,
            },
            settings=self.generation_settings,
            defaults={"max_new_tokens": 20, "temperature": 0},
        )
        steps = self._new_tokens(input_ids, sampler.max_new_tokens, sampler)
        return cat([input_ids, *(_column(tokens, input_ids) for tokens in steps)], dim=1)

    def special_tokens(self, role: str) -> list[int]:
        """The ids of the "bos", "eos" or "pad" tokens."""
        name = f"{role}_token_id"
        return as_list(self.generation_settings.get(name)) or as_list(getattr(self.config, name))

    def _check_unpadded(self, prompts: list[list[int]]) -> None:
        """Without a mask, padding would be read as text. A stop token often serves as padding too."""
        in_text = self.special_tokens("eos") + self.special_tokens("bos")
        for token in {*self.special_tokens("pad"), *self.special_tokens("eos")}:
            left, right = ({_run_of(token, row[::way]) for row in prompts} for way in (1, -1))
            # As text, it can begin every prompt alike, or end a turn.
            if (len(left) > 1 or (len(right) > 1 < max(right))) if token in in_text else any(left | right):
                raise UnsupportedError(
                    f"Llama.generate: the prompts are padded with token {token}, and there is no padding "
                    "mask: pass prompts of different lengths one at a time, without padding"
                )

    def _new_tokens(self, ids: Tensor, count: int, sampler: Sampler) -> Iterator[list[int]]:
        """The next token of each row, as soon as it is chosen."""
        stops = sampler.stops
        padding = self.special_tokens("pad") + stops
        cache = self.new_cache()
        ended = [False] * ids.shape[0]
        for _ in range(count):
            with no_grad():
                chosen = sampler.choose(self.lm_head(self.model(ids, cache, self.compute_dtype)[:, -1]))
            tokens = [padding[0] if done else token for token, done in zip(chosen, ended, strict=True)]
            yield tokens
            ended = [done or token in stops for token, done in zip(tokens, ended, strict=True)]
            if all(ended):
                return
            ids = _column(chosen, ids)  # not the padding, which may be -1

    # Folders

    def save_pretrained(self, folder: PathLike, *, set_aside: bool = False) -> Path | None:
        """Writes the config, the weights and the tokenizer, for transformers too. LoRA is merged in.

        Other files that would be loaded as part of this model are refused. With `set_aside` they are moved to
        a new subfolder, which is returned.
        """
        # A tied head is left out, as transformers leaves it out.
        weights: dict[str, Tensor] = {
            name: parameter for name, parameter in self.named_parameters() if ".lora_" not in name
        }
        with no_grad():
            for name, projection in self._projections().items():
                weights[f"{name}.weight"] = projection.merged_weight().cpu()
        return pretrained.write_folder(
            Path(folder), self.config, weights, self.generation_settings, self.tokenizer, set_aside
        )

    @classmethod
    def from_pretrained(
        cls,
        folder_or_hub_id: PathLike,
        dtype: dtypes.dtype | Literal["auto"] = dtypes.float32,
        *,
        device: Device | str = "cpu",
        revision: str | None = None,
    ) -> Self:
        """Loads a folder in Hugging Face's layout, or a hub id "owner/name", in evaluation mode.

        The dtype "auto" is the narrowest that holds the stored weights exactly, apart from float16, which
        trains badly and so must be asked for. `revision` is a branch, a tag or a commit on the hub. No code
        is run from the folder.
        """
        if dtype != "auto" and not getattr(dtype, "is_floating_point", False):
            raise DTypeError(f"Llama.from_pretrained: needs a floating-point dtype or 'auto', got {dtype!r}")
        device = empty(0, device=device).device  # a missing GPU is reported before any download
        folder = Path(folder_or_hub_id)
        if hub.is_hub_id(folder_or_hub_id):
            folder = hub.download(str(folder_or_hub_id), revision)
        elif revision is not None:
            raise ArgumentError(f"Llama.from_pretrained: revision is for hub ids, and {folder} is a folder")

        config = pretrained.read_config(folder)
        with open_weights(folder) as weights:
            model = cls(config, _draw_weights=False)
            weights.load_into(model, weights.exact_dtype() if dtype == "auto" else dtype, device)
        model.tokenizer = read_tokenizer(folder)
        model.generation_settings = pretrained.read_generation_settings(folder)
        return model.eval()


def _check_ids(caller: str, name: str, ids: Tensor) -> None:
    if not isinstance(ids, Tensor):
        raise TypeError(f"{caller}: {name} must be a Tensor, got {type(ids).__name__}")
    if ids.ndim != 2:
        raise ShapeError(f"{caller}: {name} must have shape (batch, seq), got {tuple(ids.shape)}")


def _run_of(token: int, row: list[int]) -> int:
    """How many times the row repeats the token at its start."""
    return sum(1 for _ in itertools.takewhile(lambda other: other == token, row))


def _column(tokens: list[int], like: Tensor) -> Tensor:
    return tensor(tokens, dtype=like.dtype, device=like.device)[:, None]
