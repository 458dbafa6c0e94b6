"""Matrix products."""

import numpy as np

from lightgrad.errors import DTypeError, ShapeError

from . import Bad, Op, given, normal

LEFT = [(4,), (3, 4), (2, 3, 4), (2, 1, 3, 4)]
RIGHT = [(4,), (4, 5), (2, 4, 5), (1, 4, 5), (3, 4, 5)]
# These cross the edges of micro-kernels and of packed blocks, and take the skinny paths.
LARGE = [(67, 130, 70), (1, 300, 70), (70, 300, 1), (3, 600, 40), (200, 2, 150)]


def fit(left, right):
    return len(left) != 3 or right != (3, 4, 5)


ROWS = [
    *(Op("matmul", left, right) for left in LEFT for right in RIGHT if fit(left, right)),
    *(Op("matmul", (m, k), normal(k, n, scale=k**-0.5), skip="sizes") for m, k, n in LARGE),
    Op("matmul", lambda m, x: x @ x.mT, (2, 3, 4)),
    Op("matmul", given([[np.inf, 1.0], [0.0, 1.0]]), given([[0.0, 1.0], [2.0, np.nan]]), finite=False),
    Op("matmul", given([[2**40, 1]]), given([[2**20], [1]]), dtypes=("int64",)),
    Op("Tensor.__matmul__", lambda m, a, b: a @ b, (3, 4), (4, 5)),
    Op("Tensor.__rmatmul__", (4, 5), (3, 4)),
    Op("dot", (5,), (5,)),
    Op("mv", (3, 5), (5,)),
    Op("mm", (3, 4), (4, 5)),
    Op("bmm", (2, 3, 4), (2, 4, 5)),
    Op("outer", (3,), (5,)),
    *(Op("F.linear", shape, (5, 4)) for shape in LEFT),
    *(Op("F.linear", shape, (5, 4), (5,)) for shape in LEFT),
    *(Op("F.linear", (3, 4), (5, 4), bias) for bias in ((), (1,), (3, 5))),
    Op("F.linear", (3, 4), (4,)),
    Op("F.linear", (67, 130), normal(70, 130, scale=0.1), (70,), skip="sizes"),  # several blocks
    Bad("matmul", (4, 3), (5, 2), error=ShapeError, says="3 != 5"),
    Bad("matmul", (2, 3, 4), (3, 4, 5), error=ShapeError),
    Bad("matmul", (), (3,), error=ShapeError),
    Bad("matmul", (3,), normal(3, dtype="float64"), error=DTypeError),
    Bad("matmul", (3,), None, error=TypeError),
    *(Bad(name, (2, 2, 2, 2), (2, 2), error=ShapeError) for name in ("dot", "mv", "mm", "bmm", "outer")),
    Bad("bmm", (1, 3, 4), (2, 4, 5), error=ShapeError, says="1 != 2"),
    Bad("F.linear", (3, 4), (5, 3), error=ShapeError),
    Bad("F.linear", (3, 4), (5, 4), (4,), error=ShapeError),
    Bad("F.linear", (3, 4), normal(5, 4, dtype="float64"), error=DTypeError),
]
