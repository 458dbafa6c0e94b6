"""The `lightgrad` command."""

import argparse
import os
import sys
from collections.abc import Sequence

from lightgrad.cli import _generate, _train
from lightgrad.cli._terminal import show_error
from lightgrad.errors import LightgradError

__all__ = ["main"]

_INTERRUPTED = 130  # what shells report for Ctrl-C


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with the given arguments, by default the process's. Returns its exit status."""
    parser = argparse.ArgumentParser(prog="lightgrad", description="Train and run small language models.")
    commands = parser.add_subparsers(title="commands", required=True, metavar="{train,generate}")
    _train.configure(commands.add_parser("train", help="train a byte-level Llama on text"))
    _generate.configure(commands.add_parser("generate", help="continue a prompt with a trained model"))
    options = parser.parse_args(argv)
    try:
        options.run(options)
    except KeyboardInterrupt:
        show_error("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python's last flush must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        show_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (LightgradError, MemoryError) as error:
        show_error(str(error) or "out of memory")
    else:
        return 0
    return 1
