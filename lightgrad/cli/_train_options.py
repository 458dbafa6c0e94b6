"""The options of `lightgrad train`, and where those that were not given come from."""

import argparse
import dataclasses
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightgrad._core.kernels.devices import device as Device
from lightgrad.cli._numbers import count, number, seed
from lightgrad.cli._terminal import CommandError
from lightgrad.errors import DeviceError, FileFormatError
from lightgrad.models import LlamaConfig
from lightgrad.training.checkpoints import Checkpoint
from lightgrad.training.trainer import DTYPES, Recipe

WARM_UP_SHARE = 0.1
HELD_OUT_SHARE = 0.1

_DEFAULTS = {"seed": 0, "lora": 0, "dtype": "float32", "device": "cpu", "save_every": 100}
# More held-out tokens would slow the evaluation and hardly sharpen it.
_FROM_SCRATCH = {"steps": 1000, "lr": 3e-3, "batch_size": 8, "context": 128, "held_out_limit": 1 << 16}
_FINE_TUNING = {"lr": 5e-5, "batch_size": 4, "context": 256, "held_out_limit": 1 << 12}
_LORA_LR = 1e-3
_FINE_TUNING_PASSES = 2  # over the text, by default; many more, and the model learns it by heart


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def _is_argument(value: object) -> bool:
    """True for a string that a command line can hold."""
    try:
        return isinstance(value, str) and b"\0" not in os.fsencode(value)
    except UnicodeEncodeError:
        return False


def _is_device(value: object) -> bool:
    try:
        return isinstance(value, str) and bool(Device(value))
    except DeviceError:
        return False


# The options that a checkpoint stores beside the recipe, each with its check. A resumed run may change them.
_REMEMBERED: dict[str, Callable[[object], bool]] = {
    "files": lambda value: isinstance(value, list) and all(map(_is_argument, value)),
    "encoding": lambda value: value is None or _is_argument(value),
    "model": lambda value: value is None or _is_argument(value),
    "commit": lambda value: value is None or (isinstance(value, str) and bool(re.fullmatch(r"\w+", value))),
    "device": _is_device,
    "micro_batch_size": lambda value: value is None or _is_count(value),
    "gradient_checkpointing": lambda value: isinstance(value, bool | None),
    "save_every": _is_count,
}
_SOURCES = ("files", "model", "commit")


def configure(parser: argparse.ArgumentParser) -> None:
    """No default is set here that a checkpoint could supply: None means that an option was not given."""
    parser.description = "Train a small byte-level Llama on text, or fine-tune a pretrained one, and save it."
    parser.set_defaults(commit=None)  # of a --model on the hub
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="TEXT_FILE", help="default: the manual that ships with Python")
    add("--encoding", metavar="NAME", help="of files without a byte-order mark (default: UTF-8)")
    add(
        "--model",
        metavar="DIR_OR_ID",
        help="a folder or a Hugging Face id to fine-tune (default: a new model)",
    )
    add("--out", type=Path, default="runs/model", metavar="DIR", help="where to save (default: %(default)s)")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--resume", action="store_true", help="go on from the checkpoint in DIR, with its options")
    either("--overwrite", action="store_true", help="replace a run that is already in DIR")

    add = parser.add_argument_group("what is learned").add_argument
    add("--steps", type=count, metavar="N", help="default: 1000; with --model, two passes over the text")
    add("--seed", type=seed, metavar="S", help="for the weights and the batches (default: 0)")
    add("--lr", type=number(float, 0), help="the peak rate (default: 3e-3; --model: 5e-5; --lora: 1e-3)")
    add(
        "--batch-size",
        type=count,
        metavar="N",
        help="windows a step, over all ranks (default: 8; --model: 4)",
    )
    add("--context", type=count, metavar="N", help="tokens in a window (default: 128; --model: 256)")
    add("--lora", type=count, metavar="RANK", help="train low-rank updates of frozen weights")
    add("--lora-alpha", type=number(float, 0), metavar="A", help="scales them by A / RANK (default: RANK)")
    add("--dtype", choices=DTYPES, help="of the activations; trained weights stay float32 (default: float32)")

    add = parser.add_argument_group("how it is computed").add_argument
    add("--device", help="cpu or cuda (default: cpu)")
    add("--micro-batch-size", type=count, metavar="N", help="accumulate gradients, N windows at a time")
    add(
        "--gradient-checkpointing",
        action=argparse.BooleanOptionalAction,
        help="save memory by running each layer again in backward",
    )
    add("--save-every", type=count, metavar="N", help="steps between checkpoints (default: 100)")


def fill_in_defaults(options: argparse.Namespace) -> None:
    if options.lora and options.model is None:
        raise CommandError("--lora adapts a pretrained model: name one with --model")
    if options.lora_alpha is not None and not options.lora:
        raise CommandError("--lora-alpha needs --lora")
    if options.lora:
        _fill_in(options, {"lr": _LORA_LR, "lora_alpha": float(options.lora)})
    _fill_in(options, _DEFAULTS | (_FROM_SCRATCH if options.model is None else _FINE_TUNING))


def fill_in_from(checkpoint: Checkpoint, options: argparse.Namespace) -> None:
    saved = checkpoint.options
    for name, is_valid in _REMEMBERED.items():
        if name not in saved or not is_valid(saved[name]):
            raise FileFormatError(f"{checkpoint.path} is damaged: its option {name} is missing or invalid")
    recipe = dataclasses.asdict(checkpoint.recipe)
    for name, value in recipe.items():
        if (given := getattr(options, name, None)) not in (None, value):
            raise CommandError(
                f"--resume cannot change --{name.replace('_', '-')} from {value} to {given}: "
                "leave it out, or start another run"
            )
    if options.model is not None and saved["model"] is None:
        raise CommandError("--resume cannot add --model to a run that started from a new model")
    if options.model in (None, saved["model"]):
        options.commit = saved["commit"]
    _fill_in(options, recipe | {name: saved[name] for name in _REMEMBERED if name not in _SOURCES})


def find_sources(checkpoint: Checkpoint, options: argparse.Namespace) -> None:
    """Fills in the text and the model, unless they were named again."""

    def find(name: str, what: str) -> Path:
        if not name:
            raise CommandError(f"the run has finished, and keeps no paths: to export it again, name {what}")
        path = Path(os.path.normpath(options.out.resolve() / name))
        if not path.exists():
            raise CommandError(f"cannot resume {checkpoint.path}: {path} is gone; name {what} again")
        return path

    saved = checkpoint.options
    options.files = options.files or [find(name, "its text") for name in saved["files"]]
    if options.model is None and (model := saved["model"]) is not None:
        is_folder = not model or model.startswith((".", "/"))
        options.model = str(find(model, "its --model")) if is_folder else model


def _fill_in(options: argparse.Namespace, values: dict[str, Any]) -> None:
    for name, value in values.items():
        if getattr(options, name, None) is None:
            setattr(options, name, value)


def remembered(options: argparse.Namespace) -> dict[str, Any]:
    """What resuming needs. Paths lead from the run's folder, so they move with it and reveal less."""

    def relative(path: Path) -> str:
        path = path.absolute()  # "." has no name of its own
        return os.path.join(".", os.path.relpath(path.parent.resolve() / path.name, options.out.resolve()))

    saved = {name: getattr(options, name) for name in _REMEMBERED}
    saved["files"] = [relative(path) for path in options.files]
    if options.model is not None and options.commit is None:
        saved["model"] = relative(Path(options.model))
    return saved


def recipe_for(options: argparse.Namespace, token_count: int, unit: str, config: LlamaConfig) -> Recipe:
    window = options.context + 1
    if options.context > config.max_position_embeddings:
        raise CommandError(
            f"the model takes {config.max_position_embeddings} tokens at most, and a window has "
            f"{options.context}: pass a lower --context"
        )
    if token_count < 2 * window:
        raise CommandError(
            f"the text is too short: it has {token_count} {unit}s, and training needs {2 * window}; "
            "add text, or pass a lower --context"
        )
    held_out = max(window, min(int(token_count * HELD_OUT_SHARE), options.held_out_limit))
    steps_per_pass = (token_count - held_out) / (options.batch_size * options.context)
    steps = options.steps or min(max(math.ceil(_FINE_TUNING_PASSES * steps_per_pass), 10), 1000)
    return Recipe(
        steps=steps,
        seed=options.seed,
        batch_size=options.batch_size,
        context=options.context,
        held_out=held_out,
        lr=options.lr,
        warm_up=math.ceil(steps * WARM_UP_SHARE),
        lora=options.lora,
        lora_alpha=options.lora_alpha or 0.0,
        dtype=options.dtype,
    )
