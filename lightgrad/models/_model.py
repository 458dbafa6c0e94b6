"""A language model: its loss, its adapters, generation, and its folder."""

from __future__ import annotations

import itertools
import math
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, Self

from lightgrad import nn
from lightgrad._core.factories import empty, full
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.ops.slicing import cat
from lightgrad._files import PathLike
from lightgrad._files.tensors import Pieces
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError, UnsupportedError
from lightgrad.interop.data import tensor
from lightgrad.models import _adapters, hub, pretrained
from lightgrad.models._attention import Cache
from lightgrad.models._config import LlamaConfig, ModelConfig, as_list
from lightgrad.models._decoder import Decoder
from lightgrad.models._layers import Projection, operand_for
from lightgrad.models._quantized import BITS, QuantizedWeight, check_usable, stack
from lightgrad.models._sampling import Sampler
from lightgrad.models._stepping import Stepper
from lightgrad.models._tokenizer import TOKENIZER_FILE, Tokenizer, read_tokenizer
from lightgrad.models._weights import StoredWeights, open_weights
from lightgrad.nn.functional._loss_linear import wide_linear_cross_entropy
from lightgrad.ops.creation import arange
from lightgrad.tensor import Tensor

_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
_IGNORED = -100  # as a label
_PADDING = -1  # in the rows that generation reads


class CausalLM(nn.Module):
    """A decoder-only transformer of the family that its config is of.

    It computes what transformers' model of that config does, and has the same weight names. `tokenizer` is
    the one that it was loaded with, if any, and `generation_settings` is from its generation_config.json.
    `compute_dtype` is the dtype of the activations, by default that of the weights: bfloat16 over float32
    weights is mixed-precision training.

    >>> config = LlamaConfig(vocab_size=256, hidden_size=64, intermediate_size=128, num_hidden_layers=2)
    >>> ids = lightgrad.tensor([list(b"hello")])
    >>> CausalLM(config).loss(ids, ids).backward()
    """

    config_class = ModelConfig
    name_or_path: str | None = None  # the hub id or the folder that the weights, apart from LoRA's, came from
    revision: str | None = None  # and their commit on the hub
    lora_settings: dict[str, Any] | None = None  # under the names of peft's LoraConfig

    def __init__(self, config: ModelConfig, *, _draw_weights: bool = True) -> None:
        super().__init__()
        if not isinstance(config, self.config_class):
            raise TypeError(f"expected a lightgrad.models.{self.config_class.__name__}, got {type(config)}")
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
                is_zero = name.endswith(".bias") or self.config.offsets_norms
                parameter.data = full(parameter.shape, 0.0 if is_zero else 1.0)
        if (padding := self.model.embed_tokens.padding_idx) is not None:
            self.model.embed_tokens.weight.data[padding].zero_()

    @property
    def device(self) -> Device:
        return self.lm_head.weight.device

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        *,
        cache: Cache | None = None,
    ) -> Tensor:
        """Logits (batch, seq, vocab_size) for ids (batch, seq), which continue what `cache` has seen.

        `attention_mask` is 0 at padding, and covers the cached tokens too. Where `position_ids` start again,
        so does an example, which sees nothing before it.
        """
        _check_rows("forward", input_ids, attention_mask=attention_mask, position_ids=position_ids)
        return self._logits(self.model(input_ids, cache, self.compute_dtype, attention_mask, position_ids))

    def _logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.lm_head(hidden)
        cap = self.config.final_logit_softcapping
        return (logits / cap).tanh() * cap if cap else logits

    def new_cache(self) -> Cache:
        """An empty store of keys and values, to pass to successive calls of the model or of `generate`."""
        return Cache()

    # Training

    def loss(
        self,
        input_ids: Tensor,
        labels: Tensor,
        *,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        num_items_in_batch: int | Tensor | None = None,
    ) -> Tensor:
        """The mean cross-entropy of `labels[:, i + 1]` given `input_ids[:, : i + 1]`; -100 is ignored.

        The logits are never held all at once. To accumulate gradients, pass as `num_items_in_batch` how many
        labels count in the whole batch: the losses of its parts then add up to its mean.
        """
        beside = {"labels": labels, "attention_mask": attention_mask, "position_ids": position_ids}
        _check_rows("loss", input_ids, **beside)
        for name, x in beside.items():
            if x is not None and (
                x.shape[1] != input_ids.shape[1] or x.shape[1] < 2 or len(labels) != len(input_ids)
            ):
                raise ShapeError(
                    f"loss: input_ids and {name} need the same shape, with at least 2 tokens in a row, "
                    f"got {tuple(input_ids.shape)} and {tuple(x.shape)}"
                )
        if not isinstance(num_items_in_batch, Tensor | None) and not num_items_in_batch > 0:
            raise ArgumentError(f"loss: num_items_in_batch must be positive, got {num_items_in_batch}")
        # Nothing follows the last token, so it predicts nothing.
        ids, mask, positions = (
            x if x is None else x[:, :-1] for x in (input_ids, attention_mask, position_ids)
        )
        hidden = self.model(ids, None, self.compute_dtype, mask, positions).flatten(0, 1)
        targets = labels[:, 1:].flatten()
        if targets.is_cpu and len(counted := (targets != _IGNORED).nonzero()[:, 0]) < len(targets):
            hidden, targets = hidden[counted], targets[counted]  # a GPU would have to wait for their number
        head: Tensor | QuantizedWeight = self.lm_head.weight
        loss = wide_linear_cross_entropy(
            hidden,
            operand_for(hidden, head) if isinstance(head, Tensor) else head,
            targets,
            self.lm_head.bias,
            reduction="mean" if num_items_in_batch is None else "sum",
            softcap=self.config.final_logit_softcapping,
        )
        return loss if num_items_in_batch is None else loss / num_items_in_batch

    def gradient_checkpointing_enable(self) -> None:
        """Keeps only each layer's input for backward, which then runs the layer again."""
        self.model.gradient_checkpointing = True

    def gradient_checkpointing_disable(self) -> None:
        self.model.gradient_checkpointing = False

    def add_lora(
        self,
        rank: int,
        alpha: float | None = None,
        *,
        dropout: float = 0.0,
        target_modules: str | Sequence[str] = _PROJECTIONS,
    ) -> Self:
        """Freezes the model, and adds `alpha / rank * B @ A` to projections: by default each layer's seven.

        `alpha` defaults to the rank. A and B are float32, and so are the activations over 16-bit weights
        unless `compute_dtype` says otherwise. The model computes the same until B is trained.
        """
        rank = operator.index(rank)
        if alpha is not None and not 0 < alpha < math.inf:
            raise ArgumentError(f"add_lora: alpha must be positive and finite, got {alpha}")
        if self._with_lora():
            raise ArgumentError("add_lora: the model has LoRA already")
        targets = target_modules if isinstance(target_modules, str) else list(target_modules)
        settings = {"r": rank, "lora_alpha": float(alpha) if alpha else rank, "lora_dropout": dropout}
        for projection in self._adapted(settings | {"target_modules": targets}, "add_lora")._with_lora():
            projection.draw_lora()
        return self

    def _with_lora(self) -> list[Projection]:
        return [
            projection for projection in self._projections().values() if projection.lora_scale is not None
        ]

    def _adapted(self, settings: Mapping[str, Any], source: object) -> Self:
        self.lora_settings = _adapters.attach(self, settings, source)
        if self.compute_dtype is None and self.lm_head.weight.dtype in dtypes.NARROW_FLOATS:
            self.compute_dtype = dtypes.float32
        return self

    @classmethod
    def trained_shapes(cls, config: ModelConfig, lora_rank: int = 0) -> dict[str, tuple[int, ...]]:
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
        attention_mask: Tensor | None = None,
        cache: Cache | None = None,
    ) -> Tensor:
        """The prompts (batch, seq) followed by up to `max_new_tokens` new ids. Temperature 0 is greedy.

        Sampling keeps the `top_k` likeliest tokens, and of those the fewest whose chances reach `top_p`. It
        draws from the global generator unless `seed` is given. A row ends with a stop token (`eos_token_id`,
        by default the config's; `[]` for none) and is padded until all rows have ended.

        `attention_mask` is 0 at the prompts' padding, on either side. A `cache` from an earlier call is cut
        back to what the two have in common, and only the rest is read.

        What is not given comes from `generation_settings`, and without those it adds 20 tokens greedily.
        """
        _check_rows("generate", input_ids, attention_mask=attention_mask)
        if input_ids.numel() == 0:
            raise ShapeError(f"generate: the prompt is empty: it has shape {tuple(input_ids.shape)}")
        prompts = input_ids.tolist()
        if attention_mask is None:
            self._check_unpadded(prompts)
        elif attention_mask.shape != input_ids.shape or not attention_mask.any(1).all():
            raise ShapeError(
                f"generate: attention_mask must have shape {tuple(input_ids.shape)}, and a 1 in each row"
            )
        else:
            prompts = [
                list(itertools.compress(*row)) for row in zip(prompts, attention_mask.tolist(), strict=True)
            ]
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
        steps = self._new_tokens(prompts, sampler.max_new_tokens, sampler, cache)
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
                    f"generate: the prompts seem padded with token {token}: pass an attention_mask"
                )

    def _new_tokens(
        self, prompts: list[list[int]], count: int, sampler: Sampler, cache: Cache | None
    ) -> Iterator[list[int]]:
        """The next token of each row, as soon as it is chosen."""
        stops, cache = sampler.stops, cache or Cache()
        padding = self.special_tokens("pad") + stops
        # Padding goes on the left, so that each row's window and last token are those that it has alone.
        width = max(map(len, prompts))
        gaps = [width - len(row) for row in prompts]
        if min(map(min, prompts)) < 0:
            raise OutOfRangeError("generate: the prompt has a negative id")
        columns = list(
            zip(*([_PADDING] * gap + row for gap, row in zip(gaps, prompts, strict=True)), strict=True)
        )
        # The last token is read in any case, for its logits.
        cache.crop(_run_of(True, map(operator.eq, cache.tokens, columns[:-1])))
        columns = columns[cache.length :]
        first_places = tensor(gaps, device=self.device)[:, None]
        ended = [False] * len(prompts)
        stepper = None
        for left in reversed(range(count)):
            ids, mask, positions = tensor(columns, device=self.device).T, None, None
            if any(gaps):
                places = arange(cache.length + len(columns), device=self.device) - first_places
                ids, mask, positions = ids.clamp(min=0), places >= 0, places[:, cache.length :].clamp(min=0)
            with no_grad():
                if stepper and cache.length < stepper.end and stepper.can_step():
                    hidden = stepper.step(ids[:, 0])
                else:
                    hidden = self.model(ids, cache, self.compute_dtype, mask, positions)[:, -1]
                    if left > 1 and not any(gaps) and (not stepper or cache.length >= stepper.end):
                        stepper = Stepper(self.model, cache, hidden)
                cache.tokens += columns
                chosen = sampler.choose(self._logits(hidden))
            tokens = [padding[0] if done else token for token, done in zip(chosen, ended, strict=True)]
            yield tokens
            ended = [done or token in stops for token, done in zip(tokens, ended, strict=True)]
            if all(ended):
                return
            columns = [tuple(chosen)]  # not the padding, which may be -1

    # Folders

    def save_pretrained(
        self, folder: PathLike, *, set_aside: bool = False, unquantized: bool = False
    ) -> Path | None:
        """Writes the config, the weights and the tokenizer, for transformers too. LoRA is merged in.

        Other files that would be loaded as part of this model are refused. With `set_aside` they are moved to
        a new subfolder, which is returned. Quantised weights are written as their exact values, in float32,
        or if `unquantized` read again from `name_or_path`: quantising the former again would round LoRA away.
        """
        # A tied head is left out, as transformers leaves it out.
        weights: dict[str, Tensor | Pieces] = {
            name: x for name, x in self.named_parameters() if ".lora_" not in name and x.is_floating_point()
        }
        with no_grad():
            for name, projection in self._projections().items():
                if isinstance(projection.weight, Tensor):
                    weights[f"{name}.weight"] = projection.merged_weight().cpu()
        with ExitStack() as files:
            readers = {}
            if unquantized:
                if not self.name_or_path:
                    raise ArgumentError("save_pretrained: unquantized needs the model's name_or_path")
                stored = files.enter_context(open_weights(hub.locate(self.name_or_path, self.revision)))
                plain = CausalLM(self.config, _draw_weights=False)
                readers = {name: read for name, _, _, read in stored.readers_for(plain)}
            for name, module in self.named_modules():
                if isinstance(module, QuantizedWeight):
                    layer = self.get_submodule(name.removesuffix(".weight"))
                    update = layer.update if layer in self._with_lora() else None
                    weights[name] = Pieces(module.shape, module.pieces(update, readers.get(name)))
            aside = pretrained.write_folder(
                Path(folder), self.config, weights, self.generation_settings, self.tokenizer, set_aside
            )
        if (
            self.lora_settings
            and self.name_or_path
            and Path(self.name_or_path).resolve() == Path(folder).resolve()
        ):
            self.name_or_path = None  # an adapter that named it would be applied twice
        return aside

    def save_adapter(self, folder: PathLike) -> None:
        """Writes the LoRA weights for peft, with the tokenizer. They name `name_or_path` as their base."""
        if not self.lora_settings:
            raise ArgumentError("save_adapter: the model has no LoRA")
        base = self.name_or_path and _adapters.shareable_name(self.name_or_path)
        settings = {_adapters.BASE: base, "revision": self.revision, **self.lora_settings}
        _adapters.write(self, settings, Path(folder), self.tokenizer)

    @classmethod
    def from_pretrained(
        cls,
        folder_or_hub_id: PathLike,
        dtype: dtypes.dtype | Literal["auto"] = dtypes.float32,
        *,
        device: Device | str = "cpu",
        revision: str | None = None,
        base: PathLike | None = None,
        quantize: str | None = None,
        _load_weights: bool = True,
    ) -> Self:
        """Loads a folder in Hugging Face's layout, or a hub id "owner/name", in evaluation mode.

        The dtype "auto" is the narrowest that holds the stored weights exactly, apart from float16, which
        trains badly and so must be asked for. `revision` is a branch, a tag or a commit on the hub. No code
        is run from the folder. A peft adapter is loaded onto `base`, by default the model that it names.

        `quantize` is "q8_0" or "q4_0". It freezes the model, and holds its matrices in that format.
        """
        if dtype != "auto" and not getattr(dtype, "is_floating_point", False):
            raise DTypeError(f"from_pretrained: needs a floating-point dtype or 'auto', got {dtype!r}")
        device = empty(0, device=device).device  # a missing GPU is reported before any download
        if quantize is not None:
            if quantize not in (*BITS,):
                raise ArgumentError(f"from_pretrained: quantize must be q8_0 or q4_0, got {quantize!r}")
            dtype = dtypes.float32 if dtype == "auto" else dtype
            check_usable(dtype, device)
        source = folder_or_hub_id
        folder = adapter_folder = hub.locate(source, revision)
        adapter_file = folder / pretrained.ADAPTER_FILE
        adapter = _adapters.read_settings(folder) if adapter_file.exists() else None
        if adapter is None and base is not None:
            raise ArgumentError(
                f"from_pretrained: base is for adapters, and {source} has no {adapter_file.name}"
            )
        if adapter is not None and (base is not None or not (folder / pretrained.CONFIG_FILE).exists()):
            source, folder = hub.locate_base(adapter_file, adapter, base)

        config = pretrained.read_config(folder, cls.config_class)
        with open_weights(folder) as weights:
            model = cls(config, _draw_weights=False)
            if _load_weights:
                dtype = weights.exact_dtype() if dtype == "auto" else dtype
                if quantize:
                    model._load_quantized(weights, quantize, dtype)
                else:
                    weights.load_into(model, dtype, device)
        is_remote = hub.is_hub_id(source)
        model.name_or_path = str(source) if is_remote else os.path.abspath(source)
        model.revision = folder.name if is_remote else None
        model.tokenizer = read_tokenizer(
            adapter_folder if (adapter_folder / TOKENIZER_FILE).exists() else folder, config.model_type
        )
        model.generation_settings = pretrained.read_generation_settings(folder)
        if adapter is not None:
            _adapters.load(model._adapted(adapter, adapter_file), adapter_folder, device)
        return model.eval()

    def _load_quantized(self, weights: StoredWeights, format: str, dtype: dtypes.dtype) -> None:
        """The head and the embedding keep 8 bits, since the logits feel their error most."""
        self.requires_grad_(False)
        ends = self.model.embed_tokens, self.lm_head
        for name, weight, _, read in sorted(weights.readers_for(self), key=lambda entry: -entry[1].numel()):
            if weight.ndim != 2:
                weight.data = read().to(dtype, copy=True)
                continue
            layers: list[nn.Module] = [end for end in ends if end.weight is weight]
            quantized = QuantizedWeight(read(), "q8_0" if layers else format, dtype)
            for layer in layers or [self.get_submodule(name.removesuffix(".weight"))]:
                delattr(layer, "weight")
                layer.add_module("weight", quantized)
        for block in self.model.layers:
            stack([block.get_submodule(f"self_attn.{role}_proj.weight") for role in "qkv"])
            stack([block.get_submodule(f"mlp.{role}_proj.weight") for role in ("gate", "up")])


class Llama(CausalLM):
    """transformers' LlamaForCausalLM: a CausalLM that takes only a LlamaConfig."""

    config_class = LlamaConfig

    def __setstate__(self, state: Any) -> None:
        """Pickles of version 0.1 lack some of the attributes that follow from the config."""
        super().__setstate__(state)
        if "_generation_settings" in vars(self):
            self.generation_settings = vars(self).pop("_generation_settings")
            new = dict(Llama(self.config, _draw_weights=False).named_modules())
            for name, module in self.named_modules():
                vars(module).update(vars(new.get(name, module)) | vars(module))


from_pretrained = CausalLM.from_pretrained


def _check_rows(caller: str, input_ids: Tensor, **optional: Tensor | None) -> None:
    for name, x in {"input_ids": input_ids, **optional}.items():
        if x is None and name in ("attention_mask", "position_ids"):
            continue
        if not isinstance(x, Tensor):
            raise TypeError(f"{caller}: {name} must be a Tensor, got {type(x).__name__}")
        if x.ndim != 2:
            raise ShapeError(f"{caller}: {name} must have shape (batch, seq), got {tuple(x.shape)}")


def _run_of(token: int, row: Iterable[int]) -> int:
    """How many times the row repeats the token at its start."""
    return sum(1 for _ in itertools.takewhile(lambda other: other == token, row))


def _column(tokens: list[int], like: Tensor) -> Tensor:
    return tensor(tokens, dtype=like.dtype, device=like.device)[:, None]
