"""`lightgrad generate`: continues a prompt with a byte-level model."""

import argparse
from pathlib import Path

import lightgrad
from lightgrad.cli._terminal import CommandError, number, seed, show
from lightgrad.models import Llama

BYTE_VALUES = 256
DEFAULT_PROMPT = "The "
DEFAULT_LENGTH = 400
DEFAULT_TEMPERATURE = 0.7


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Continue a prompt with a model that `lightgrad train` saved."
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the model's folder")
    add("--prompt", default=DEFAULT_PROMPT, help="the text to continue (default: %(default)r)")
    add(
        "--max-new-tokens",
        type=number(int, 0),
        default=DEFAULT_LENGTH,
        metavar="N",
        help="bytes to add (default: %(default)s)",
    )
    add(
        "--temperature",
        type=number(float, 0),
        default=DEFAULT_TEMPERATURE,
        metavar="T",
        help="0 always takes the likeliest byte (default: %(default)s)",
    )
    add("--seed", type=seed, default=0, metavar="S", help="another seed gives another text (default: 0)")


def run(options: argparse.Namespace) -> None:
    model = Llama.from_pretrained(options.folder)
    if model.config.vocab_size != BYTE_VALUES:
        raise CommandError(
            f"{options.folder} is not a byte-level model: it has {model.config.vocab_size} tokens, "
            f"not {BYTE_VALUES}"
        )
    lightgrad.manual_seed(options.seed)
    prompt = options.prompt.encode(errors="surrogateescape")
    show(continue_text(model, prompt, options.max_new_tokens, options.temperature))


def continue_text(
    model: Llama, prompt: bytes, length: int = DEFAULT_LENGTH, temperature: float = DEFAULT_TEMPERATURE
) -> str:
    """The prompt and `length` more bytes."""
    # A model knows no distance beyond its training context, so it writes a quarter of that at a time,
    # each time from the three quarters before.
    context = model.config.max_position_embeddings
    stride = max(1, context // 4)
    recalled = max(1, context - stride)
    text = bytearray(prompt)
    for done in range(0, length, stride):
        recent = list(text[-recalled:] or b"\n")
        count = min(stride, length - done)
        ids = model.generate(lightgrad.tensor([recent]), count, temperature, eos_token_id=[])
        text.extend(ids[0, len(recent) :].tolist())
    return text.decode(errors="replace")
