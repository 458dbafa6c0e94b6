"""What the commands print to the terminal."""

import re
import sys
from typing import Any

from tqdm import tqdm

from lightgrad import distributed
from lightgrad.errors import LightgradError

# Control characters, apart from tab and newline, and the marks that reorder text on screen.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class CommandError(LightgradError):
    """A command cannot go on. The message says why, and what the user can do."""


def _escaped(text: str, encoding: str | None) -> str:
    text = _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")


def show(text: str, end: str = "\n") -> None:
    """Prints text, with escapes for whatever the terminal would obey or could not show."""
    print(_escaped(text, sys.stdout.encoding), end=end, flush=True)


def announce(text: str) -> None:
    """Shows what all ranks have in common, once."""
    if distributed.get_rank() == 0:
        show(text)


def progress_bar(**options: Any) -> Any:
    # Away from a terminal every refresh of the bar stays in the output, so they are rare there.
    interval = 0.1 if sys.stderr.isatty() else 5.0
    return tqdm(mininterval=interval, disable=distributed.get_rank() > 0, **options)


def show_note(message: str) -> None:
    line = message.replace("\n", r"\n")
    print(_escaped(f"lightgrad: {line}", sys.stderr.encoding), file=sys.stderr)


def show_error(message: str) -> None:
    show_note(f"error: {message}")
