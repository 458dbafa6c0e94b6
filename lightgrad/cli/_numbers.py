"""The argparse types of the commands' numbers."""

import argparse
import math
from collections.abc import Callable

from lightgrad.training.trainer import LARGEST_COUNT, LARGEST_SEED


def number(kind: type[int] | type[float], lowest: int, highest: float = math.inf) -> Callable[[str], float]:
    """An argparse type for a finite number in a range."""
    noun = "a whole number" if kind is int else "a number"
    bounds = f"of at least {lowest}" if highest == math.inf else f"from {lowest} to {highest}"

    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not lowest <= value <= highest or value == math.inf:
            raise argparse.ArgumentTypeError(f"needs {noun} {bounds}, got {text!r}")
        return value

    return parse


seed = number(int, 0, LARGEST_SEED)
count = number(int, 1, LARGEST_COUNT)
