"""New tensors whose values are known."""

from lightgrad.errors import ArgumentError, DTypeError, ShapeError

from . import Bad, Op, records


def made(name, *arguments, **keywords):
    """Rows that call `name` with the default dtype, and with the one under test."""

    def implied(m, like):
        return records.resolve(m, name)(*arguments, device=like.device, **keywords)

    def explicit(m, like):
        return records.resolve(m, name)(*arguments, device=like.device, dtype=like.dtype, **keywords)

    return [Op(name, implied, (), dtypes=("float32",)), Op(name, explicit, ())]


def like(name, *arguments):
    def in_another_dtype(m, x):
        return records.resolve(m, name)(x, *arguments, dtype=m.int32)

    return [Op(name, (2, 3), *arguments), Op(name, in_another_dtype, (2, 3))]


ROWS = [
    *made("zeros", 2, 3),
    *made("zeros", ()),
    *made("ones", (2, 0)),
    *made("ones", size=[3]),
    *made("full", (2, 3), 7),
    *made("full", (2,), 1.5),
    *made("full", (), True),
    *made("arange", 5),
    *made("arange", 9, 2, -3),
    *made("arange", 3, 3),
    *made("arange", 0.0, 6.0, 2.0),
    Op("arange", lambda m, x: m.arange(-1, 1, 0.3, dtype=x.dtype, device=x.device), (), dtypes=("float64",)),
    *made("linspace", 0, 8, 5),
    *made("linspace", 3, 1, 1),
    *made("linspace", 0, 1, 0),
    *made("eye", 3),
    *made("eye", 2, 4),
    *made("eye", 4, 2),
    *made("eye", 2, 0),
    *made("tensor", [[1, 2], [3, 4]]),
    *made("tensor", [True, 2.5]),
    *made("tensor", [[], []]),
    *made("as_tensor", 3),
    Op("as_tensor", lambda m, x: m.as_tensor(x, dtype=m.float64), (2, 3)),
    *like("zeros_like"),
    *like("ones_like"),
    *like("full_like", 3),
    *like("Tensor.new_zeros", [4, 1]),
    *like("Tensor.new_ones", [4]),
    *like("Tensor.new_full", [4], 3),
    Op("empty", lambda m, x: m.empty(2, 3, dtype=x.dtype, device=x.device).zero_(), ()),
    Op("empty_like", lambda m, x: m.empty_like(x).zero_(), (2, 3)),
    Op("Tensor.new_empty", lambda m, x: x.new_empty(4).zero_(), (2, 3)),
    Op("numel", (2, 3)),
    *(Bad(name, 2, -1, error=ShapeError, says="-1") for name in ("zeros", "ones", "empty")),
    Bad("zeros", 2.5, error=TypeError),
    Bad("zeros", 2, dtype="float32", error=DTypeError),
    Bad("full", [2], "a", error=TypeError),
    *(Bad("arange", *arguments, error=ArgumentError) for arguments in ([0, 1, 0], [1, 0, 1], [float("inf")])),
    Bad("linspace", 0, 1, -1, error=ArgumentError),
    Bad("tensor", [[1], [2, 3]], error=ShapeError),
    Bad("tensor", ["a"], error=DTypeError),
]
