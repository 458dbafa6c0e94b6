"""The op table: one row for each way of calling an op, from which tests/ops/test_ops.py derives all checks.

Each module rows_*.py has a list `ROWS`. A row names a public op and gives its arguments:

    Op("atan2", (3, 4), (4,))                       # a tuple is the shape of a normal random input
    Op("log", positive(3, 4))                       # other domains are in inputs.py
    Op("sum", (2, 3, 4), [0, 2], keepdim=True)      # anything else is passed as it is
    Op("F.linear", (5, 3), (4, 3), bias=normal(4))  # "F." is nn.functional; also "linalg." and "Tensor."
    Op("Tensor.add_", (3, 4), (4,))                 # a trailing underscore means in place
    Op("cat", lambda m, a, b: m.cat([a, b], 1), (2, 3), (2, 4))  # m is lightgrad or torch
    Bad("matmul", (4, 3), (5, 2), error=ShapeError, says="3 != 5")

`Op` lists the options. Run one op's rows with `pytest tests/ops/test_ops.py -k "[name]"`.
"""

import importlib
import pkgutil
from functools import cache

from .inputs import ALL, FLOATS, INTEGERS, Input, constant, given, indices, mask, normal, positive, uniform
from .records import Bad, Op

__all__ = [
    "ALL",
    "FLOATS",
    "INTEGERS",
    "Bad",
    "Input",
    "Op",
    "constant",
    "given",
    "indices",
    "mask",
    "normal",
    "positive",
    "rows_by_name",
    "uniform",
]


@cache
def rows_by_name(kind):
    """All rows of one kind, `Op` or `Bad`, grouped by the op that they name."""
    groups = {}
    for module in pkgutil.iter_modules(__path__):
        if module.name.startswith("rows_"):
            for row in importlib.import_module(f"{__name__}.{module.name}").ROWS:
                if isinstance(row, kind):
                    groups.setdefault(row.name, []).append(row)
    return groups
