"""lightgrad.linalg."""

from math import inf, nan

import numpy as np

from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.linalg import LinAlgError

from . import FLOATS, Bad, Input, Op, given

WIDE = ("float64", "float32")  # for rows that chain ops, or whose inputs bfloat16 would change in kind
RANK_2 = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]
RANK_1 = [[1.0, 2.0, 3.0], [2.0, 4.0, 6.0], [3.0, 6.0, 9.0]]
SINGULAR = given([[1.0, 2.0], [2.0, 4.0]])


def invertible(*shape):
    def draw(rng, shape):
        if len(shape) < 2:
            raise ValueError("not a matrix")
        return rng.standard_normal(shape) + 3 * np.sqrt(shape[-1]) * np.eye(*shape[-2:])[::-1]

    return Input(shape, draw)


def triangular(*shape):
    """Both triangles are filled, and either makes a well-conditioned matrix."""
    return Input(
        shape, lambda rng, shape: rng.uniform(-1, 1, shape) / shape[-1] ** 0.5 + 2 * np.eye(shape[-1])
    )


def linalg(name, *arguments, dtypes=FLOATS, **options):
    return Op(f"linalg.{name}", *arguments, dtypes=dtypes, **options)


def cholesky(m, x, upper):
    return m.linalg.cholesky(x @ x.mT, upper=upper)


def eigh(m, x):
    """The vectors' signs are arbitrary, so they are compared in products that do not depend on them."""
    values, vectors = m.linalg.eigh(x + x.mT)
    return values, vectors * vectors[..., :1, :]


def svd(m, x, **options):
    u, s, vh = m.linalg.svd(x, **options)
    shapes = [*u.shape, *vh.shape]
    u, vh = u[..., : s.shape[-1]], vh[..., : s.shape[-1], :]
    return s, u * u[..., :1, :], vh * vh[..., :1], u @ vh, *shapes


def determinant_by_rule(m, x):
    """PyTorch's own second derivative is wrong at singular matrices."""
    return (x[..., 0, :] * m.linalg.cross(x[..., 1, :], x[..., 2, :])).sum(-1)


# Repeating the first axis would make a single matrix singular, so most rows have a batch.
ROWS = [
    *(linalg(name, invertible(2, 3, 3)) for name in ("inv", "det", "slogdet")),
    *(linalg(name, invertible(4, 4), skip="broadcast") for name in ("inv", "det", "slogdet")),
    *(
        linalg("det", given(matrices), peer=determinant_by_rule)
        for matrices in (
            [RANK_1, np.eye(3)],
            np.zeros((3, 3)),
            [np.diag([1.0, 2.0, 0.0]), np.eye(3)],
            [RANK_2, np.eye(3)],
        )
    ),
    linalg("slogdet", lambda m, x: m.linalg.slogdet(x.detach()), SINGULAR, finite=False),
    *(linalg("solve", invertible(2, 3, 3), shape) for shape in ((3,), (2, 3), (3, 4), (5, 1, 3, 4))),
    linalg("solve", invertible(2, 3, 3), (4, 3), left=False),
    *(
        linalg(
            "solve_triangular", triangular(2, 3, 3), (3, 4) if left else (5, 1, 4, 3), upper=upper, left=left
        )
        for upper in (False, True)
        for left in (False, True)
    ),
    linalg("solve_triangular", triangular(3, 3), (3, 4), upper=False, unitriangular=True, skip="broadcast"),
    *(linalg("cholesky", cholesky, invertible(2, 3, 3), upper, dtypes=WIDE) for upper in (False, True)),
    *(linalg("cholesky", triangular(2, 3, 3), upper=upper, smooth=False) for upper in (False, True)),
    linalg("eigh", eigh, (2, 4, 4), dtypes=WIDE),
    *(linalg("eigvalsh", (2, 3, 3), triangle, smooth=False) for triangle in "LU"),
    linalg("eigvalsh", lambda m, x: m.linalg.eigvalsh(x).sum(), given([np.eye(3)]), finite=False),
    *(linalg("svd", svd, shape, dtypes=WIDE) for shape in ((2, 3, 3), (2, 5, 3), (2, 3, 5))),
    *(linalg("svd", svd, shape, full_matrices=False, dtypes=WIDE) for shape in ((2, 5, 3), (2, 3, 5))),
    linalg("svdvals", (2, 3, 4)),
    *(linalg("vector_norm", (3, 4), order, 1) for order in (2, 1, 0, 3, 0.5, -1, inf, -inf)),
    linalg("vector_norm", (2, 3, 4), dim=[0, 2], keepdim=True),
    linalg("vector_norm", given([0.0, 0.0]), finite=False),
    *(
        linalg("matrix_norm", (2, 3, 4), order, [2, 1], keepdim=True)
        for order in ("fro", "nuc", 1, -1, 2, -2, inf, -inf)
    ),
    linalg("norm", (2, 3, 4)),
    linalg("norm", (2, 3, 4), axis=-1, keepdims=True),
    linalg("norm", (2, 3, 4), "nuc", [0, 2], skip="broadcast"),
    *(linalg("norm", shape, 1) for shape in ((3,), (3, 4))),
    *(Bad(f"linalg.{name}", (2, 3), error=ShapeError, says="(2, 3)") for name in ("inv", "det", "eigh")),
    Bad("linalg.det", given([[1]]), error=DTypeError, says="int64"),
    Bad("linalg.inv", SINGULAR, error=LinAlgError, says="singular"),
    Bad("linalg.solve", SINGULAR, (2,), error=LinAlgError, says="singular"),
    Bad("linalg.solve", (3, 3), (2, 3), error=ShapeError, says="(2, 3)"),
    Bad("linalg.cholesky", given([[1.0, 2.0], [2.0, 1.0]]), error=LinAlgError, says="positive definite"),
    Bad("linalg.cholesky", given([[nan]]), error=LinAlgError, says="positive definite"),
    Bad("linalg.svd", given([[inf, 1.0]]), error=LinAlgError, says="infinities"),
    Bad("linalg.matrix_norm", (2, 3), 3, error=ArgumentError, says="3"),
    Bad("linalg.norm", (2, 3, 4), 2, error=ShapeError, says="(2, 3, 4)"),
]
