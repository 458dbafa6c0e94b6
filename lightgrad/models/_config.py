"""The settings of a config.json, and what sets each family of models apart."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

import numpy as np

from lightgrad.errors import ArgumentError, UnsupportedError
from lightgrad.ops.rope_tables import spectrum_of

# Far beyond any model, and small enough that a damaged config takes little time and memory to refuse.
_WIDEST = 2**24
_LARGEST = {
    "vocab_size": _WIDEST,
    "hidden_size": _WIDEST,
    "intermediate_size": _WIDEST,
    "num_hidden_layers": 2**10,
    "num_attention_heads": 2**12,
    "max_position_embeddings": 2**31 - 1,
    "num_key_value_heads": 2**12,
    "head_dim": 2**16,
}
_ROPE_TYPES = ("default", "linear", "llama3", "yarn")
_FULL, _SLIDING = "full_attention", "sliding_attention"
GELU = "gelu_pytorch_tanh"

# Settings that a config.json may hold beside our fields, and the one value of each that is computed.
_FIXED_SETTINGS = {
    "attention_chunk_size": None,
    "partial_rotary_factor": 1.0,
    "rope_interleaved": False,
    "is_causal": True,
    "use_bidirectional_attention": False,
    "transformers_weights": "model.safetensors",
}


class _Traits:
    """What differs between families. Each is fixed, unless a family's config has it as a field."""

    model_type: str = ""
    attention_bias: bool = False  # on all four projections
    qkv_bias: bool = False
    mlp_bias: bool = False
    norms_heads: bool = False  # each head of the queries and keys
    norms_outputs: bool = False  # of attention and the MLP, as well as their inputs
    offsets_norms: bool = False  # a norm multiplies by 1 + weight
    scales_embeddings: bool = False  # by the root of hidden_size
    sliding_window: int | None = None
    layer_types: list[str] | None = None
    rope_local_base_freq: float | None = None  # the base, with no scaling, in layers that have a window
    query_pre_attn_scalar: float | None = None  # in place of head_dim, in the scale of the scores
    attn_logit_softcapping: float | None = None
    final_logit_softcapping: float | None = None


@dataclasses.dataclass(kw_only=True)
class ModelConfig(_Traits):
    """The base of each family's config, which has the fields and defaults of its namesake in transformers.

    RoPE takes either spelling: `rope_theta` with `rope_scaling`, or `rope_parameters`, which holds both.
    """

    vocab_size: int = 32000
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int = None  # type: ignore[assignment]  # None: num_attention_heads
    head_dim: int = None  # type: ignore[assignment]  # None: hidden_size // num_attention_heads
    hidden_act: str = "silu"
    max_position_embeddings: int = 2048
    initializer_range: float = 0.02
    rms_norm_eps: float = 1e-6
    pad_token_id: int | None = None
    bos_token_id: int | None = 1
    eos_token_id: int | list[int] | None = 2
    tie_word_embeddings: bool = False
    rope_theta: float = 10000.0
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dataclasses.InitVar[Mapping[str, Any] | None] = None
    attention_dropout: float = 0.0
    use_cache: bool = True  # a hint, which changes no result

    def __post_init__(self, rope_parameters: Mapping[str, Any] | None) -> None:
        if not self.model_type:
            raise TypeError("ModelConfig is only a base: use a family's config, or ModelConfig.from_dict")
        self._check_sizes("hidden_size", "num_attention_heads")
        if self.num_key_value_heads is None:
            self.num_key_value_heads = self.num_attention_heads
        if self.head_dim is None:
            self.head_dim = self.hidden_size // self.num_attention_heads
        self._check_sizes(*_LARGEST)
        self._settle_rope(rope_parameters)

        if self.num_attention_heads % self.num_key_value_heads:
            raise self._invalid(
                "num_key_value_heads", f"a divisor of {self.num_attention_heads} attention heads"
            )
        if self.head_dim % 2:
            raise self._invalid("head_dim", "even")
        for name in ("initializer_range", "rms_norm_eps", "rope_theta"):
            if not is_number(getattr(self, name)):
                raise self._invalid(name, "a finite number that is not negative")
        for name in (
            "rope_local_base_freq",
            "query_pre_attn_scalar",
            "attn_logit_softcapping",
            "final_logit_softcapping",
        ):
            if (value := getattr(self, name)) is not None and not (is_number(value) and value):
                raise self._invalid(name, "a positive number or null")
        for name in ("tie_word_embeddings", "attention_bias", "mlp_bias"):
            if not isinstance(getattr(self, name), bool):
                raise self._invalid(name, "true or false")
        for name in ("use_cache", "pretraining_tp"):
            if not isinstance(getattr(self, name, None), int | None):
                raise self._invalid(name, "true, false, an integer or null")
        if self.hidden_act not in ("silu", "swish", GELU):
            raise _unsupported("hidden_act", self.hidden_act)
        if not is_number(dropout := self.attention_dropout or 0) or dropout > 1:
            raise self._invalid("attention_dropout", "from 0 to 1")
        self._check_token_ids()
        self._check_rope()
        self._settle_windows()

    def _slides(self, layer: int) -> bool:
        """Whether a layer has the window, where `layer_types` does not say."""
        return True

    def _settle_windows(self) -> None:
        if self.sliding_window is not None and (
            type(self.sliding_window) is not int or self.sliding_window < 1
        ):
            raise self._invalid("sliding_window", "a positive integer or null")
        if (kinds := self.layer_types) is None:
            return
        allowed = (_FULL, _SLIDING) if self.sliding_window else (_FULL,)
        if (
            not isinstance(kinds, list)
            or [kind in allowed for kind in kinds] != [True] * self.num_hidden_layers
        ):
            raise self._invalid(
                "layer_types", f"{' or '.join(allowed)} for each of {self.num_hidden_layers} layers"
            )

    def window_of(self, layer: int) -> int | None:
        """How many tokens a token sees in a layer, itself included. None is all."""
        slides = self.layer_types[layer] == _SLIDING if self.layer_types else self._slides(layer)
        return self.sliding_window if slides else None

    def _invalid(self, name: str, rule: str) -> ArgumentError:
        return ArgumentError(f"{type(self).__name__}: {name} must be {rule}, got {getattr(self, name)!r}")

    def _check_sizes(self, *names: str) -> None:
        for name in names:
            if type(getattr(self, name)) is not int or not 0 < getattr(self, name) <= _LARGEST[name]:
                raise self._invalid(name, f"a positive integer of at most {_LARGEST[name]}")

    def _check_rope(self) -> None:
        try:
            with np.errstate(all="raise", under="ignore"):
                spectrum_of(self.head_dim, self.rope_theta, self.rope_scaling)
        except ArgumentError:
            raise
        except (ArithmeticError, ValueError):
            raise self._invalid("rope_scaling", f"computable with rope_theta={self.rope_theta}") from None

    def _check_token_ids(self) -> None:
        for name in ("pad_token_id", "bos_token_id"):
            if getattr(self, name) is not None and type(getattr(self, name)) is not int:
                raise self._invalid(name, "an integer or null")
        if not -self.vocab_size <= (self.pad_token_id or 0) < self.vocab_size:
            raise self._invalid("pad_token_id", f"one of the {self.vocab_size} tokens")
        if any(type(token) is not int for token in as_list(self.eos_token_id)):
            raise self._invalid("eos_token_id", "an integer, a list of integers or null")

    def _settle_rope(self, parameters: Mapping[str, Any] | None) -> None:
        """Brings every spelling to `rope_theta`, and a `rope_scaling` that is None or has a "rope_type"."""
        settings = self.rope_scaling or parameters or {}
        if not isinstance(settings, Mapping):
            raise ArgumentError(
                f"{type(self).__name__}: rope_scaling or rope_parameters must be a dict, got {settings!r}"
            )
        scaling = dict(settings)
        self.rope_theta = scaling.pop("rope_theta", self.rope_theta)
        if isinstance(parameters, Mapping) and parameters is not settings:
            # Adding a rope_scaling to a config.json must not silently change the base.
            theta = parameters.get("rope_theta", self.rope_theta)
            if theta != self.rope_theta:
                raise ArgumentError(
                    f"{type(self).__name__}: rope_parameters has rope_theta={theta!r}, but rope_scaling "
                    f"replaces it and gives {self.rope_theta!r}: put all RoPE settings in one of them"
                )
        rope_type = scaling.setdefault("rope_type", scaling.pop("type", "default"))
        if rope_type not in _ROPE_TYPES:
            raise _unsupported("rope_type", rope_type)
        if (fraction := scaling.pop("partial_rotary_factor", None)) not in (None, 1.0):
            raise _unsupported("partial_rotary_factor", fraction)
        if rope_type in ("llama3", "yarn"):
            scaling.setdefault("original_max_position_embeddings", self.max_position_embeddings)
        if rope_type == "yarn" and scaling.get("factor") is None:
            original = scaling["original_max_position_embeddings"]
            if is_number(original) and original > 0:
                scaling["factor"] = self.max_position_embeddings / original
        self.rope_scaling = None if rope_type == "default" else scaling

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        """The config of a config.json's `model_type`. Keys that transformers ignores are ignored too."""
        kind = settings.get("model_type") or "llama"
        family = next((family for family in _FAMILIES if family.model_type == kind), None)
        if family is None:
            raise _unsupported("model_type", kind)
        if not issubclass(family, cls):
            raise UnsupportedError(
                f"model_type={kind!r} is no {cls.model_type}: use lightgrad.models.from_pretrained"
            )
        for name, supported in _FIXED_SETTINGS.items():
            if settings.get(name) not in (None, supported):
                raise _unsupported(name, settings[name])
        known = {field.name for field in dataclasses.fields(family)} | {"rope_parameters"}
        config = family(**{name: value for name, value in settings.items() if name in known})
        for name, is_harmless in config._harmless(settings).items():
            if settings.get(name) and name not in known and not is_harmless:
                raise _unsupported(name, settings[name])
        return cast("Self", config)

    def _harmless(self, settings: Mapping[str, Any]) -> dict[str, bool]:
        """For each setting that may describe another model, whether it leaves this one as it is."""
        architectures, layers = (as_list(settings.get(name)) for name in ("architectures", "layer_types"))
        code, window = settings.get("auto_map"), settings.get("sliding_window")
        original = "original_max_position_embeddings"
        return {
            "architectures": self._architecture().lower() in (str(name).lower() for name in architectures),
            "auto_map": isinstance(code, dict) and not {"AutoConfig", "AutoModelForCausalLM"} & set(code),
            "quantization_config": False,
            "layer_types": all(str(layer) == _FULL for layer in layers),
            "sliding_window": bool(layers)
            or settings.get("use_sliding_window") is False
            or (isinstance(window, int) and not 0 < window < self.max_position_embeddings),
            original: (self.rope_scaling or {}).get(original) in (None, settings.get(original)),
        }

    def to_dict(self) -> dict[str, Any]:
        """The contents of a config.json, in the spelling that transformers 4 and 5 both read."""
        settings = dataclasses.asdict(self)
        if self.layer_types is None:  # transformers takes a Mistral with this key for another model
            settings.pop("layer_types", None)
        return {"architectures": [self._architecture()], "model_type": self.model_type, **settings}

    def _architecture(self) -> str:
        return self.model_type.removesuffix("_text").capitalize() + "ForCausalLM"


@dataclasses.dataclass(kw_only=True)
class LlamaConfig(ModelConfig):
    model_type = "llama"

    attention_bias: bool = False
    mlp_bias: bool = False
    pretraining_tp: int | None = 1  # a hint, which changes no result


@dataclasses.dataclass(kw_only=True)
class MistralConfig(ModelConfig):
    model_type = "mistral"

    intermediate_size: int = 14336
    num_key_value_heads: int = 8
    max_position_embeddings: int = 131072
    sliding_window: int | None = 4096
    layer_types: list[str] | None = None


@dataclasses.dataclass(kw_only=True)
class Qwen2Config(ModelConfig):
    model_type, qkv_bias = "qwen2", True

    vocab_size: int = 151936
    intermediate_size: int = 22016
    num_key_value_heads: int = 32
    max_position_embeddings: int = 32768
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None
    use_sliding_window: bool = False
    sliding_window: int | None = 4096
    max_window_layers: int = 28  # the first layers, which see everything
    layer_types: list[str] | None = None

    def _settle_windows(self) -> None:
        if not self.use_sliding_window:
            self.sliding_window = None
        if type(self.max_window_layers) is not int:
            raise self._invalid("max_window_layers", "an integer")
        super()._settle_windows()

    def _slides(self, layer: int) -> bool:
        return layer >= self.max_window_layers


@dataclasses.dataclass(kw_only=True)
class Qwen3Config(Qwen2Config):
    model_type, qkv_bias, norms_heads = "qwen3", False, True

    head_dim: int = 128
    attention_bias: bool = False


@dataclasses.dataclass(kw_only=True)
class GemmaConfig(ModelConfig):
    model_type, offsets_norms, scales_embeddings = "gemma", True, True

    vocab_size: int = 256000
    hidden_size: int = 3072
    intermediate_size: int = 24576
    num_hidden_layers: int = 28
    num_attention_heads: int = 16
    num_key_value_heads: int = 16
    head_dim: int = 256
    hidden_act: str = GELU
    max_position_embeddings: int = 8192
    pad_token_id: int | None = 0
    bos_token_id: int | None = 2
    eos_token_id: int | list[int] | None = 1
    tie_word_embeddings: bool = True
    attention_bias: bool = False

    def __post_init__(self, rope_parameters: Mapping[str, Any] | None) -> None:
        # The first releases say "gelu" and mean its approximation. Later ones rename the field.
        self.hidden_act = getattr(
            self, "hidden_activation", GELU if self.hidden_act == "gelu" else self.hidden_act
        )
        super().__post_init__(rope_parameters)


@dataclasses.dataclass(kw_only=True)
class Gemma2Config(GemmaConfig):
    model_type, norms_outputs = "gemma2", True

    hidden_size: int = 2304
    intermediate_size: int = 9216
    num_hidden_layers: int = 26
    num_attention_heads: int = 8
    num_key_value_heads: int = 4
    hidden_activation: str = GELU
    query_pre_attn_scalar: float | None = 256
    sliding_window: int | None = 4096
    layer_types: list[str] | None = None
    attn_logit_softcapping: float | None = 50.0
    final_logit_softcapping: float | None = 30.0

    def _slides(self, layer: int) -> bool:
        return layer % 2 == 0


@dataclasses.dataclass(kw_only=True)
class Gemma3TextConfig(Gemma2Config):
    model_type, norms_heads = "gemma3_text", True

    vocab_size: int = 262208
    max_position_embeddings: int = 131072
    rope_theta: float = 1e6
    rope_local_base_freq: float | None = 1e4
    sliding_window_pattern: int = 6  # the last layer of so many sees everything
    attn_logit_softcapping: float | None = None
    final_logit_softcapping: float | None = None

    def _settle_rope(self, parameters: Mapping[str, Any] | None) -> None:
        """Here `rope_parameters` has the settings of each type of layer."""
        by_type = parameters or {}
        local = isinstance(by_type, Mapping) and (by_type.get(_SLIDING) or {})
        if not isinstance(local, Mapping) or by_type.keys() - {_FULL, _SLIDING}:
            raise _unsupported("rope_parameters", parameters)
        if (kind := local.get("rope_type", local.get("type", "default"))) != "default":
            raise _unsupported(f"{_SLIDING}'s rope_type", kind)
        self.rope_local_base_freq = local.get("rope_theta", self.rope_local_base_freq)
        super()._settle_rope(by_type.get(_FULL))

    def _settle_windows(self) -> None:
        if type(self.sliding_window_pattern) is not int or self.sliding_window_pattern < 1:
            raise self._invalid("sliding_window_pattern", "a positive integer")
        if self.attn_logit_softcapping:  # transformers reads it, and does not apply it
            raise _unsupported("attn_logit_softcapping", self.attn_logit_softcapping)
        super()._settle_windows()

    def _slides(self, layer: int) -> bool:
        return (layer + 1) % self.sliding_window_pattern > 0


_FAMILIES = (
    LlamaConfig,
    MistralConfig,
    Qwen2Config,
    Qwen3Config,
    GemmaConfig,
    Gemma2Config,
    Gemma3TextConfig,
)


def as_list(ids: int | Sequence[int] | None) -> list[int]:
    """Token ids in any of the three forms that a config may give them."""
    if ids is None:
        return []
    return list(ids) if isinstance(ids, Sequence) and not isinstance(ids, str) else [ids]


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= sys.float_info.max


def _unsupported(name: str, value: object) -> UnsupportedError:
    kinds = ", ".join(family.model_type for family in _FAMILIES)
    return UnsupportedError(
        f"{name}={value!r:.60} is not supported. What loads is the causal language models of type {kinds}; "
        "for others, use transformers under `lightgrad run`"
    )
