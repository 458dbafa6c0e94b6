import dataclasses
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self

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

# Settings that a config.json may hold beside our fields, and the one value of each that Llama computes.
_FIXED_SETTINGS = {
    "model_type": "llama",
    "attention_chunk_size": None,
    "partial_rotary_factor": 1.0,
    "rope_interleaved": False,
    "is_causal": True,
    "transformers_weights": "model.safetensors",
}


@dataclasses.dataclass(kw_only=True)
class LlamaConfig:
    """The fields and defaults of Hugging Face's LlamaConfig.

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
    attention_bias: bool = False
    attention_dropout: float = 0.0
    mlp_bias: bool = False
    # Hints, which change no result.
    use_cache: bool = True
    pretraining_tp: int | None = 1

    def __post_init__(self, rope_parameters: Mapping[str, Any] | None) -> None:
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
            if not _is_number(getattr(self, name)):
                raise self._invalid(name, "a finite number that is not negative")
        for name in ("tie_word_embeddings", "attention_bias", "mlp_bias"):
            if not isinstance(getattr(self, name), bool):
                raise self._invalid(name, "true or false")
        for name in ("use_cache", "pretraining_tp"):
            if not isinstance(getattr(self, name), int | None):
                raise self._invalid(name, "true, false, an integer or null")
        if self.hidden_act not in ("silu", "swish"):
            raise _unsupported("hidden_act", self.hidden_act)
        if not _is_number(dropout := self.attention_dropout or 0) or dropout > 1:
            raise self._invalid("attention_dropout", "from 0 to 1")
        self._check_token_ids()
        self._check_rope()

    def _invalid(self, name: str, rule: str) -> ArgumentError:
        return ArgumentError(f"LlamaConfig: {name} must be {rule}, got {getattr(self, name)!r}")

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
                f"LlamaConfig: rope_scaling or rope_parameters must be a dict, got {settings!r}"
            )
        scaling = dict(settings)
        self.rope_theta = scaling.pop("rope_theta", self.rope_theta)
        if isinstance(parameters, Mapping) and parameters is not settings:
            # Adding a rope_scaling to a config.json must not silently change the base.
            theta = parameters.get("rope_theta", self.rope_theta)
            if theta != self.rope_theta:
                raise ArgumentError(
                    f"LlamaConfig: rope_parameters has rope_theta={theta!r}, but rope_scaling replaces it "
                    f"and gives {self.rope_theta!r}: put all RoPE settings in one of them"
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
            if _is_number(original) and original > 0:
                scaling["factor"] = self.max_position_embeddings / original
        self.rope_scaling = None if rope_type == "default" else scaling

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        """Reads the contents of a config.json. Keys that transformers' Llama ignores are ignored here too."""
        for name, supported in _FIXED_SETTINGS.items():
            if settings.get(name) not in (None, supported):
                raise _unsupported(name, settings[name])
        known = {field.name for field in dataclasses.fields(cls)} | {"rope_parameters"}
        config = cls(**{name: value for name, value in settings.items() if name in known})
        for name, is_harmless in config._harmless(settings).items():
            if settings.get(name) and not is_harmless:
                raise _unsupported(name, settings[name])
        return config

    def _harmless(self, settings: Mapping[str, Any]) -> dict[str, bool]:
        """For each setting that may describe another model, whether it leaves this one as it is."""
        architectures, layers = (as_list(settings.get(name)) for name in ("architectures", "layer_types"))
        code, window = settings.get("auto_map"), settings.get("sliding_window")
        original = "original_max_position_embeddings"
        return {
            "architectures": "llamaforcausallm" in (str(name).lower() for name in architectures),
            "auto_map": isinstance(code, dict) and not {"AutoConfig", "AutoModelForCausalLM"} & set(code),
            "quantization_config": False,
            "layer_types": all(str(layer) == "full_attention" for layer in layers),
            "sliding_window": bool(layers)
            or settings.get("use_sliding_window") is False
            or (isinstance(window, int) and not 0 < window < self.max_position_embeddings),
            original: (self.rope_scaling or {}).get(original) in (None, settings.get(original)),
        }

    def to_dict(self) -> dict[str, Any]:
        """The contents of a config.json, in the spelling that transformers 4 and 5 both read."""
        return {"architectures": ["LlamaForCausalLM"], "model_type": "llama", **dataclasses.asdict(self)}


def as_list(ids: int | Sequence[int] | None) -> list[int]:
    """Token ids in any of the three forms that a config may give them."""
    if ids is None:
        return []
    return list(ids) if isinstance(ids, Sequence) and not isinstance(ids, str) else [ids]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= sys.float_info.max


def _unsupported(name: str, value: object) -> UnsupportedError:
    return UnsupportedError(f"LlamaConfig: {name}={value!r} is not supported")
