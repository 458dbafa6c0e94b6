"""`lightgrad train`: trains a small byte-level Llama from scratch."""

import argparse
import json
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import lightgrad
from lightgrad.cli._generate import BYTE_VALUES, continue_text
from lightgrad.cli._terminal import CommandError, number, seed, show
from lightgrad.cli._text import python_manual, read_texts
from lightgrad.models import Llama, LlamaConfig
from lightgrad.models._pretrained import CONFIG_FILE, WEIGHTS_FILE
from lightgrad.nn.utils import clip_grad_norm_
from lightgrad.optim import AdamW

Bytes: TypeAlias = NDArray[np.uint8]

LOG_FILE = "log.jsonl"
CONTEXT = 128
WINDOW = CONTEXT + 1  # each of CONTEXT bytes predicts the one after it
BATCH_SIZE = 8
MAX_GRAD_NORM = 1.0
WARM_UP_SHARE = 0.1
HELD_OUT_SHARE = 0.1
HELD_OUT_LIMIT = 1 << 16  # bytes; more would slow the evaluation and hardly sharpen it
SAMPLE_PROMPT_LENGTH = 32

SMALL_LLAMA = LlamaConfig(
    vocab_size=BYTE_VALUES,
    hidden_size=128,
    intermediate_size=384,
    num_hidden_layers=4,
    num_attention_heads=4,
    num_key_value_heads=2,
    max_position_embeddings=CONTEXT,
    tie_word_embeddings=True,
    bos_token_id=None,
    eos_token_id=None,
)


class Step(NamedTuple):
    """One line of the log."""

    step: int
    loss: float
    lr: float
    grad_norm: float


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Train a small byte-level Llama on text, and save it."
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="TEXT_FILE", help="default: the manual that ships with Python")
    add("--steps", type=number(int, 1), default=1000, metavar="N", help="optimizer steps (default: 1000)")
    add("--seed", type=seed, default=0, metavar="S", help="for the weights and the batches (default: 0)")
    add("--out", type=Path, default="runs/model", metavar="DIR", help="where to save (default: %(default)s)")
    add("--lr", type=number(float, 0), default=3e-3, help="the peak learning rate (default: %(default)s)")
    add("--encoding", metavar="NAME", help="of files without a byte-order mark (default: UTF-8)")
    add("--overwrite", action="store_true", help="replace a run that is already in DIR")


def run(options: argparse.Namespace) -> None:
    text = read_texts(options.files, options.encoding) if options.files else python_manual()
    training, held_out = split(np.frombuffer(text, np.uint8))
    claim_folder(options.out, options.overwrite)

    lightgrad.manual_seed(options.seed)
    model = Llama(SMALL_LLAMA)
    size = sum(parameter.numel() for parameter in model.parameters())
    show(f"training {size:,} parameters on {len(training):,} bytes, with {len(held_out):,} more held out")
    steps = optimize(model, training, options.steps, options.lr, options.seed)
    record(steps, options.steps, options.out / LOG_FILE)

    loss = evaluate(model, held_out)
    check_finite("the held-out loss", loss)
    model.save_pretrained(options.out)
    show(f"held-out loss: {loss:.4f} nats per byte")
    show(f"saved the model in {options.out}")
    prompt = held_out[:SAMPLE_PROMPT_LENGTH].tobytes().decode(errors="ignore").encode()  # whole characters
    show(f"sample:\n{continue_text(model, prompt)}")


def split(text: Bytes) -> tuple[Bytes, Bytes]:
    """The text to train on, and its end, which is held out."""
    if len(text) < 2 * WINDOW:
        raise CommandError(
            f"the text is too short: it has {len(text)} bytes, and training needs {2 * WINDOW}"
        )
    held_out = max(WINDOW, min(int(len(text) * HELD_OUT_SHARE), HELD_OUT_LIMIT))
    return text[:-held_out], text[-held_out:]


def claim_folder(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise CommandError(f"--out needs a folder, but {folder} is a file")
    found = [name for name in (WEIGHTS_FILE, CONFIG_FILE, LOG_FILE) if (folder / name).exists()]
    if found and not overwrite:
        raise CommandError(
            f"{folder} already holds a run ({found[0]}): choose another --out, or pass --overwrite"
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / LOG_FILE).touch(exist_ok=overwrite)  # of two runs that start together, one stops here


def windows(text: Bytes, starts: NDArray[np.int64]) -> lightgrad.Tensor:
    """Ids (len(starts), WINDOW)."""
    return lightgrad.from_numpy(text[starts[:, None] + np.arange(WINDOW)].astype(np.int64))


def schedule(step: int, steps: int) -> float:
    """The share of the peak learning rate at a step from 1 to `steps`: a ramp up, then half a cosine."""
    warm_up = math.ceil(steps * WARM_UP_SHARE)
    if step <= warm_up:
        return step / warm_up
    return (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up + 1))) / 2


def optimize(model: Llama, text: Bytes, steps: int, peak_lr: float, seed: int) -> Iterator[Step]:
    parameters = list(model.parameters())
    optimizer = AdamW(parameters, lr=peak_lr)
    rng = np.random.default_rng(seed)
    for step in range(1, steps + 1):
        ids = windows(text, rng.integers(len(text) - WINDOW + 1, size=BATCH_SIZE))
        loss = model.loss(ids, ids)
        check_finite(f"the loss at step {step}", loss.item())
        optimizer.zero_grad()
        loss.backward()
        grad_norm = clip_grad_norm_(parameters, MAX_GRAD_NORM).item()
        check_finite(f"the gradient's norm at step {step}", grad_norm)
        lr = optimizer.param_groups[0]["lr"] = peak_lr * schedule(step, steps)
        optimizer.step()
        yield Step(step, loss.item(), lr, grad_norm)


def check_finite(what: str, value: float) -> None:
    if not math.isfinite(value):
        raise CommandError(f"training diverged: {what} is {value}; no model was saved; try a lower --lr")


def record(steps: Iterator[Step], total: int, log_path: Path) -> None:
    """Runs the steps, with a progress bar and a line in the log for each."""
    started = time.perf_counter()
    # Away from a terminal every refresh of the bar stays in the output, so they are rare there.
    interval = 0.1 if sys.stderr.isatty() else 5.0
    with log_path.open("w", buffering=1) as log, tqdm(total=total, unit="step", mininterval=interval) as bar:
        for step in steps:
            log.write(json.dumps(step._asdict()) + "\n")
            speed = step.step * BATCH_SIZE * CONTEXT / (time.perf_counter() - started)
            bar.set_postfix_str(f"loss {step.loss:.3f}, {speed:,.0f} tokens/s", refresh=False)
            bar.update()


def evaluate(model: Llama, text: Bytes) -> float:
    """The mean loss over consecutive windows of the text."""
    starts = np.arange(0, len(text) - WINDOW + 1, CONTEXT)
    total = 0.0
    with lightgrad.no_grad():
        for first in range(0, len(starts), BATCH_SIZE):
            ids = windows(text, starts[first : first + BATCH_SIZE])
            total += model.loss(ids, ids).item() * len(ids)
    return total / len(starts)
