"""A training run's state as one file. docs/saving.md defines the format, which every later version reads."""

from __future__ import annotations

import dataclasses
import hashlib
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import lightgrad
from lightgrad.errors import FileFormatError, UnsupportedError
from lightgrad.models._config import LlamaConfig
from lightgrad.models._training import Recipe, Step, Trainer
from lightgrad.ops.arrays import Array
from lightgrad.ops.random import default_generator
from lightgrad.serialization import load, save
from lightgrad.tensor import Tensor

FORMAT = "lightgrad-checkpoint"
VERSION = 1
DTYPES = ("float32", "bfloat16")
_MOMENTS = ("exp_avg", "exp_avg_sq")
_HASHED_AT_ONCE = 1 << 20  # tokens


class Fingerprints(NamedTuple):
    """SHA-256 of what a run needs and its checkpoint does not hold."""

    tokens: str
    frozen_weights: str


def fingerprints_of(trainer: Trainer) -> Fingerprints:
    tokens = (
        part[start : start + _HASHED_AT_ONCE].astype("<u4")
        for part in (trainer.training_tokens, trainer.held_out_tokens)
        for start in range(0, len(part), _HASHED_AT_ONCE)
    )
    weights = dict(trainer.model.named_parameters())
    frozen = (weights[name].cpu().numpy() for name in sorted(weights) if name not in trainer.trained)
    return Fingerprints(_sha256(tokens), _sha256(frozen))


def _sha256(arrays: Iterable[Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    return digest.hexdigest()


def write_checkpoint(
    path: Path, trainer: Trainer, fingerprints: Fingerprints, options: dict[str, Any]
) -> None:
    """`options` is whatever else the caller needs to start the run again."""
    # Before the first step the weights follow from the seed and the model, so a run starts at little cost.
    trained = trainer.trained if trainer.history else {}
    states = {name: trainer.optimizer.state[weight] for name, weight in trained.items()}
    log = np.array([step[1:] for step in trainer.history], np.float64).reshape(-1, 3)
    checkpoint = {
        "format": FORMAT,
        "version": VERSION,
        "step": len(trainer.history),
        "recipe": dataclasses.asdict(trainer.recipe),
        "options": options,
        "config": trainer.model.config.to_dict(),
        "fingerprints": fingerprints._asdict(),
        "weights": trained,
        "optimizer": {name: {key: state[key] for key in _MOMENTS} for name, state in states.items()},
        "random": {"batches": trainer.batches.get_state(), "default": default_generator.get_state()},
        "log": lightgrad.from_numpy(log),
    }
    save(checkpoint, path)


class Checkpoint:
    """A checkpoint that has been read. It gives what the run was made from, and then its state."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._contents = contents = load(path)
        if not isinstance(contents, dict) or contents.get("format") != FORMAT:
            raise FileFormatError(f"{path} is not a checkpoint of `lightgrad train`")
        if isinstance(version := contents.get("version"), int) and version > VERSION:
            raise FileFormatError(
                f"{path} is a checkpoint of version {version}, and this lightgrad reads up to "
                f"version {VERSION}: upgrade lightgrad"
            )
        with self._blaming_the_file():
            if version != VERSION:
                raise ValueError(f"its version is {version!r}")
            self.recipe = _checked_recipe(contents["recipe"])
            self.options = dict(contents["options"])
            self.config = LlamaConfig.from_dict(contents["config"])
            self.fingerprints = Fingerprints(**contents["fingerprints"])

    @contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        try:
            yield
        except KeyError as error:
            raise FileFormatError(f"{self.path} is damaged: it lacks {error}") from error
        except (TypeError, ValueError, AttributeError, UnsupportedError) as error:
            raise FileFormatError(f"{self.path} is damaged: {error}") from error

    def move_into(self, trainer: Trainer) -> None:
        """Brings a new trainer to the saved step. The tensors are handed over, so that none is held twice."""
        contents, self._contents = self._contents, {}
        with self._blaming_the_file():
            step = contents["step"]
            if not 0 <= step <= self.recipe.steps:
                raise ValueError(f"it is at step {step} of {self.recipe.steps}")
            log = _checked("the log", contents["log"], (step, 3), lightgrad.float64)
            trainer.history = [Step(number, *row) for number, row in enumerate(log.tolist(), 1)]
            for name, weight in trainer.trained.items() if step else ():
                shape, dtype, device = tuple(weight.shape), weight.dtype, weight.device
                weight.data.copy_(_checked(name, contents["weights"].pop(name), shape, dtype))
                saved = contents["optimizer"].pop(name)
                moments = {key: _checked(f"{key} of {name}", saved[key], shape, dtype) for key in _MOMENTS}
                trainer.optimizer.state[weight] = {"step": step} | {
                    key: moment.to(device) for key, moment in moments.items()
                }
            if contents["weights"]:
                raise ValueError(f"the run does not train {next(iter(contents['weights']))}")
            trainer.batches.set_state(contents["random"]["batches"])
            default_generator.set_state(contents["random"]["default"])


def _checked(name: str, value: object, shape: tuple[int, ...], dtype: lightgrad.dtype) -> Tensor:
    if not isinstance(value, Tensor) or value.shape != shape or value.dtype is not dtype:
        raise ValueError(f"{name} must be a {dtype} tensor of shape {shape}")
    return value


def _checked_recipe(saved: dict[str, Any]) -> Recipe:
    for field in dataclasses.fields(Recipe):
        value = saved[field.name]
        if field.name == "dtype":
            is_valid = value in DTYPES
        else:
            lowest = 1 if field.name in ("steps", "batch_size", "context", "held_out") else 0
            kinds = (int,) if field.type == "int" else (int, float)
            is_valid = type(value) in kinds and lowest <= value < math.inf
        if not is_valid:
            raise ValueError(f"its {field.name} is {value!r}")
    return Recipe(**saved)
