"""`lightgrad generate`: continues a prompt, and prints the text as it comes."""

import argparse
import shlex
from collections.abc import Mapping
from typing import Any

from lightgrad.cli._loading import add_model_options, load_model
from lightgrad.cli._numbers import number, seed
from lightgrad.cli._terminal import show, show_note
from lightgrad.models import CausalLM, Tokenizer, stream_text

DEFAULT_LENGTH = 400
DEFAULT_TEMPERATURE = 0.7


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Continue a prompt with a model that `lightgrad train` saved, or a pretrained one."
    parser.add_argument("--prompt", default="The ", help="the text to continue (default: %(default)r)")
    add_sampling_options(parser, DEFAULT_LENGTH, DEFAULT_TEMPERATURE)
    add_model_options(parser)


def add_sampling_options(parser: argparse.ArgumentParser, length: int, temperature: float) -> None:
    add = parser.add_argument
    add(
        "--max-new-tokens",
        type=number(int, 0),
        metavar="N",
        help=f"tokens to add, unless the model stops first (default: the model's, or {length})",
    )
    add(
        "--temperature",
        type=number(float, 0),
        metavar="T",
        help=f"0 always takes the likeliest token (default: the model's, or {temperature})",
    )
    add("--top-k", type=number(int, 0), metavar="K", help="sample from the K likeliest tokens")
    add("--top-p", type=number(float, 0, 1), metavar="P", help="sample from the likeliest that add up to P")
    add("--seed", type=seed, default=0, metavar="S", help="another seed gives another text (default: 0)")


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("max_new_tokens", "temperature", "top_k", "top_p")}


def run(options: argparse.Namespace) -> int:
    model, tokenizer = load_model(options)
    settings = model.generation_settings
    show_continuation(model, tokenizer, options.prompt, options.seed, given_settings(options), settings)
    if tokenizer.chat_templates:
        show_note(f"the prompt was continued as it is; to talk to this model: {chat_command(options.model)}")
    return 0


def chat_command(model: object) -> str:
    return f"lightgrad chat {shlex.quote(str(model))}"


def show_continuation(
    model: CausalLM,
    tokenizer: Tokenizer,
    prompt: str,
    seed: int,
    given: Mapping[str, Any],
    settings: Mapping[str, Any],
) -> None:
    defaults = {"max_new_tokens": DEFAULT_LENGTH, "temperature": DEFAULT_TEMPERATURE}
    pieces = stream_text(model, tokenizer, prompt, seed, given=given, settings=settings, defaults=defaults)
    show(prompt, end="")
    try:
        for text in pieces:
            show(text, end="")
    finally:
        show("")
