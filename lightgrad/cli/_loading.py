"""How the commands load a model and read examples, and their options for that."""

import argparse
import hashlib
from collections.abc import Sequence
from pathlib import Path

from lightgrad import distributed
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad.cli._terminal import CommandError, announce, progress_bar
from lightgrad.interop.data import tensor
from lightgrad.models import ByteTokenizer, CausalLM, Tokenizer, from_pretrained
from lightgrad.training.examples import Corpus, Examples
from lightgrad.training.records import RecordEncoder
from lightgrad.training.trainer import DTYPES, QUANTIZED_FORMATS


def add_source_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--revision", metavar="NAME", help="a branch, a tag or a commit of a model on the hub"
    )
    parser.add_argument(
        "--quantize",
        type=str.lower,
        choices=QUANTIZED_FORMATS,
        help="hold the model's weights in 8 or 4 bits",
    )


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Those that `load_model` reads."""
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="the folder of a model or an adapter, or its id on the Hugging Face Hub",
    )
    add_source_options(parser)
    add("--dtype", choices=DTYPES, default="float32", help="to compute in (default: %(default)s)")
    add("--device", default="cpu", help="cpu or cuda (default: %(default)s)")


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--encoding", metavar="NAME", help="of files without a byte-order mark (default: UTF-8)")
    add("--skip-long", action="store_true", default=None, help="leave out records that exceed the context")


def load_model(options: argparse.Namespace) -> tuple[CausalLM, Tokenizer]:
    """For inference."""
    dtype = DTYPES[options.dtype]
    # The CPU widens bfloat16 weights inside its products: the same result from half the memory traffic.
    as_stored = dtype is dtypes.float32 and Device(options.device).type == "cpu"
    model = from_pretrained(
        options.model,
        "auto" if as_stored else dtype,
        device=options.device,
        revision=options.revision,
        quantize=options.quantize,
    )
    model.compute_dtype = dtype
    return model, tokenizer_of(model, options.model)


def tokenizer_of(model: CausalLM, source: str) -> Tokenizer:
    if model.tokenizer is None:
        if model.config.vocab_size != ByteTokenizer.vocab_size:
            raise CommandError(
                f"{source} has no tokenizer.json, and is not a byte-level model: "
                f"it has {model.config.vocab_size} tokens, not {ByteTokenizer.vocab_size}"
            )
        model.tokenizer = ByteTokenizer()
    return model.tokenizer


def unit_of(tokenizer: Tokenizer) -> str:
    return "byte" if isinstance(tokenizer, ByteTokenizer) else "token"


def read_corpus(paths: Sequence[Path], encoding: str | None, encoder: RecordEncoder) -> Corpus:
    with progress_bar(desc="reading", unit=" tokens", unit_scale=True, delay=2, leave=False) as bar:
        return Corpus(paths, encoding, encoder, bar.update)


def check_context(context: int | None, model: CausalLM) -> None:
    if context and context > (limit := model.config.max_position_embeddings):
        raise CommandError(
            f"the model takes {limit} tokens at most, and not {context}: pass a lower --context"
        )


def examples_of(corpus: Corpus, context: int, skip_long: bool) -> Examples:
    if fault := corpus.too_long(context):
        if not skip_long:
            raise CommandError(f"{fault}; pass a higher --context if the model takes it, or --skip-long")
        announce(f"skipping {fault}")
    if not len(examples := corpus.examples(context)):
        raise CommandError("the files hold no example: one needs at least 2 tokens, and must fit the context")
    return examples


def check_same_as_rank_0(description: str) -> None:
    ours = tensor(list(hashlib.sha256(description.encode()).digest()))
    theirs = ours.clone()
    distributed.broadcast(theirs)
    if not ours.equal(theirs):
        raise CommandError("the text, the model, the options or the checkpoint differ from those of rank 0")
