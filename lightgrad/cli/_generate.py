"""`lightgrad generate`: continues a prompt, and prints the text as it comes."""

import argparse
from collections.abc import Mapping
from typing import Any, Literal

from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad.cli._numbers import number, seed
from lightgrad.cli._terminal import CommandError, show
from lightgrad.models import ByteTokenizer, Llama, Tokenizer, stream_text
from lightgrad.training.trainer import DTYPES

DEFAULT_LENGTH = 400
DEFAULT_TEMPERATURE = 0.7


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Continue a prompt with a model that `lightgrad train` saved, or a pretrained one."
    add = parser.add_argument
    add("model", metavar="DIR", help="the model's folder, or its id on the Hugging Face Hub")
    add("--prompt", default="The ", help="the text to continue (default: %(default)r)")
    add(
        "--max-new-tokens",
        type=number(int, 0),
        metavar="N",
        help=f"tokens to add, unless the model stops first (default: the model's, or {DEFAULT_LENGTH})",
    )
    add(
        "--temperature",
        type=number(float, 0),
        metavar="T",
        help=f"0 always takes the likeliest token (default: the model's, or {DEFAULT_TEMPERATURE})",
    )
    add("--top-k", type=number(int, 0), metavar="K", help="sample from the K likeliest tokens")
    add("--top-p", type=number(float, 0, 1), metavar="P", help="sample from the likeliest that add up to P")
    add("--seed", type=seed, default=0, metavar="S", help="another seed gives another text (default: 0)")
    add("--dtype", choices=DTYPES, default="float32", help="to compute in (default: %(default)s)")
    add("--device", default="cpu", help="cpu or cuda (default: %(default)s)")


def run(options: argparse.Namespace) -> int:
    dtype = DTYPES[options.dtype]
    # The CPU widens bfloat16 weights inside its products: the same result from half the memory traffic.
    as_stored = dtype is dtypes.float32 and Device(options.device).type == "cpu"
    weight_dtype: dtypes.dtype | Literal["auto"] = "auto" if as_stored else dtype
    model = Llama.from_pretrained(options.model, weight_dtype, device=options.device)
    model.compute_dtype = dtype
    given = {name: getattr(options, name) for name in ("max_new_tokens", "temperature", "top_k", "top_p")}
    tokenizer = tokenizer_of(model, options.model)
    show_continuation(model, tokenizer, options.prompt, options.seed, given, model.generation_settings)
    return 0


def tokenizer_of(model: Llama, source: str) -> Tokenizer:
    if model.tokenizer is None:
        if model.config.vocab_size != ByteTokenizer.vocab_size:
            raise CommandError(
                f"{source} has no tokenizer.json, and is not a byte-level model: "
                f"it has {model.config.vocab_size} tokens, not {ByteTokenizer.vocab_size}"
            )
        model.tokenizer = ByteTokenizer()
    return model.tokenizer


def show_continuation(
    model: Llama,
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
