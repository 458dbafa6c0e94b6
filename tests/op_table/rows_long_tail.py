"""The rarer elementwise ops, sorting, running totals and contractions."""

from math import inf, nan

import numpy as np

from lightgrad.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError

from . import FLOATS, Bad, Op, constant, given, indices, normal, positive, uniform

SPECIAL = given([nan, inf, -inf, 0.0, -1.5])
TIES = given([[2.0, 1.0, 2.0, 1.0, 3.0], [0.0, 0.0, 0.0, -1.0, 0.0]])
ZEROS = given([[2.0, 0.0, 3.0, 0.5, -1.0], [0.0, 1.5, 0.0, 2.0, 3.0], [0.0, 0.0, 4.0, 0.0, 1.0]])

POINTWISE = [
    *(Op(name, uniform(-0.9, 0.9, 3, 5)) for name in ("asin", "acos")),
    *(Op(name, (3, 5)) for name in ("atan", "sinh", "cosh")),
    *(Op(name, SPECIAL, finite=False) for name in ("asin", "acos", "atan", "sinh", "cosh")),
    Op("lgamma", uniform(0.05, 30, 3, 5), dtypes=FLOATS),
    Op("lgamma", given([-7.3, -2.5, -0.4, 1e-6, 1.0, 2.0, 9.999, 10.0, 1e3]), smooth=False, dtypes=FLOATS),
    Op(
        "lgamma",
        lambda m, x: m.lgamma(x.detach()),
        given([0.0, -1.0, -30.0, inf, -inf, nan, 1e30]),
        finite=False,
    ),
    Op("lgamma", given([1, 2, 3, 40])),
    Op("atan2", (2, 1, 5), (3, 5)),
    Op("atan2", given([0.0, 0.0, 1.0, 0.0]), given([0.0, 2.0, 0.0, -2.0]), finite=False),
    Op(
        "logaddexp",
        constant(given([inf, -inf, inf, nan])),
        constant(given([inf, -inf, -inf, 0.0])),
        finite=False,
    ),
    Op("logaddexp", (2, 1, 5), (3, 5)),
    Op("logaddexp", given([1000.0, -1000.0, 0.0]), given([1000.0, 5.0, -inf]), finite=False),
    *(Op(name, (3, 5), (5,), weight) for name in ("lerp", "Tensor.lerp_") for weight in (0.25, 1.5, (3, 1))),
    *(Op(name, (3, 5), (5,), (3, 1), value=2) for name in ("addcmul", "Tensor.addcmul_")),
    *(Op(name, (3, 5), (5,), positive(3, 1), value=-0.5) for name in ("addcdiv", "Tensor.addcdiv_")),
    Op("Tensor.addcmul_", lambda m, x: x.addcmul_(x, tensor2=x), (3, 5)),
    *(Op("round", normal(3, 5, scale=40), decimals=places, smooth=False) for places in (1, -1)),
    *(Op(name, normal(3, 5, scale=4), smooth=False) for name in ("Tensor.round_", "Tensor.floor_")),
    Op("Tensor.clip_", (3, 5), max=0.5),
    Op("nan_to_num", SPECIAL, dtypes=("float64", "float32", "int64"), finite=False),
    *(
        Op(name, SPECIAL, 1.0, 2.0, neginf=-3.0, finite=False)
        for name in ("nan_to_num", "Tensor.nan_to_num_")
    ),
    Op("isclose", (3, 5), (5,), rtol=0.5, atol=0.3),
    *(Op("isclose", SPECIAL, given([nan, inf, inf, 1e-9, -1.5]), equal_nan=same) for same in (False, True)),
    Op("logical_xor", given([0.0, 0.0, 2.0, nan]), given([0.0, 1.0, 0.0, 1.0])),
    Bad("round", (3,), decimals=400, error=ArgumentError, says="400"),
    Bad("atan2", (2, 3), (4,), error=ShapeError, says="(2, 3)"),
    Bad("lerp", (2, 3), (3,), (4,), error=ShapeError, says="(4,)"),
    Bad("addcmul", (2, 3), (3,), (4,), error=ShapeError, says="(4,)"),
    Bad("isclose", (3,), (3,), rtol=-1, error=ArgumentError, says="-1"),
]

SORTING = [
    *(Op(name, (3, 5), dim=dim, stable=True) for name in ("sort", "argsort") for dim in (0, -1)),
    *(
        Op(name, values, descending=descending, stable=True, finite=False)
        for name in ("sort", "argsort")
        for values in (TIES, SPECIAL)
        for descending in (False, True)
    ),
    # PyTorch leaves the order of ties open in topk, and the integer samples have ties.
    *(Op("topk", (4, 5), k, dim, dtypes=FLOATS, skip="broadcast") for k in (0, 1, 4) for dim in (0, -1)),
    Op("topk", (3, 40), 5, largest=False, dtypes=FLOATS),
    Op("topk", lambda m, x: m.topk(x, 3).values, constant((4, 9))),
    *(Op("topk", SPECIAL, 2, largest=largest, dtypes=FLOATS, finite=False) for largest in (False, True)),
    Op("max", lambda m, x: m.max(x, axis=1, keepdims=True), (3, 5)),
    *(Op("median", shape, skip="broadcast") for shape in ((3, 5), (4, 2))),
    *(Op("median", (4, 5), dim, keepdim, skip="broadcast") for dim, keepdim in ((0, False), (-1, True))),
    *(Op("median", values, *dim, finite=False) for values in (TIES, SPECIAL) for dim in ([], [-1])),
    Op("unique", constant((3, 5))),
    Op("unique", constant(TIES), return_counts=True),
    Op("unique", constant((3, 5)), return_inverse=True, return_counts=True),
    Op("unique", constant(given([1.0, nan, -inf, 1.0])), return_counts=True, finite=False),
    Op("unique", (3, 5), peer=lambda m, x: x.flatten().sort().values, dtypes=("float64",), skip="broadcast"),
    Op("bincount", indices(6, 9), skip="empty"),
    Op("bincount", indices(6, 0), minlength=2, skip="sizes"),
    Op(
        "bincount", indices(6, 9, dtype="uint8"), constant((9,)), 8, dtypes=("float32", "int64"), skip="empty"
    ),
    Op("bincount", given([2, 0, 2]), (3,), reference=np.bincount, dtypes=("float64",), skip="sizes"),
    *(Op("count_nonzero", ZEROS, dim) for dim in (None, 0, [0, 1])),
    Op("count_nonzero", (3, 5), -1),
    Bad("median", (0,), 0, error=OutOfRangeError, says="(0,)"),
    Bad("unique", (3, 5), dim=2, error=OutOfRangeError, says="2"),
    Bad("bincount", (3,), error=DTypeError, says="float32"),
    Bad("bincount", given([1, -1]), error=OutOfRangeError, says="-1"),
    Bad("bincount", given([1, 2]), (3,), error=ShapeError, says="(3,)"),
    Bad("bincount", given([1, 2]), minlength=-1, error=ArgumentError, says="-1"),
    Bad("sort", (3, 5), 2, error=OutOfRangeError, says="2"),
    Bad("topk", (3, 5), 6, error=ArgumentError, says="6"),
]

SCANS = [
    *(Op(name, (3, 2, 5), dim) for name in ("cumsum", "cumprod", "prod") for dim in (0, -1)),
    *(Op(name, ZEROS, dim) for name in ("cumprod", "prod") for dim in (0, 1)),
    *(
        Op(name, lambda m, x, f=name: getattr(m, f)(x, 1, dtype=m.float64), (3, 5))
        for name in ("cumsum", "prod")
    ),
    Op("prod", (3, 4)),
    Op("prod", given([2.0, 0.0, 3.0])),
    Op("prod", (3, 4), 0, keepdim=True),
    Op("cumsum", (3, 4), axis=0),
    *(Op("diff", (3, 5), n, dim, rounds_once=n < 2) for n, dim in ((0, 0), (1, -1), (2, 1), (4, 0))),
    *(Op("diff", (3, 5), n, prepend=normal(3, 1), append=normal(3, 2)) for n in (0, 1)),
    Bad("diff", (3, 5), -1, error=ArgumentError, says="-1"),
    Bad("cumsum", (3, 5), -3, error=OutOfRangeError, says="-3"),
]


def einsum(equation, *shapes):
    # A sum before a product, or a second product, rounds again.
    rounds_once = len(shapes) < 3 and equation not in ("ij,kl->ik", "ij,jk")
    return Op("einsum", equation, *shapes, dtypes=(*FLOATS, "int64"), rounds_once=rounds_once)


CONTRACTIONS = [
    einsum("ij,jk->ik", (3, 4), (4, 5)),
    einsum("bhqd, bhkd -> bhkq", (2, 3, 4, 5), (2, 3, 6, 5)),
    einsum("ba,Cb", (3, 4), (5, 3)),
    einsum("i,j", (3,), (4,)),
    einsum("ij,ij->ij", (3, 4), (1, 4)),
    einsum("ij,jk", (3, 1), (4, 5)),
    einsum("ij,kl->ik", (2, 3), (4, 5)),
    einsum("ii", (3, 3)),
    einsum("iji->ij", (3, 2, 3)),
    einsum("iii,i->", (3, 3, 3), (3,)),
    einsum("...ii->...i", (2, 3, 3)),
    einsum("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    einsum("i...j->ji", (2, 3, 4, 5)),
    einsum(",i->i", (), (3,)),
    einsum("bi,oij,bj->bo", (2, 3), (4, 3, 5), (2, 5)),
    Op("einsum", lambda m, a, b: m.einsum("ij,j", [a, b]), (3, 4), (4,), dtypes=FLOATS),
    Op("einsum", (2, 3, 4), [..., 0, 1], (4, 5), [1, 30], [30, ..., 0], dtypes=FLOATS),
    *(Op("tensordot", (2, 3, 4), shape, dims) for shape, dims in (((3, 4, 5), 2), ((4,), 1), ((5,), 0))),
    Op("tensordot", (2, 3, 4), (4, 5, 2), [[0, -1], [2, 0]]),
    *(Op("addmm", shape, (3, 4), (4, 5)) for shape in ((3, 5), (5,), ())),
    Op("addmm", (3, 1), (3, 4), (4, 5), beta=2, alpha=3),
    Op("addmm", given([nan]), (3, 4), (4, 5), beta=0, smooth=False),
    Bad("einsum", "ij,jk", (3, 4), (5, 2), error=ShapeError, says="4 != 5"),
    Bad("einsum", "ii", (3, 4), error=ShapeError, says="3 != 4"),
    Bad("einsum", "ijk", (3, 4), error=ShapeError, says="(3, 4)"),
    Bad("einsum", "ij->k", (3, 4), error=ArgumentError, says="'k'"),
    Bad("einsum", "i1", (3, 4), error=ArgumentError, says="'i1'"),
    Bad("einsum", "i,i", (3,), error=ArgumentError, says="1 operands"),
    Bad("tensordot", (3, 4), (5, 2), 1, error=ShapeError, says="(5, 2)"),
    Bad("addmm", (2, 3, 5), (3, 4), (4, 5), error=ShapeError, says="(2, 3, 5)"),
    Bad("addmm", normal(5, dtype="float64"), (3, 4), (4, 5), error=DTypeError, says="float64"),
]

ROWS = POINTWISE + SORTING + SCANS + CONTRACTIONS
