"""`lightgrad run`: Python itself, with lightgrad in PyTorch's place."""

import os
import sys
from collections.abc import Sequence

from lightgrad.compat import environment

USAGE = """\
usage: lightgrad run [-u] script.py [args ...]
       lightgrad run -m module [args ...]
       lightgrad run -c code [args ...]

Runs a Python program in which `import torch` gives lightgrad, in its child processes too."""


def run(arguments: Sequence[str]) -> int:
    """Replaces this process, so that the program sees and does exactly what it would under `python`."""
    first = next((argument for argument in arguments if argument != "-u"), "-")
    if first in ("-h", "--help"):
        print(USAGE)
        return 0
    # Some of Python's other options, such as -I, would bring PyTorch back without a word.
    if first.startswith("-") and not first.startswith(("-m", "-c")):
        print(USAGE, file=sys.stderr)
        return 2
    os.execve(sys.executable, [sys.executable, *arguments], environment())
