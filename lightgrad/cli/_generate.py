"""`lightgrad generate`: continues a prompt, and prints the text as it comes."""

import argparse
from collections.abc import Iterator
from typing import Literal

import lightgrad
from lightgrad.cli._numbers import number, seed
from lightgrad.cli._terminal import CommandError, show
from lightgrad.cli._text import check_known
from lightgrad.models import Llama
from lightgrad.models._config import as_list
from lightgrad.models._sampling import Sampler
from lightgrad.models._tokenizer import BYTE_VALUES, ByteTokenizer, Tokenizer
from lightgrad.models._training import DTYPES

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
        default=DEFAULT_LENGTH,
        metavar="N",
        help="tokens to add, unless the model stops first (default: %(default)s)",
    )
    add(
        "--temperature",
        type=number(float, 0),
        default=DEFAULT_TEMPERATURE,
        metavar="T",
        help="0 always takes the likeliest token (default: %(default)s)",
    )
    add("--top-k", type=number(int, 0), metavar="K", help="sample from the K likeliest tokens")
    add("--top-p", type=number(float, 0, 1), metavar="P", help="sample from the likeliest that add up to P")
    add("--seed", type=seed, default=0, metavar="S", help="another seed gives another text (default: 0)")
    add("--dtype", choices=DTYPES, default="float32", help="to compute in (default: %(default)s)")
    add("--device", default="cpu", help="cpu or cuda (default: %(default)s)")


def run(options: argparse.Namespace) -> int:
    dtype = getattr(lightgrad, options.dtype)
    # The CPU widens bfloat16 weights inside its products: the same result from half the memory traffic.
    as_stored = dtype is lightgrad.float32 and lightgrad.device(options.device).type == "cpu"
    weight_dtype: lightgrad.dtype | Literal["auto"] = "auto" if as_stored else dtype
    model = Llama.from_pretrained(options.model, weight_dtype, device=options.device)
    model.compute_dtype = dtype
    sampler = Sampler(options.temperature, options.top_k, options.top_p, options.seed)
    show_continuation(
        model, tokenizer_of(model, options.model), options.prompt, options.max_new_tokens, sampler
    )
    return 0


def tokenizer_of(model: Llama, source: str) -> Tokenizer:
    if model.tokenizer is None:
        if model.config.vocab_size != BYTE_VALUES:
            raise CommandError(
                f"{source} has no tokenizer.json, and is not a byte-level model: "
                f"it has {model.config.vocab_size} tokens, not {BYTE_VALUES}"
            )
        model.tokenizer = ByteTokenizer()
    return model.tokenizer


def show_continuation(model: Llama, tokenizer: Tokenizer, prompt: str, length: int, sampler: Sampler) -> None:
    ids = tokenizer.encode(prompt) or as_list(model.config.bos_token_id) or tokenizer.encode("\n")
    if not ids:
        raise CommandError("the prompt has no tokens, and the model has none to start from")
    check_known(max(ids), model.config.vocab_size)
    show(prompt, end="")
    try:
        for text in tokenizer._decode_stream(ids, _continuation(model, ids, length, sampler)):
            show(text, end="")
    finally:
        show("")


def _continuation(model: Llama, prompt: list[int], length: int, sampler: Sampler) -> Iterator[int]:
    """Up to `length` tokens, without the stop token."""
    context = model.config.max_position_embeddings
    stops = as_list(model.config.eos_token_id)
    recent = list(prompt)
    while length > 0:
        # A model knows no distance beyond its context. When that is full, it forgets the first quarter.
        if len(recent) >= context:
            recent = recent[-max(1, context - max(1, context // 4)) :]
        count = min(length, max(1, context - len(recent)))
        for (token,) in model._new_tokens(
            lightgrad.tensor([recent], device=model.device), count, sampler, []
        ):
            if token in stops:
                return
            recent.append(token)
            yield token
        length -= count
