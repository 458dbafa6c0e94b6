"""A pickle names a class by its module. Stored pickles hold these paths, which lead to today's modules."""

import sys

_MOVED = {
    "_core.devices": "_core.kernels.devices",
    "_core.dtypes": "_core.kernels.dtypes",
    "_core.ids": "_core.tensor.ids",
    "_core.shapes": "_core.tensor.shapes",
    "ops.sorting": "ops.sort",
}


def register() -> None:
    for stored, current in _MOVED.items():
        sys.modules[f"lightgrad.{stored}"] = sys.modules[f"lightgrad.{current}"]
