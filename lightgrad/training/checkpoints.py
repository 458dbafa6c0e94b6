"""A training run's state as one file. docs/saving.md defines the format, which every later version reads."""

from __future__ import annotations

import dataclasses
import datetime
import hashlib
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightgrad._core.interop import from_numpy
from lightgrad._core.kernels import dtypes
from lightgrad.errors import FileFormatError, UnsupportedError
from lightgrad.models import ByteTokenizer, CausalLM, ModelConfig
from lightgrad.serialization._native import load, save
from lightgrad.tensor import Array, Tensor
from lightgrad.training.examples import Corpus
from lightgrad.training.trainer import (
    DTYPES,
    LARGEST_COUNT,
    LARGEST_SEED,
    QUANTIZED_FORMATS,
    Recipe,
    Step,
    Trainer,
)

FORMAT = "lightgrad-checkpoint"
VERSION = 3
_MOMENTS = ("exp_avg", "exp_avg_sq")
_HASHED_AT_ONCE = 1 << 20  # tokens
_LARGEST_NEW_MODEL = 1 << 24  # parameters; at step 0 there are no weights to vouch for the config

# The lowest and the highest value of a recipe's numbers. The rest are finite and not negative.
_RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("steps", "batch_size", "context"), (1, LARGEST_COUNT)),
    **dict.fromkeys(("warm_up", "lora", "epochs", "held_out_tail"), (0, LARGEST_COUNT)),
    **dict.fromkeys(("beta1", "beta2"), (0, 1 - 2**-53)),
    "seed": (0, LARGEST_SEED),
    "held_out": (0, 1),
    "day": (0, datetime.date.max.toordinal()),
}
_CHOICES = {"dtype": (*DTYPES,), "quantize": ("", *QUANTIZED_FORMATS)}


class Fingerprints(NamedTuple):
    """SHA-256 of what a run needs and its checkpoint does not hold."""

    tokens: str
    frozen_weights: str


def sha256_of(corpora: Sequence[Corpus]) -> str:
    return _sha256(
        part[start : start + _HASHED_AT_ONCE].astype("<u4")
        for corpus in corpora
        for part in (corpus.tokens, corpus.is_prompt, corpus.records)
        for start in range(0, len(part), _HASHED_AT_ONCE)
    )


def fingerprints_of(trainer: Trainer, corpora: Sequence[Corpus]) -> Fingerprints:
    weights = dict(trainer.model.named_parameters())
    frozen = (weights[name].cpu().numpy() for name in sorted(weights) if name not in trainer.trained)
    return Fingerprints(sha256_of(corpora), _sha256(frozen))


def _sha256(arrays: Iterable[Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    return digest.hexdigest()


def write_checkpoint(
    path: Path, trainer: Trainer, fingerprints: Fingerprints, options: dict[str, Any], finished: bool = False
) -> None:
    """`options` is whatever else the caller needs to start the run again.

    A `finished` run has exported its model, and its folder may be shared. So it keeps no path.
    """
    # Before the first step the weights follow from the seed and the model, so a run starts at little cost.
    trained = trainer.trained if trainer.history else {}
    states = {} if finished else {name: trainer.optimizer.state[weight] for name, weight in trained.items()}
    if finished:
        options = options | {name: [""] * len(options[name]) for name in ("files", "eval_files")}
        if options["model"] and not options["commit"]:
            options["model"] = ""
    log = np.array([step[1:] for step in trainer.history], np.float64).reshape(-1, 3)
    checkpoint = {
        "format": FORMAT,
        "version": VERSION,
        "step": len(trainer.history),
        "finished": finished,
        "recipe": dataclasses.asdict(trainer.recipe),
        "options": options,
        "config": trainer.model.config.to_dict(),
        "fingerprints": fingerprints._asdict(),
        "weights": {name: weight.detach() for name, weight in trained.items()},
        "optimizer": {name: {key: state[key] for key in _MOMENTS} for name, state in states.items()},
        "log": from_numpy(log),
    }
    save(checkpoint, path)


def _from_version_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Such a run keeps its rounded frozen weights, and the ids of tokenizer.json alone."""
    recipe = _field(saved, "recipe", dict)
    return saved | {
        "finished": False,
        "recipe": recipe | {"round_frozen": bool(recipe["lora"]), "tokenizer_settings": False},
        "options": _field(saved, "options", dict) | {"commit": None},
    }


def _from_version_2(saved: dict[str, Any]) -> dict[str, Any]:
    """Such a run goes on in shuffled passes. It still holds out its text's end, which it has never seen."""
    recipe = _field(saved, "recipe", dict)
    added = {"epochs": 0, "skip_long": False, "day": 0, "adapter": False, "quantize": ""}
    return saved | {
        "recipe": recipe | added | {"held_out": 0.0, "held_out_tail": recipe["held_out"]},
        "options": _field(saved, "options", dict) | {"eval_files": []},
    }


class Checkpoint:
    """A checkpoint that has been read, and found to agree with itself before anything is made from it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._written_at = path.stat().st_mtime_ns
        saved = load(path)
        if not isinstance(saved, dict) or saved.get("format") != FORMAT:
            raise FileFormatError(f"{path} is not a checkpoint of `lightgrad train`")
        if isinstance(version := saved.get("version"), int) and version > VERSION:
            raise FileFormatError(
                f"{path} is a checkpoint of version {version}, and this lightgrad reads up to "
                f"version {VERSION}: upgrade lightgrad"
            )
        with self._blaming_the_file():
            if (version := _field(saved, "version", int)) < 1:
                raise ValueError(f"its version is {version}")
            for upgrade in (_from_version_1, _from_version_2)[version - 1 :]:
                saved = upgrade(saved)
            self.finished: bool = _field(saved, "finished", bool)
            self.options: dict[str, Any] = _field(saved, "options", dict)
            self.config = ModelConfig.from_dict(_field(saved, "config", dict))
            self.recipe = _checked_recipe(_field(saved, "recipe", dict), self.config)
            hashes = _field(saved, "fingerprints", dict)
            self.fingerprints = Fingerprints(*(_field(hashes, name, str) for name in Fingerprints._fields))
            self._history = _checked_history(saved, self.recipe)
            if self.finished and len(self._history) < self.recipe.steps:
                raise ValueError(f"it is finished at step {len(self._history)} of {self.recipe.steps}")
            self._weights: dict[str, Tensor] = _field(saved, "weights", dict)
            self._moments: dict[str, dict[str, Tensor]] = _field(saved, "optimizer", dict)
            self._check_weights_early()

    def is_current(self) -> bool:
        """False once the file has been replaced."""
        return self.path.exists() and self.path.stat().st_mtime_ns == self._written_at

    @contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        try:
            yield
        except KeyError as error:
            raise FileFormatError(f"{self.path} is damaged: it lacks {error}") from error
        except (ValueError, UnsupportedError) as error:
            raise FileFormatError(f"{self.path} is damaged: {error!s:.300}") from error

    def _check_weights_early(self) -> None:
        shapes = CausalLM.trained_shapes(self.config, self.recipe.lora)
        if self.options.get("model") is None:
            size = sum(map(math.prod, shapes.values()))
            if self.recipe.lora or self.config.vocab_size != ByteTokenizer.vocab_size:
                raise ValueError("it names no model, and is not the training of a new byte-level one")
            if not self._history and size > _LARGEST_NEW_MODEL:
                raise ValueError(f"its config calls for a new model of {size:,} parameters")
        if not self.recipe.adapter:  # which decides for itself what it adapts
            self._check_weights(shapes)

    def _check_weights(self, shapes: dict[str, tuple[int, ...]]) -> None:
        if not self._history:
            shapes = {}
        for name, shape in shapes.items():
            _check_tensor(name, self._weights[name], shape, dtypes.float32)
            for key in () if self.finished else _MOMENTS:
                _check_tensor(
                    f"{key} of {name}", _field(self._moments, name, dict)[key], shape, dtypes.float32
                )
        for name in (*self._weights, *self._moments):
            if name not in shapes:
                raise ValueError(f"the run does not train {name}")

    def move_into(self, trainer: Trainer) -> None:
        """Brings a new trainer of the same config, recipe and tokens to the saved step.

        The tensors are handed over, so that none is held twice.
        """
        with self._blaming_the_file():
            self._check_weights({name: tuple(weight.shape) for name, weight in trainer.trained.items()})
            if not len(trainer.examples):
                raise ValueError("what it holds out leaves no example")
        trainer.history = self._history
        for name, weight in trainer.trained.items() if self._history else ():
            weight.data.copy_(self._weights.pop(name))
            if moments := self._moments.pop(name, None):
                trainer.optimizer.state[weight] = {"step": len(self._history)} | {
                    key: moments[key].to(weight.device) for key in _MOMENTS
                }


def _field(saved: dict[str, Any], name: str, kind: type) -> Any:
    if not isinstance(saved[name], kind) or (kind is int and isinstance(saved[name], bool)):
        raise ValueError(f"its {name} has the type {type(saved[name]).__name__}, not {kind.__name__}")
    return saved[name]


def _check_tensor(name: str, value: object, shape: tuple[int, ...], dtype: dtypes.dtype) -> None:
    if not isinstance(value, Tensor) or value.shape != shape or value.dtype is not dtype:
        raise ValueError(f"{name} must be a {dtype} tensor of shape {shape}")


def _checked_recipe(saved: dict[str, Any], config: ModelConfig) -> Recipe:
    kinds = {field.name: field.type for field in dataclasses.fields(Recipe)}
    for name in saved:
        if name not in kinds:
            raise ValueError(f"its recipe has the unknown field {name!r}")
    for name, kind in kinds.items():
        value = saved[name]
        if name in _CHOICES:
            is_valid = isinstance(value, str) and value in _CHOICES[name]
        elif kind == "bool":
            is_valid = isinstance(value, bool)
        else:
            lowest, highest = _RANGES.get(name, (0, sys.float_info.max))
            is_valid = (
                type(value) in ((int,) if kind == "int" else (int, float)) and lowest <= value <= highest
            )
        if not is_valid:
            raise ValueError(f"its {name} is {value!r}")
    recipe = Recipe(**saved)
    if recipe.context > config.max_position_embeddings:
        raise ValueError(
            f"its context is {recipe.context}, and its model takes {config.max_position_embeddings}"
        )
    if 0 < recipe.held_out_tail <= recipe.context:
        raise ValueError(
            f"it holds out {recipe.held_out_tail} tokens, and a window has {recipe.context + 1} tokens"
        )
    if recipe.lora and not recipe.lora_alpha and not recipe.adapter:
        raise ValueError(f"its lora is {recipe.lora}, but its lora_alpha is 0")
    return recipe


def _checked_history(saved: dict[str, Any], recipe: Recipe) -> list[Step]:
    step, log = _field(saved, "step", int), saved["log"]
    if not 0 <= step <= recipe.steps:
        raise ValueError(f"it is at step {step} of {recipe.steps}")
    _check_tensor("the log", log, (step, 3), dtypes.float64)
    if not log.isfinite().all():
        raise ValueError("the log has numbers that are not finite")
    return [Step(number, *row) for number, row in enumerate(log.tolist(), 1)]
