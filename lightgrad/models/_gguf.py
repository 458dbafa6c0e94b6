"""Writing a model as a GGUF file, for llama.cpp and Ollama."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from lightgrad._extras import require
from lightgrad._files import PathLike
from lightgrad._files.atomic import replacing
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import ArgumentError
from lightgrad.models import hub
from lightgrad.models._config import GELU, ModelConfig, is_number
from lightgrad.models._gguf_vocabulary import refusal, vocabulary_of
from lightgrad.models._model import CausalLM
from lightgrad.models._weights import open_weights
from lightgrad.ops.rope_tables import frequencies, spectrum_of
from lightgrad.tensor import Array, Tensor

FORMATS = ("q8_0", "q4_0", "f16", "bf16")
_BLOCK = 32  # weights that share a scale
_AT_ONCE = 1 << 22  # weights that are widened together
_RENAMED = {"mistral": "llama", "gemma3_text": "gemma3"}
# Of so many layers the last has no window. At this depth, scores are scaled as if heads split hidden_size.
_WINDOW_PERIOD, _DEPTH_OF_27B = {"gemma2": 2, "gemma3": 6}, {"gemma2": 46, "gemma3": 62}
_SAMPLING = {
    "temperature": "temp",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}


def export_gguf(
    folder_or_hub_id: PathLike,
    path: PathLike,
    quantize: str | None = None,
    *,
    revision: str | None = None,
    base: PathLike | None = None,
) -> int:
    """Writes what `from_pretrained` would load, a tensor at a time, with an adapter merged in.

    Returns the length of context that the file declares. Without `quantize`, no weight is rounded.
    """
    if quantize not in (None, *FORMATS):
        raise ArgumentError(f"export_gguf: quantize must be one of {', '.join(FORMATS)}, got {quantize!r}")
    gguf = require("gguf", "gguf", "writing a GGUF file")
    if Path(path).is_file():
        with open(path, "rb") as old:
            if old.read(4) not in (b"GGUF", b""):
                raise ArgumentError(f"cannot export to {path}: it exists, and is not a GGUF file")
    model = CausalLM.from_pretrained(folder_or_hub_id, revision=revision, base=base, _load_weights=False)
    config = model.config
    family = _RENAMED.get(config.model_type, config.model_type)
    settings = _settings(config, family)
    writer = gguf.GGUFWriter(None, family)
    for key, value in _metadata(model, family, settings).items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    if model.tokenizer and (templates := model.tokenizer.chat_templates):
        writer.add_chat_template([{"name": name, "template": text} for name, text in templates.items()])
    if (top_k := model.generation_settings.get("top_k", -1)) in range(config.vocab_size):
        writer.add_sampling_top_k(int(top_k))

    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    adapted = {f"{name}.weight": x for name, x in model._projections().items() if x.lora_scale is not None}
    folder = hub.locate(str(model.name_or_path), model.revision)
    with open_weights(folder) as stored, replacing(path) as temporary, no_grad():
        plan = []
        for name, weight, dtype, read in stored.readers_for(model):
            is_head = weight is model.lm_head.weight
            form = _format(weight, "F32" if name in adapted or dtype == "F64" else dtype, quantize, is_head)
            kind = gguf.GGMLQuantizationType[form]
            size = math.prod(gguf.quant_shape_to_byte_shape(weight.shape, kind))
            new_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
            writer.add_tensor_info(new_name, tuple(weight.shape), None, size, kind)
            plan.append((name, weight, kind, read))
        if divisors := _frequency_divisors(config):
            writer.add_tensor_info("rope_freqs.weight", (len(divisors),), np.float32, 4 * len(divisors))
        commonest = quantize.upper() if quantize else max(plan, key=lambda entry: entry[1].numel())[2].name
        writer.add_file_type(gguf.LlamaFileType["ALL_F32" if commonest == "F32" else f"MOSTLY_{commonest}"])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        try:
            writer.write_header_to_file(temporary)
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for name, _, kind, read in plan:
                values = read()
                if name in adapted:
                    values = adapted[name].update().add_(values)
                writer.write_tensor_data(_encoded(gguf, name, _arranged(name, values, config, family), kind))
            if divisors:
                writer.write_tensor_data(np.array(divisors, np.float32))
        finally:
            writer.close()
    return int(settings["context_length"])


def _metadata(model: CausalLM, family: str, settings: dict[str, Any]) -> dict[str, Any]:
    if model.tokenizer is None:
        raise ArgumentError(f"cannot export {model.name_or_path}: it has no tokenizer.json")
    vocabulary = vocabulary_of(model.tokenizer, model.config.vocab_size, model.special_tokens("eos"))
    sampling = {
        new: float(value)
        for old, new in _SAMPLING.items()
        if is_number(value := model.generation_settings.get(old, ""))
    }
    sections = {family: settings, "tokenizer.ggml": vocabulary, "general.sampling": sampling}
    return {f"{section}.{key}": value for section, keys in sections.items() for key, value in keys.items()}


def _settings(config: ModelConfig, family: str) -> dict[str, Any]:
    """The family's keys. llama.cpp takes much else for granted, which must then be so."""
    depth, heads = config.num_hidden_layers, config.num_attention_heads
    windows, period = [*map(config.window_of, range(depth))], _WINDOW_PERIOD.get(family)
    scalar = config.hidden_size // heads if _DEPTH_OF_27B.get(family) == depth else config.head_dim
    is_gemma, scaling = family.startswith("gemma"), config.rope_scaling or {}
    rope = scaling.get("rope_type")
    usual_yarn = (("beta_fast", 32), ("beta_slow", 1), ("truncate", True))
    for name, differs in {
        "hidden_act": (config.hidden_act == GELU) != is_gemma,
        "attention_bias": config.attention_bias and family != "llama",
        "head_dim": family == "qwen2" and heads * config.head_dim != config.hidden_size,
        "tie_word_embeddings": is_gemma and not config.tie_word_embeddings,
        "query_pre_attn_scalar": (config.query_pre_attn_scalar or config.head_dim) != scalar,
        "attn_logit_softcapping": family == "gemma2" and not config.attn_logit_softcapping,
        "final_logit_softcapping": family == "gemma2" and not config.final_logit_softcapping,
        "layer_types": period and any(bool(x) != bool((i + 1) % period) for i, x in enumerate(windows)),
        "rope_scaling": (rope == "llama3" and family != "llama")
        or (rope == "yarn" and (is_gemma or any(scaling.get(k) not in (None, x) for k, x in usual_yarn))),
    }.items():
        if differs:
            raise refusal(f"this {config.model_type} model's {name}={getattr(config, name)!r}")

    settings: dict[str, Any] = {
        "vocab_size": config.vocab_size,
        # The other families have no window there, so they are right only as far as it reaches.
        "context_length": min(filter(None, [config.max_position_embeddings, *([] if period else windows)])),
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "block_count": depth,
        "attention.head_count": heads,
        "attention.head_count_kv": config.num_key_value_heads,
        **dict.fromkeys(("attention.key_length", "attention.value_length"), config.head_dim),
        "attention.sliding_window": period and config.sliding_window,
        "rope.dimension_count": config.head_dim,
    }
    floats = {
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "attn_logit_softcapping": config.attn_logit_softcapping,
        "final_logit_softcapping": config.final_logit_softcapping,
        "rope.freq_base": config.rope_theta,
        "rope.freq_base_swa": config.rope_local_base_freq,
    }
    if rope in ("linear", "yarn"):
        settings["rope.scaling.type"], floats["rope.scaling.factor"] = rope, scaling["factor"]
    if rope == "yarn":
        amplitude = frequencies(spectrum_of(config.head_dim, config.rope_theta, scaling))[1]
        floats["rope.scaling.attn_factor"] = amplitude / (1 + 0.1 * math.log(max(scaling["factor"], 1)))
        settings["rope.scaling.original_context_length"] = int(scaling["original_max_position_embeddings"])
    settings |= {key: float(value) for key, value in floats.items() if value is not None}
    return {key: value for key, value in settings.items() if value is not None}


def _frequency_divisors(config: ModelConfig) -> list[float]:
    """Llama 3's scaling has no keys, but a tensor."""
    if (config.rope_scaling or {}).get("rope_type") != "llama3":
        return []
    plain, scaled = (
        frequencies(spectrum_of(config.head_dim, config.rope_theta, x))[0]
        for x in (None, config.rope_scaling)
    )
    return list(plain / scaled)


def _format(weight: Tensor, stored: str, quantize: str | None, is_head: bool) -> str:
    """llama.cpp's choices. Where it can it gives a 4-bit model's head Q6_K, which `gguf` cannot write."""
    if weight.ndim == 1:
        return "F32"
    if quantize not in ("q8_0", "q4_0"):
        return (quantize or stored).upper()
    return "F16" if weight.shape[1] % _BLOCK else "Q8_0" if is_head else quantize.upper()


def _arranged(name: str, values: Tensor, config: ModelConfig, family: str) -> Tensor:
    if config.offsets_norms and name.endswith("norm.weight"):
        return values.float() + 1
    if family == "llama" and name.split(".")[-2] in ("q_proj", "k_proj"):
        # There RoPE turns neighbours together, and here the two halves of a head.
        return values.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).reshape(values.shape)
    return values


def _encoded(gguf: Any, name: str, values: Tensor, kind: Any) -> Array:
    parts = []
    for rows in values.split(max(_AT_ONCE // values[0].numel(), 1)):
        try:
            with np.errstate(over="raise"):
                if not rows.isfinite().all():
                    raise FloatingPointError
                parts.append(gguf.quantize(rows.float().contiguous().numpy(), kind))
        except FloatingPointError:
            raise ArgumentError(f"cannot export {name}: it has values not finite in {kind.name}") from None
    return np.concatenate(parts)
