"""Parses and runs the commands for language models."""

import argparse
import os
import sys
import time
from collections.abc import Sequence

from lightgrad import distributed
from lightgrad.cli import _chat, _eval, _export, _generate, _train, _train_options
from lightgrad.cli._terminal import show_error
from lightgrad.errors import LightgradError

_INTERRUPTED = 130  # what shells report for Ctrl-C
_COMMANDS = {
    "train": (_train_options.configure, _train.run, "train a small Llama, or fine-tune a pretrained model"),
    "chat": (_chat.configure, _chat.run, "talk to a model"),
    "generate": (_generate.configure, _generate.run, "continue a prompt with a model"),
    "eval": (_eval.configure, _eval.run, "measure a model's loss and perplexity on a file"),
    "export": (_export.configure, _export.run, "write a model for llama.cpp and Ollama"),
}
# The others must leave MPI alone: if a rank starts one, it has the variables of a rank without being one.
_ON_ALL_RANKS = ("train", "eval")


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="lightgrad", description="Run PyTorch programs and train models.")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    # These two never come this far.
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands.add_parser("run", help="run a PyTorch program on lightgrad")
    for name, (configure, run, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        configure(command)
        command.set_defaults(run=run, joins_ranks=name in _ON_ALL_RANKS)
    options = parser.parse_args(argv)
    fail = _fail_on_all_ranks if options.joins_ranks else _fail
    try:
        if options.joins_ranks:
            distributed.init_process_group()
    except (ImportError, RuntimeError) as error:
        return _fail(str(error))

    try:
        return int(options.run(options))
    except KeyboardInterrupt:
        return fail("interrupted", _INTERRUPTED)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python's last flush must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (LightgradError, MemoryError, ImportError) as error:
        return fail(str(error) or "out of memory")


def _fail(message: str, status: int = 1) -> int:
    show_error(message)
    return status


def _fail_on_all_ranks(message: str, status: int = 1) -> int:
    if rank := distributed.get_rank():
        time.sleep(1)  # most errors strike every rank, and then rank 0 ends all with a single message
    show_error(f"rank {rank}: {message}" if rank else message)
    if distributed.get_world_size() > 1:
        distributed.abort(status)
    return status
