"""Ops that move, repeat and pick elements, or put them at indices."""

from lightgrad.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError

from . import Bad, Op, constant, given, indices, mask

DISTINCT = given([[3, 0, 1], [2, 4, 0]])
REPEATED = given([[1, 1, 0], [4, 2, 4]])
COUNTS = given([2, 0, 3])


def joining(name, *shapes):
    return Op(name, lambda m, *parts: getattr(m, name)(parts), *shapes)


def add_to_diagonal(m, x, y):
    x[1:, ::2].diagonal().add_(y)
    return x


SHAPES = [
    Op("movedim", (2, 3, 4), 0, -1),
    Op("movedim", (2, 3, 4, 5), [3, 0], [0, 2]),
    Op("roll", (3, 4), 5),
    Op("roll", (3, 4), -1, 1),
    Op("roll", (3, 4), [1, 6, 2], [0, -1, 0]),
    Op("Tensor.repeat", (3, 4), 2, 3),
    Op("Tensor.repeat", (3, 1), [2, 1, 4]),
    Op("Tensor.repeat", (3, 4), 0, 1),
    Op("tile", (3, 4), [2]),
    Op("tile", (3,), [2, 1]),
    Op("repeat_interleave", (3, 4), COUNTS, axis=0, output_size=5, skip="broadcast"),
    Op("repeat_interleave", COUNTS),
    Op("Tensor.reshape_as", lambda m, x, y: x.reshape_as(y.detach()), (3, 4), (4, 3)),
    *(joining(name, (2, 3), (4, 3)) for name in ("vstack", "concat", "concatenate")),
    joining("vstack", (3,), (2, 3)),
    joining("hstack", (3,), (), (2,)),
    joining("hstack", (2, 3), (2, 4)),
    *(Op("meshgrid", (2,), (3,), (4,), indexing=indexing) for indexing in ("ij", "xy")),
    Op("meshgrid", lambda m, x: m.meshgrid([x], indexing="xy"), (3,)),
    Bad("movedim", (2, 3), [0, 0], [0, 1], error=ArgumentError, says="twice"),
    Bad("roll", (2, 3), [1, 2], 0, error=ArgumentError, says="[1, 2]"),
    Bad("Tensor.repeat", (2, 3), 2, error=ArgumentError, says="(2, 3)"),
    Bad("tile", (2, 3), [-1], error=ArgumentError, says="-1"),
    Bad("repeat_interleave", (3,), COUNTS, output_size=4, error=ShapeError, says="5"),
    Bad("meshgrid", (2, 3), error=ShapeError, says="(2, 3)"),
]

DIAGONALS = [
    *(Op("diagonal", (3, 2, 4), offset, -1, 0) for offset in (0, 1, -2, 9)),
    Op("diagonal", add_to_diagonal, (4, 6), (3,), in_place=True),
    *(Op("diag", shape, offset) for shape in ((3,), (3, 4)) for offset in (0, 2, -1)),
    Op("diag_embed", (2, 3)),
    Op("diag_embed", (2, 3), 1, 2, 0),
    Op("trace", (3, 4)),
    *(Op(name, (2, 3, 4), 1) for name in ("Tensor.tril_", "Tensor.triu_")),
    Bad("diagonal", (3, 3), 0, 1, -1, error=ArgumentError),
    Bad("diag", (2, 3, 3), error=ShapeError, says="(2, 3, 3)"),
    Bad("trace", (3,), error=ShapeError, says="(3,)"),
]

INDICES = [
    *(Op("index_select", (4, 5), dim, indices(4, 6)) for dim in (0, -1)),
    Op("index_select", (4, 5), 1, given(2, "int32")),
    # PyTorch lets any index into an empty axis pass.
    *(
        Op(name, (4, 5), 0, indices(4, 6), (6, 5), alpha=2, skip="empty")
        for name in ("index_add", "Tensor.index_add_")
    ),
    Op("index_add", (4, 5), -1, indices(5, 3), (4, 3), skip="empty"),
    Op("index_add", (4, 5), 0, indices(4, 0), (0, 5)),
    *(Op(name, (3, 5), 1, DISTINCT, (2, 3), skip="broadcast") for name in ("scatter", "Tensor.scatter_")),
    *(Op(name, (3, 5), -1, REPEATED, 2) for name in ("scatter", "Tensor.scatter_")),
    Op("scatter", (5, 3), 0, REPEATED, value=1),
    Op("scatter", (3, 5), 1, DISTINCT, constant((4, 4))),
    Op("scatter", (3, 5), 1, REPEATED, (2, 3), reduce="add"),
    *(Op(name, (3, 5), 1, REPEATED, (2, 3)) for name in ("scatter_add", "Tensor.scatter_add_")),
    Op("scatter_add", (4,), 0, indices(4, 9), (9,)),
    *(Op(name, (4, 5), 1, given([3, 0]), (4, 2)) for name in ("index_copy", "Tensor.index_copy_")),
    *(Op(name, (4, 5), 0, given([3, -4, 3]), 2) for name in ("index_fill", "Tensor.index_fill_")),
    Op("index_fill", (4, 5), 1, given([3, 0]), ()),
    Op("take", (4, 5), given([[19, -3], [0, 19]])),
    Op("take_along_dim", (3, 1, 5), given([[[0, -1], [0, 0]]]), -1),
    Op("take_along_dim", (3, 5), indices(15, 4, 2)),
    Op("masked_select", (3, 1, 5), mask(4, 5), skip="broadcast"),
    *(Op("nonzero", mask(3, 4, 2), as_tuple=as_tuple) for as_tuple in (False, True)),
    Op("nonzero", given([0.0, -2.0, float("nan"), -0.0])),
    Op("where", mask(3, 4)),
    Bad("index_select", (4, 5), 0, given([4]), error=OutOfRangeError, says="4"),
    Bad("index_select", (4, 5), 0, given([-1]), error=OutOfRangeError, says="-1"),
    Bad("index_select", (4, 5), 0, given([[0]]), error=ShapeError, says="(1, 1)"),
    Bad("index_add", (4, 5), 0, given([1, 2]), (3, 5), error=ShapeError, says="(2, 5)"),
    Bad("index_copy", (4, 5), 0, given([1, 2]), (3, 5), error=ShapeError, says="(2, 5)"),
    Bad("index_fill", (4, 5), 0, given([4]), 1.0, error=OutOfRangeError, says="4"),
    Bad("take_along_dim", (4, 5), given([1]), 0, error=ShapeError, says="(4, 5)"),
    Bad("scatter", (3, 4), 1, DISTINCT, (2, 3), error=OutOfRangeError, says="4"),
    Bad("scatter", (3, 5), 1, DISTINCT, (2, 2), error=ShapeError, says="(2, 2)"),
    Bad("scatter", (3, 5), 1, DISTINCT, 1.0, reduce="max", error=ArgumentError, says="max"),
    Bad("scatter_add", (3, 5), 1, (2, 3), (2, 3), error=DTypeError, says="float32"),
    Bad("masked_select", (3, 5), (3, 5), error=DTypeError, says="float32"),
]

ROWS = SHAPES + DIAGONALS + INDICES
