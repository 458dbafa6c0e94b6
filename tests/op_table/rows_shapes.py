"""Views, copies, conversions, joining and splitting."""

from lightgrad.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError

from . import ALL, Bad, Op, given, indices, mask, normal, positive


def _dense(x):
    """For ops that read the storage, and so depend on the layout."""
    return x.contiguous().clone()


CONVERSIONS = ["bool", "char", "short", "int", "long", "bfloat16", "half", "float", "double"]

VIEWS = [
    *(Op("reshape", (2, 3, 4), shape) for shape in ([6, 4], [-1], [4, -1, 1, 2], [2, 3, 4])),
    Op("reshape", (1, 1), []),
    Op("reshape", lambda m, x: x.reshape(4, 6), (2, 3, 4)),
    Op("Tensor.view", (2, 3, 4), 2, 3, 2, -1),
    Op("Tensor.view", (2, 3, 4), [-1, 4], skip="layouts"),  # merging axes needs dense ones
    Op("Tensor.view_as", (2, 4), (2, 2, 2)),
    *(Op("flatten", (2, 3, 4), *axes) for axes in ([], [1], [0, -2], [1, 1])),
    Op("unflatten", (3, 4), 1, [2, -1]),
    Op("unflatten", (4, 3), -2, [1, 4]),
    *(Op("squeeze", (1, 3, 1, 2), *axes) for axes in ([], [0], [1], [[0, -2]], [[]])),
    *(Op("unsqueeze", (2, 3), dim) for dim in (0, 1, -1)),
    *(Op("transpose", (2, 3, 4), *axes) for axes in ([0, -1], [1, 2], [1, 1])),
    Op("permute", (2, 3, 4), [2, 0, -2]),
    Op("permute", lambda m, x: x.permute(1, 2, 0), (2, 3, 4)),
    *(Op("t", shape) for shape in ((2, 3), (3,))),
    Op("Tensor.T", lambda m, x: x.T, (2, 3)),
    Op("Tensor.mT", lambda m, x: x.mT, (2, 3, 4), skip="empty"),  # PyTorch is dropping it for 0-d
    *(Op("Tensor.expand", (3, 1), size) for size in ([3, 4], [2, -1, 4], [3, 0])),
    Op("Tensor.expand_as", (3, 1), (2, 3, 4)),
    Op("broadcast_to", (1, 4), [2, 3, 4]),
    *(Op("narrow", (3, 5), *place) for place in ([1, 1, 3], [0, -2, 2], [-1, 5, 0])),
    *(Op("select", (3, 5), *place) for place in ([0, 0], [1, -2])),
    Op("Tensor.detach", lambda m, x: x.detach() * x, (3, 5), smooth=False),
    Op(
        "as_strided",
        lambda m, x: _dense(x).as_strided((3, 2, 4), (2, 1, 1), 1) * 1,
        (3, 5),
        skip="sizes",
    ),
    Op("as_strided", lambda m, x: m.as_strided(_dense(x)[1:], (2, 2), (1, 5)), (3, 5), skip="sizes"),
    Op("Tensor.data", lambda m, x: x.data * x, (3, 5), smooth=False),
    Bad("reshape", (2, 3), [4], error=ShapeError, says="(4,)"),
    Bad("reshape", (2, 3), [-1, -1], error=ShapeError),
    Bad("reshape", (0, 3), [-1, 0], error=ShapeError),
    Bad("Tensor.view", lambda m, x: x.T.view(6), (2, 3), error=ShapeError, says="reshape"),
    Bad("flatten", (2, 3), 1, 0, error=ArgumentError),
    Bad("unflatten", (2, 3), 1, [2, 2], error=ShapeError, says="(2, 2)"),
    *(Bad(name, (2, 3), 3, error=OutOfRangeError, says="3") for name in ("squeeze", "unsqueeze", "flatten")),
    Bad("transpose", (2, 3), 0, 2, error=OutOfRangeError),
    Bad("permute", (2, 3), [0, 0], error=ArgumentError),
    Bad("permute", (2, 3), [0], error=ShapeError),
    Bad("t", (2, 3, 4), error=ShapeError),
    Bad("Tensor.mT", lambda m, x: x.mT, (3,), error=ShapeError),
    *(Bad("Tensor.expand", (2, 3), size, error=ShapeError) for size in ([3], [4, 3], [-1, 2, 3])),
    Bad("narrow", (2, 3), 1, 2, 2, error=OutOfRangeError),
    Bad("select", (2, 3), 1, -4, error=OutOfRangeError, says="-4"),
]

COPIES = [
    Op("clone", (3, 5)),
    Op("Tensor.contiguous", (3, 5)),
    *(Op(f"Tensor.{name}", (3, 5)) for name in CONVERSIONS),
    Op("Tensor.byte", positive(3, 5)),
    Op("Tensor.nelement", (3, 5)),
    *(Op("Tensor.to", lambda m, x, dtype=dtype: x.to(getattr(m, dtype)), positive(3, 5)) for dtype in ALL),
    Op("Tensor.to", (3, 5), normal(dtype="float64")),
    Op("Tensor.to", lambda m, x: x.to(x.device, dtype=x.dtype, copy=True), (3, 5)),
    Op("Tensor.type_as", (3, 5), normal(2, dtype="float64")),
    *(Op("flip", (2, 3, 4), dims) for dims in ([0], [-1, 1], [])),
    Op("repeat_interleave", (2, 3), 2),
    *(Op("repeat_interleave", (2, 3), repeats, 1) for repeats in (0, 3, given([2]), given([1, 0, 3]))),
    *(Op(name, (2, 3, 5), diagonal) for name in ("tril", "triu") for diagonal in (0, 1, -2, 9)),
    Bad("Tensor.to", (3,), 3.5, error=DTypeError),
    Bad("flip", (2, 3), [0, -2], error=ArgumentError),
    Bad("repeat_interleave", (3,), -1, error=ArgumentError),
    Bad("repeat_interleave", (3,), given([1, 2]), error=ArgumentError),
    *(Bad(name, (3,), error=ShapeError) for name in ("tril", "triu")),
]

PIECES = [
    *(Op("cat", lambda m, *xs, dim: m.cat(xs, dim), (2, 3), (2, 3), (2, 3), dim=dim) for dim in (0, -1)),
    Op("cat", lambda m, a, b: m.cat([a, b, a], 1), (2, 3, 5), (2, 4, 5)),
    Op("cat", lambda m, *xs: m.cat(xs, 1), (0,), (2, 3), (2, 0)),
    Op("cat", lambda m, *xs: m.cat(xs), (2,), mask(3), indices(9, 1), normal(2, dtype="float32")),
    *(
        Op("stack", lambda m, a, b, dim: m.stack([a, b, a], dim), (2, 3), (2, 3), dim=dim)
        for dim in (0, 1, -1)
    ),
    *(Op("split", (3, 5), sizes, 1) for sizes in (2, 9, [1, 0, 4])),
    Op("Tensor.split", lambda m, x: x.split(2)[1], (5, 3)),
    Op("Tensor.split", (3, 5), split_size=2, dim=1),
    *(Op("chunk", (3, 5), chunks, -1) for chunks in (1, 2, 4)),
    *(Op("unbind", (3, 2), dim) for dim in (0, -1)),
    Op("Tensor.__iter__", lambda m, x: list(x), (3, 2)),
    Bad("cat", [], error=ArgumentError),
    Bad("cat", lambda m, *xs: m.cat(xs), (2, 3), (2, 4), error=ShapeError, says="(2, 4)"),
    Bad("cat", lambda m, *xs: m.cat(xs), (), (), error=ShapeError),
    Bad("cat", lambda m, x: m.cat([x, None]), (2,), error=TypeError),
    Bad("stack", lambda m, *xs: m.stack(xs), (2,), (3,), error=ShapeError),
    *(Bad("split", (5,), sizes, error=ShapeError) for sizes in (0, -1, [2, 2], [6, -1])),
    Bad("chunk", (5,), 0, error=ArgumentError),
    Bad("unbind", (), error=OutOfRangeError),
]

ROWS = VIEWS + COPIES + PIECES
