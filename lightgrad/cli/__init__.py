"""The `lightgrad` command."""

import sys
from collections.abc import Sequence

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with the given arguments, by default the process's. Returns its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    # `run` leaves its arguments to the program, and should not wait for the other commands' imports.
    if arguments[:1] == ["run"]:
        from lightgrad.cli._run import run

        return run(arguments[1:])
    if arguments[:1] == ["--version"]:
        from importlib.metadata import version

        print("lightgrad", version("lightgrad"))
        return 0
    from lightgrad.cli import _commands

    return _commands.main(arguments)
