"""The options of `lightgrad train`, and where those that were not given come from."""

import argparse
import dataclasses
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lightgrad._core.kernels.devices import device as Device
from lightgrad.cli import _loading
from lightgrad.cli._numbers import count, number, seed
from lightgrad.cli._terminal import CommandError
from lightgrad.errors import DeviceError, FileFormatError
from lightgrad.models import CausalLM
from lightgrad.training.checkpoints import Checkpoint
from lightgrad.training.examples import Corpus, Examples
from lightgrad.training.trainer import DTYPES, LARGEST_COUNT, Recipe

WARM_UP_SHARE = 0.1
HELD_OUT_SHARE = 0.1

_DEFAULTS = {"seed": 0, "lora": 0, "dtype": "float32", "device": "cpu", "save_every": 100, "eval_files": []}
# More held-out tokens would slow the evaluation and hardly sharpen it.
_FROM_SCRATCH = {"lr": 3e-3, "batch_size": 8, "context": 128, "held_out_limit": 1 << 16}
_FINE_TUNING = {"batch_size": 4, "held_out_limit": 1 << 12}
_FEWEST_HELD_OUT = 16  # examples, however long, unless they are over HELD_OUT_SHARE
_FEW_RECORDS = 1000  # below this each may hold a fact that no other does, so none is held out
_FULL_LR, _LORA_LR = 5e-5, 1e-3
_WINDOW, _LONGEST_RECORD = 256, 2048  # the default context is the longest record's, within these
_FROM_SCRATCH_STEPS = 1000
_FINE_TUNING_PASSES = 2  # many more, and the model learns the text by heart
_FEWEST_STEPS, _FEWEST_STEPS_ON_RECORDS = 10, 60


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


_FILES = ("files", "eval_files")
# The options that a checkpoint stores beside the recipe, each with its check. A resumed run may change them.
_REMEMBERED: dict[str, Callable[[object], bool]] = {
    **dict.fromkeys(_FILES, lambda value: isinstance(value, list) and all(map(_is_argument, value))),
    "encoding": lambda value: value is None or _is_argument(value),
    "model": lambda value: value is None or _is_argument(value),
    "commit": lambda value: value is None or (isinstance(value, str) and bool(re.fullmatch(r"\w+", value))),
    "device": _is_device,
    "micro_batch_size": lambda value: value is None or _is_count(value),
    "gradient_checkpointing": lambda value: isinstance(value, bool | None),
    "save_every": _is_count,
}
_SOURCES = (*_FILES, "model", "commit")


def configure(parser: argparse.ArgumentParser) -> None:
    """No default is set here that a checkpoint could supply: None means that an option was not given."""
    parser.description = "Train a small byte-level Llama, or fine-tune a pretrained model, and save it."
    parser.set_defaults(commit=None)  # of a --model on the hub
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="FILE", help="text or JSON records (default: Python's manual)")
    add("--model", metavar="DIR_OR_ID", help="a model or an adapter to fine-tune (default: a new model)")
    _loading.add_source_options(parser)
    _loading.add_reading_options(parser)
    add("--out", type=Path, default="runs/model", metavar="DIR", help="where to save (default: %(default)s)")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--resume", action="store_true", help="go on from the checkpoint in DIR, with its options")
    either("--overwrite", action="store_true", help="replace a run that is already in DIR")

    group = parser.add_argument_group("what is learned")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    either("--epochs", type=count, metavar="N", help="shuffled passes (--model: 2, or more on little data)")
    either("--steps", type=count, metavar="N", help="optimizer steps (default for a new model: 1000)")
    either = group.add_mutually_exclusive_group().add_argument
    either("--held-out", type=number(float, 0, 1), metavar="SHARE", help="of the examples; 0 trains on all")
    either("--eval-file", dest="eval_files", action="append", type=Path, metavar="FILE", help="to hold out")
    add("--seed", type=seed, metavar="S", help="for the weights and the batches (default: 0)")
    add("--lr", type=number(float, 0), help="the peak rate (default: 3e-3; --model: 5e-5; --lora: 1e-3)")
    add("--batch-size", type=count, metavar="N", help="examples a step, in all (default: 8; --model: 4)")
    add(
        "--context",
        type=count,
        metavar="N",
        help="the most tokens in one (default: 128; --model: 256 to 2048)",
    )
    add("--lora", type=count, metavar="RANK", help="train low-rank updates of frozen weights")
    add("--lora-alpha", type=number(float, 0), metavar="A", help="scales them by A / RANK (default: RANK)")
    add("--dtype", choices=DTYPES, help="of the activations; trained weights stay float32 (default: float32)")

    add = parser.add_argument_group("how it is computed").add_argument
    add("--device", help="cpu or cuda (default: cpu)")
    add("--micro-batch-size", type=count, metavar="N", help="accumulate gradients, N examples at a time")
    add(
        "--gradient-checkpointing",
        action=argparse.BooleanOptionalAction,
        help="save memory by running each layer again in backward",
    )
    add("--save-every", type=count, metavar="N", help="steps between checkpoints (default: 100)")


def fill_in_defaults(options: argparse.Namespace) -> None:
    for name in ("lora", "quantize", "revision"):
        if getattr(options, name) and options.model is None:
            raise CommandError(f"--{name} is for a pretrained model: name one with --model")
    _fill_in(options, _DEFAULTS | (_FROM_SCRATCH if options.model is None else _FINE_TUNING))


def fill_in_lora(options: argparse.Namespace, model: CausalLM) -> None:
    """An adapter goes on with its own settings."""
    options.adapter = bool(model.lora_settings)
    if own := model.lora_settings:
        if options.lora not in (0, own["r"]) or options.lora_alpha not in (None, own["lora_alpha"]):
            raise CommandError(
                f"{options.model} is an adapter of rank {own['r']} and alpha {own['lora_alpha']:g}: "
                "leave out --lora and --lora-alpha to train it further"
            )
        options.lora, options.lora_alpha = own["r"], own["lora_alpha"]
    if not options.lora and (options.lora_alpha is not None or options.quantize):
        raise CommandError(f"--{'quantize' if options.quantize else 'lora-alpha'} needs --lora")
    _fill_in(options, {"lr": _LORA_LR if options.lora else _FULL_LR, "lora_alpha": float(options.lora)})


def fill_in_from(checkpoint: Checkpoint, options: argparse.Namespace) -> None:
    saved = checkpoint.options
    for name, is_valid in _REMEMBERED.items():
        if name not in saved or not is_valid(saved[name]):
            raise FileFormatError(f"{checkpoint.path} is damaged: its option {name} is missing or invalid")
    recipe = dataclasses.asdict(checkpoint.recipe)
    for name, value in recipe.items():
        if (given := getattr(options, name, None)) not in (None, value):
            raise CommandError(
                f"--resume cannot change --{name.replace('_', '-')} from {value or None} to {given}: "
                "leave it out, or start another run"
            )
    if options.model is not None and saved["model"] is None:
        raise CommandError("--resume cannot add --model to a run that started from a new model")
    if options.model in (None, saved["model"]) and options.revision is None:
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
    for kind, what in zip(_FILES, ("its text", "its --eval-file"), strict=True):
        setattr(options, kind, getattr(options, kind) or [find(name, what) for name in saved[kind]])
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
    saved |= {kind: [*map(relative, saved[kind])] for kind in _FILES}
    if options.model is not None and options.commit is None:
        saved["model"] = relative(Path(options.model))
    return saved


def context_for(options: argparse.Namespace, corpora: Sequence[Corpus], limit: int) -> int:
    longest = max(int(corpus.lengths.max(initial=_WINDOW)) for corpus in corpora)
    return options.context or min(longest, _LONGEST_RECORD, limit)


def recipe_for(
    options: argparse.Namespace, corpus: Corpus, examples: Examples, unit: str, day: int
) -> Recipe:
    has_records = len(corpus.records) > 0
    share = 0.0 if options.eval_files else options.held_out
    if share is None and has_records and len(examples) < _FEW_RECORDS:
        share = 0.0
    if share is None:
        if len(corpus.tokens) < (needed := 2 * (examples.context + 1)) and not has_records:
            raise CommandError(
                f"the text is too short: it has {len(corpus.tokens)} {unit}s, and holding some out needs "
                f"{needed}; add text, or pass a lower --context or --held-out 0"
            )
        enough = max(options.held_out_limit / examples.token_count(), _FEWEST_HELD_OUT / len(examples))
        share = min(HELD_OUT_SHARE, enough)
    if not (steps_per_pass := examples.split(share)[0].steps_per_pass(options.batch_size)):
        raise CommandError(f"--held-out {share:g} leaves nothing to train on")

    epochs = options.epochs or 0
    if not epochs and not options.steps and options.model is not None:
        fewest = _FEWEST_STEPS_ON_RECORDS if has_records else _FEWEST_STEPS
        epochs = max(_FINE_TUNING_PASSES, math.ceil(fewest / steps_per_pass))
    if (steps := epochs * steps_per_pass or options.steps or _FROM_SCRATCH_STEPS) > LARGEST_COUNT:
        raise CommandError(f"--epochs {epochs} is {steps:,} steps, and a run has {LARGEST_COUNT:,} at most")
    return Recipe(
        **{name: getattr(options, name) for name in ("seed", "batch_size", "lr", "lora", "adapter", "dtype")},
        steps=steps,
        epochs=epochs,
        warm_up=math.ceil(steps * WARM_UP_SHARE),
        context=examples.context,
        held_out=share,
        skip_long=bool(options.skip_long),
        day=day,
        lora_alpha=options.lora_alpha,
        quantize=options.quantize or "",
    )
