"""`lightgrad eval`: a model's loss and perplexity on text or records."""

import argparse
import math
from pathlib import Path

from lightgrad import distributed
from lightgrad.cli import _loading
from lightgrad.cli._numbers import count
from lightgrad.cli._terminal import announce, progress_bar
from lightgrad.training.checkpoints import sha256_of
from lightgrad.training.data import check_encoding, check_files
from lightgrad.training.records import RecordEncoder
from lightgrad.training.trainer import mean_loss

_WINDOW = 1024


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Measure a model's loss and perplexity on the tokens that `train` would learn."
    _loading.add_model_options(parser)
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="text or JSON records")
    add(
        "--context", type=count, metavar="N", help=f"tokens in an example (default: {_WINDOW}, or a record's)"
    )
    add("--batch-size", type=count, default=4, metavar="N", help="examples at a time (default: %(default)s)")
    _loading.add_reading_options(parser)


def run(options: argparse.Namespace) -> int:
    check_files(options.files)
    if options.encoding:
        check_encoding(options.files, options.encoding)
    model, tokenizer = _loading.load_model(options)
    _loading.check_context(options.context, model)
    corpus = _loading.read_corpus(options.files, options.encoding, RecordEncoder(model, tokenizer))
    longest = min(int(corpus.lengths.max(initial=_WINDOW)), model.config.max_position_embeddings)
    examples = _loading.examples_of(corpus, options.context or longest, options.skip_long)
    _loading.check_same_as_rank_0(f"{sha256_of([corpus])} {examples.context} {model.config}")
    share = examples.token_count() // distributed.get_world_size()
    with progress_bar(total=share, unit=" tokens", unit_scale=True, delay=2, leave=False) as bar:
        loss = mean_loss(model, examples, options.batch_size, bar.update)
    unit, perplexity = _loading.unit_of(tokenizer), math.inf if loss > 700 else math.exp(loss)
    announce(f"loss: {loss:.4f} nats per {unit}, over {examples.label_count():,} {unit}s")
    announce(f"perplexity: {perplexity:.4f}")
    return 0
