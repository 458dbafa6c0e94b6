"""lightgrad.linalg's rectangular factorisations and functions of matrices, and its older names."""

from functools import partial
from math import inf

import numpy as np

from lightgrad.errors import ArgumentError, AutogradError, DTypeError, ShapeError, UnsupportedError
from lightgrad.linalg import LinAlgError

from . import FLOATS, Bad, Op, constant, given, normal, uniform
from .rows_linalg import RANK_1, SINGULAR, WIDE, invertible, linalg, triangular

SHAPES = ((2, 3, 3), (2, 4, 3), (2, 3, 5))
INDEFINITE = given([np.eye(3), np.diag([1.0, -1.0, 1.0]), np.diag([0.0, 1.0, 1.0]), np.ones((3, 3))])
older = partial(Op, dtypes=("float64",), skip="sizes")  # for names that pass their arguments on


def calling(name):
    """Only the listed results of a function, and none with a gradient."""
    return lambda m, x, *others, keep, **options: [
        getattr(m.linalg, name)(x.detach(), *others, **options)[position] for position in keep
    ]


def lu_solve(m, a, b, **options):
    return m.linalg.lu_solve(*m.linalg.lu_factor(a), b, **options)


def lstsq(m, a, b, **options):
    found = m.linalg.lstsq(a, b, **options)
    return found.solution, found.residuals if found.residuals.numel() else 0, found.rank


def svd(m, x, *options):
    u, s, v = m.svd(x, *options)
    return (u[..., :3] * s.unsqueeze(-2)) @ v.mT, *u.shape


def of_rank_2(name):
    def call(m, left, right):
        u, s, v = getattr(m, name)(left @ right, 2)
        return s, (u * s.unsqueeze(-2)) @ v.mT

    return call


ROWS = [
    *(linalg("qr", shape) for shape in SHAPES),
    linalg("qr", lambda m, x: m.linalg.qr(x.detach(), "complete"), (4, 2), smooth=False, skip="broadcast"),
    linalg("qr", lambda m, x: m.linalg.qr(x.detach(), "r"), (2, 4, 2), smooth=False),
    *(linalg("lu", shape) for shape in SHAPES),
    linalg("lu", lambda m, x: m.linalg.lu(x.detach()), given([RANK_1[:2]]), smooth=False),
    linalg("lu_factor", (2, 5, 5)),
    linalg("lu_factor_ex", calling("lu_factor_ex"), INDEFINITE, keep=[0, 1, 2], smooth=False),
    *(
        linalg("lu_solve", lu_solve, (2, 3, 3), shape, left=left, adjoint=adjoint, dtypes=WIDE)
        for shape, left in (((4, 1, 3, 5), True), ((2, 4, 3), False))
        for adjoint in (False, True)
    ),
    linalg("inv_ex", invertible(2, 3, 3)),
    linalg("solve_ex", invertible(2, 3, 3), (4, 1, 3, 5)),
    linalg("cholesky_ex", triangular(2, 3, 3), upper=True, smooth=False),
    *(linalg(name, calling(name), INDEFINITE, keep=[1], smooth=False) for name in ("inv_ex", "cholesky_ex")),
    *(linalg("pinv", shape) for shape in SHAPES[1:]),
    linalg(
        "pinv",
        lambda m, a, b: m.linalg.pinv(a @ b, rtol=1e-5),
        (2, 4, 2),
        (2, 3),
        dtypes=WIDE[:1],
        skip="broadcast",
    ),
    linalg("pinv", lambda m, x: m.linalg.pinv(x + x.mT, hermitian=True), triangular(2, 3, 3), dtypes=WIDE),
    linalg("pinv", given([np.eye(3)])),
    # With an empty operand, PyTorch leaves the rank and the residuals unset.
    *(linalg("lstsq", lstsq, (2, 5, 3), (2, 5, 4), driver=name, skip="empty") for name in ("gelsy", "gels")),
    linalg("lstsq", lstsq, (2, 3, 5), (2, 3), driver="gelsd"),
    linalg(
        "lstsq",
        calling("lstsq"),
        given([RANK_1]),
        constant((1, 3, 2)),
        keep=[0, 1, 2, 3],
        driver="gelss",
        skip="empty",
        smooth=False,
    ),
    *(linalg("matrix_rank", INDEFINITE, **given_) for given_ in ({}, {"atol": 2.0}, {"hermitian": True})),
    *(linalg("cond", invertible(2, 3, 3), p) for p in (None, -2, "fro", inf)),
    linalg("cond", lambda m, x: m.linalg.cond(x.detach(), 1), INDEFINITE, finite=False),
    *(linalg("matrix_power", invertible(2, 3, 3), n) for n in (0, 1, -3)),
    Op("linalg.matrix_power", uniform(-1, 1, 2, 3, 3), 6),
    linalg("matrix_exp", (2, 3, 3)),
    linalg("matrix_exp", given([np.zeros((2, 2)), [[-20.0, 9.0], [-30.0, 1.0]]]), dtypes=WIDE[:1]),
    Op("linalg.multi_dot", lambda m, *xs: m.linalg.multi_dot(xs), (2,), (2, 5), (5, 3), (3, 4)),
    linalg("vecdot", (2, 1, 3), (4, 3), dim=-2),
    Op("linalg.cross", (2, 3, 1), (1, 3, 4), dim=1),
    Op("linalg.vander", (2, 3), N=4),
    Op("linalg.diagonal", (2, 3, 4), offset=1),
    linalg("householder_product", normal(2, 5, 3, scale=0.3), (2, 2)),
    linalg("tensorinv", (2, 3, 6), skip=("sizes", "broadcast")),
    linalg("tensorsolve", (2, 6, 3), (6,), [0, 2], skip=("sizes", "broadcast")),
    *(
        older(name, triangular(2, 3, 3))
        for name in ("det", "logdet", "slogdet", "inverse", "pinverse", "matrix_exp")
    ),
    older("matrix_power", (3, 3), 2),
    older("chain_matmul", (2, 3), (3, 4), (4, 2)),
    older("cross", (3, 2, 3), (3, 2, 3)),
    *(
        Op(
            "cholesky_solve",
            lambda m, b, x, upper: b.cholesky_solve(x.triu() if upper else x.tril(), upper),
            (4, 1, 3, 5),
            triangular(2, 3, 3),
            upper,
            dtypes=FLOATS,
        )
        for upper in (False, True)
    ),
    Op("cholesky_inverse", lambda m, x: x.triu().cholesky_inverse(True), triangular(2, 3, 3), dtypes=FLOATS),
    older(
        "triangular_solve",
        lambda m, b, a: b.triangular_solve(a, False, True)[0],
        (2, 3, 4),
        triangular(1, 3, 3),
    ),
    older("cholesky", triangular(2, 3, 3), True, smooth=False),
    older("qr", (2, 4, 3)),
    older("lu", (2, 3, 3), get_infos=True),
    older("lu_solve", lambda m, b, a: b.lu_solve(*m.linalg.lu_factor(a)), (2, 3, 4), (2, 3, 3)),
    older("lu_unpack", lambda m, a: m.lu_unpack(*m.linalg.lu_factor(a)), (2, 4, 3)),
    older("geqrf", constant((2, 4, 3))),
    older("orgqr", (2, 4, 3), (2, 3)),
    *(older("ormqr", (2, 4, 3), (2, 3), (2, 4, 4), left, True) for left in (False, True)),
    *(older("svd", svd, (2, 4, 3), some) for some in (False, True)),
    *(older(name, of_rank_2(name), (2, 4, 2), (2, 2, 5)) for name in ("svd_lowrank", "pca_lowrank")),
    Op("norm", (2, 3, 4), "nuc", [2, 1], True, dtypes=FLOATS),
    Bad("linalg.qr", (2, 3), "full", error=ArgumentError, says="'full'"),
    Bad(
        "linalg.qr",
        lambda m, x: m.linalg.qr(x.requires_grad_(), "complete").Q.sum().backward(),
        (3, 2),
        error=AutogradError,
    ),
    Bad("linalg.lu_factor", SINGULAR, error=LinAlgError, says="singular"),
    Bad("linalg.inv_ex", SINGULAR, check_errors=True, error=LinAlgError, says="singular"),
    Bad("linalg.lu_solve", (2, 2), given([1, 3], "int32"), (2, 1), error=ArgumentError, says="from 1 to 2"),
    Bad("linalg.lu_solve", (2, 2), given([1, 2]), (2, 1), error=DTypeError, says="int64"),
    Bad("linalg.lstsq", (4, 2), (3, 1), error=ShapeError, says="(3, 1)"),
    Bad("linalg.cross", (4,), (4,), error=ShapeError, says="(4,)"),
    Bad("linalg.tensorinv", (2, 3, 5), error=ShapeError, says="(2, 3, 5)"),
    Bad("geqrf", lambda m, x: m.geqrf(x.requires_grad_()), (2, 2), error=UnsupportedError),
]
