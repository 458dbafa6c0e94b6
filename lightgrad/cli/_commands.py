"""Parses and runs the commands for language models."""

import argparse
import os
import sys
import time
from collections.abc import Sequence

from lightgrad import distributed
from lightgrad.cli import _export, _generate, _train, _train_options
from lightgrad.cli._terminal import show_error
from lightgrad.errors import LightgradError

_INTERRUPTED = 130  # what shells report for Ctrl-C


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="lightgrad", description="Run PyTorch programs and train models.")
    commands = parser.add_subparsers(title="commands", required=True, metavar="{run,train,generate,export}")
    commands.add_parser("run", help="run a PyTorch program on lightgrad")  # which never comes this far
    train = commands.add_parser("train", help="train a small Llama on text, or fine-tune a pretrained one")
    _train_options.configure(train)
    train.set_defaults(run=_train.run, joins_ranks=True)
    generate = commands.add_parser("generate", help="continue a prompt with a model")
    _generate.configure(generate)
    # It must leave MPI alone: a rank may start it, and it then has the variables of a rank without being one.
    generate.set_defaults(run=_generate.run, joins_ranks=False)
    export = commands.add_parser("export", help="write a model for llama.cpp and Ollama")
    _export.configure(export)
    export.set_defaults(run=_export.run, joins_ranks=False)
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
