"""LoRA adapters in the format of the peft library."""

from __future__ import annotations

import errno
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightgrad import nn
from lightgrad._core.kernels.devices import device as Device
from lightgrad._files.settings import read_json_object
from lightgrad.errors import ArgumentError, UnsupportedError
from lightgrad.models._config import as_list, is_number
from lightgrad.models._layers import Projection
from lightgrad.models._tokenizer import COMBINED_FILES, Tokenizer
from lightgrad.models._weights import ADAPTER_WEIGHTS, load_adapter_weights
from lightgrad.models.pretrained import ADAPTER_FILE, CONFIG_FILE, json_bytes, refuse_foreign, write_together
from lightgrad.tensor import Tensor

BASE = "base_model_name_or_path"
_LARGEST_RANK = 2**14
_DEFAULTS: dict[str, Any] = {
    "r": 8,
    "lora_alpha": 8,
    "lora_dropout": 0.0,
    "use_rslora": False,
    "target_modules": ["q_proj", "v_proj"],
    "exclude_modules": None,
    "layers_to_transform": None,
    "layers_pattern": None,
    "rank_pattern": {},
    "alpha_pattern": {},
}
# Other settings must be empty, or have one of these values. The other starts change the base's weights.
_ALLOWED: dict[str, list[object]] = {
    "peft_type": ["LORA"],
    "task_type": ["CAUSAL_LM"],
    "bias": ["none"],
    "init_lora_weights": [True, "gaussian", "eva", "orthogonal"],
}
_WITHOUT_EFFECT = (
    *(BASE, "revision", "auto_mapping", "inference_mode", "peft_version", "runtime_config", "eva_config"),
    *("megatron_core", "qalora_group_size", "fan_in_fan_out", "ensure_weight_tying"),
)


def read_settings(folder: Path) -> dict[str, Any]:
    """The settings of adapter_config.json that say what is adapted and how, and which base it is for."""
    path = folder / ADAPTER_FILE
    stored = read_json_object(path)
    for name, value in stored.items():
        if value and name not in (*_DEFAULTS, *_WITHOUT_EFFECT) and value not in _ALLOWED.get(name, []):
            raise UnsupportedError(
                f"{path}: {name}={value!r:.100} is not supported: merge the adapter with peft, or use peft "
                "under `lightgrad run`"
            )
    for name in (BASE, "revision"):
        if not isinstance(stored.get(name), str | None):
            raise ArgumentError(f"{path}: {name} must be a string or null, got {stored[name]!r:.100}")
    # Null means the default, except for the rank and alpha, where it is a fault.
    return {name: value for name, value in stored.items() if value is not None or name in ("r", "lora_alpha")}


def attach(model: nn.Module, given: Mapping[str, Any], source: object) -> dict[str, Any]:
    """Freezes the model, and adds peft's updates, without values. Returns the settings with defaults."""
    settings = {name: given.get(name, default) for name, default in _DEFAULTS.items()}
    try:
        plan = _plan(model, settings)
    except (ArgumentError, UnsupportedError) as error:
        raise type(error)(f"{source}: {error}") from None
    except (re.error, TypeError, AttributeError) as error:
        raise ArgumentError(f"{source}: a pattern or a list of modules is malformed: {error}") from None
    model.requires_grad_(False)
    for projection, rank, scale in plan:
        projection.add_lora(rank, scale, settings["lora_dropout"])
    return settings


def _plan(model: nn.Module, settings: Mapping[str, Any]) -> list[tuple[Projection, int, float]]:
    """Each adapted projection, with its rank and its scale."""
    if not is_number(dropout := settings["lora_dropout"]) or dropout > 1:
        raise ArgumentError(f"lora_dropout must be from 0 to 1, got {dropout!r:.100}")
    if not isinstance(settings["use_rslora"], bool):
        raise ArgumentError(f"use_rslora must be true or false, got {settings['use_rslora']!r:.100}")
    plan = []
    for name, module in model.named_modules():
        if not name or not _is_target(name, settings):
            continue
        if not isinstance(module, Projection) or name == "lm_head":
            raise UnsupportedError(f"target_modules names {name}, and only the layers' projections take LoRA")
        rank = _for_module(name, settings["rank_pattern"], settings["r"])
        alpha = _for_module(name, settings["alpha_pattern"], settings["lora_alpha"])
        if type(rank) is not int or not 0 < rank <= _LARGEST_RANK:
            raise ArgumentError(
                f"rank must be at least 1, an integer up to {_LARGEST_RANK}, got {rank!r:.50}"
            )
        if not is_number(alpha):
            raise ArgumentError(f"alpha must be finite and not negative, got {alpha!r:.100}")
        plan.append((module, rank, alpha / (math.sqrt(rank) if settings["use_rslora"] else rank)))
    if not plan:
        raise ArgumentError(
            f"target_modules={settings['target_modules']!r:.100} leaves no projection to adapt"
        )
    return plan


def _is_target(name: str, settings: Mapping[str, Any]) -> bool:
    targets, layers = settings["target_modules"], as_list(settings["layers_to_transform"])
    if _is_among(name, settings["exclude_modules"] or []):
        return False
    if isinstance(targets, str):
        return name.endswith("_proj") if targets.lower() == "all-linear" else _is_among(name, targets)
    if layers and name not in targets:
        lists = "|".join(map(str, as_list(settings["layers_pattern"]))) or r"\w+"
        if not (found := re.search(rf"\.(?:{lists})\.(\d+)\.", name)) or int(found[1]) not in layers:
            return False
    return _is_among(name, targets)


def _is_among(name: str, modules: str | list[str]) -> bool:
    """A string is a regular expression for whole names, and a list has their last parts."""
    if isinstance(modules, str):
        return bool(re.fullmatch(modules, name))
    return any(f".{name}".endswith(f".{module}") for module in modules)


def _for_module(name: str, patterns: Mapping[str, Any], default: Any) -> Any:
    return next((value for key, value in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", name)), default)


def _weights(model: nn.Module) -> dict[str, Tensor]:
    return {f"base_model.model.{name}.weight": x for name, x in model.named_parameters() if ".lora_" in name}


def load(model: nn.Module, folder: Path, device: Device) -> None:
    present = (folder / name for name in ADAPTER_WEIGHTS if (folder / name).is_file())
    if (path := next(present, None)) is None:
        raise FileNotFoundError(errno.ENOENT, "the adapter has no weights", str(folder / ADAPTER_WEIGHTS[0]))
    load_adapter_weights(path, _weights(model), device)


def shareable_name(base: str) -> str:
    """A hub id, or the way to a folder from the working directory, without the name of the user's home."""
    if not os.path.isabs(base):
        return base
    shared, home = Path(os.path.commonpath([base, Path.cwd()])), Path(os.path.expanduser("~"))
    for place in home, home.resolve():
        if Path(base).is_relative_to(place) and not shared.is_relative_to(place):
            return f"~/{Path(base).relative_to(place)}"
    return f"./{os.path.relpath(base)}" if shared.name else base


def write(model: nn.Module, settings: Mapping[str, Any], folder: Path, tokenizer: Tokenizer | None) -> None:
    if (folder / CONFIG_FILE).exists() and not (folder / ADAPTER_FILE).exists():
        raise ArgumentError(f"save_adapter: {folder} holds a model, which would then load with the adapter")
    files = tokenizer._files if tokenizer else {}
    if files:
        refuse_foreign("save_adapter", folder, COMBINED_FILES, files)
    described = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "inference_mode": True, **settings}
    write_together(
        folder, {**files, ADAPTER_FILE: json_bytes(described)}, ADAPTER_WEIGHTS[0], _weights(model)
    )
