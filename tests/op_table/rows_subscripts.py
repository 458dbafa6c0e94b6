"""Reading and writing through `[]`, and `gather`."""

import operator

import numpy as np
from numpy import s_

from lightgrad.errors import DTypeError, OutOfRangeError, ShapeError

from . import Bad, Op, given, indices, mask, normal
from .records import resolve

SHAPE = (3, 4, 5)
BASIC = [
    s_[0], s_[-1, 2], s_[1, 2, 3], s_[:], s_[...], s_[()], s_[None], s_[1:], s_[::2, 1:-1], s_[2:1],
    s_[..., 1::3], s_[0, ..., None, -1], s_[-99:99, None, :, 4],
]  # fmt: skip
# Without repeats, so that writing to them is well defined.
ADVANCED = [
    s_[[2, 0]], s_[:, [3, -4]], s_[[0, 1], [3, 2]], s_[[0, 2], :, [4, 1]], s_[..., [[0, 1], [4, 2]]],
    s_[[[0], [2]], [1, 3]], s_[1, :, [0, 2]], s_[None, [1], 1:, None], s_[[True, False, True]],
    s_[:, [True, False, False, True], [0, 1]], s_[True], s_[False], s_[0, True], s_[[0, 1], ..., [2, 3], 0],
]  # fmt: skip
NEGATIVE_STEPS = [s_[::-1], s_[:, 3:0:-2, ::-1], s_[-1, ::-3], s_[::-1, [0, 2]]]


def reading(index):
    return lambda m, x: x[index]


def putting(name, accumulate):
    return lambda m, x, rows, columns, values: resolve(m, name)(x, (rows, columns), values, accumulate)


def writing(index):
    return lambda m, x, value: operator.setitem(x, index, value)


def written(index):
    def reference(x, value):
        x[index] = value
        return x

    return reference


def selected_shape(index):
    """One that broadcasts to the selection, wherever NumPy and PyTorch put its other axes."""
    return np.empty(SHAPE)[index].shape[-1:]


def assignment(function, *inputs, **options):
    return Op("Tensor.__setitem__", function, *inputs, in_place=True, **options)


def read(m, x, *index):
    return x[index]


def write(m, x, value, *index):
    x[index] = value


def shift_right(m, x):
    x[1:] = x[:-1]


def scale_rows(m, x, y):
    x[[0, 2]] *= y
    x[:, 1:] += x[:, :1].clone()


ROWS = [
    *(Op("Tensor.__getitem__", reading(index), SHAPE) for index in BASIC + ADVANCED),
    *(Op("Tensor.__getitem__", reading(i), SHAPE, reference=lambda x, i=i: x[i]) for i in NEGATIVE_STEPS),
    Op("Tensor.__getitem__", read, SHAPE, indices(3, 7)),
    Op("Tensor.__getitem__", read, SHAPE, indices(3, 2, 1), slice(1, None), indices(5, 6, dtype="int32")),
    Op("Tensor.__getitem__", read, SHAPE, indices(3)),
    Op("Tensor.__getitem__", read, SHAPE, mask(3, 4)),
    Op("Tensor.__getitem__", read, SHAPE, ..., mask(5)),
    Op("Tensor.__getitem__", read, SHAPE, mask(*SHAPE)),
    *(assignment(writing(index), SHAPE, ()) for index in BASIC + ADVANCED),
    *(assignment(writing(index), SHAPE, selected_shape(index)) for index in BASIC + ADVANCED[:6]),
    *(assignment(writing(index), SHAPE, 2) for index in (s_[1:, 0], s_[:, [0, 0, 3]])),
    *(assignment(writing(i), SHAPE, selected_shape(i), reference=written(i)) for i in NEGATIVE_STEPS),
    assignment(writing(s_[0]), SHAPE, (1, 1, 4, 5)),
    assignment(writing(s_[0]), SHAPE, normal(5, dtype="float32")),
    assignment(write, SHAPE, (5,), mask(3, 4)),
    assignment(write, SHAPE, 1, mask(*SHAPE)),
    # The last write wins. PyTorch gives a gradient to the others too, which finite differences refute.
    assignment(writing([1, 0, 1]), (3, 2), (3, 2), reference=written([1, 0, 1])),
    assignment(shift_right, (4, 3), reference=lambda x: x[[0, 0, 1, 2]]),
    assignment(scale_rows, (3, 4), (4,), rounds_once=False),
    *(Op("gather", (3, 4), dim, indices(3, 2, 4)) for dim in (0, 1)),
    Op("gather", (2, 3, 4), -1, indices(4, 2, 2, 6)),
    Op("gather", (3,), 0, given([1, 1, 1])),
    *(
        Op(name, putting(name, accumulate), (4, 5), given([3, 0, -2]), given([[1], [4]]), (3,))
        for name in ("index_put", "Tensor.index_put_")
        for accumulate in (False, True)
    ),
    *(
        Bad("Tensor.__getitem__", reading(index), (2, 3), error=OutOfRangeError, named="index")
        for index in (s_[2], s_[0, -4], s_[0, 0, 0], s_[..., ...], s_[[2]], s_[[True]], s_[0.5], s_["a"])
    ),
    Bad("Tensor.__getitem__", reading(s_[[0, 1], [0, 1, 2]]), (2, 3), error=IndexError, named="index"),
    Bad("Tensor.__setitem__", writing([5]), (2, 3), 0, error=OutOfRangeError, named="index"),
    *(
        Bad("Tensor.__setitem__", writing(i), (2, 3), (2,), error=ShapeError, named="assignment")
        for i in (0, [0])
    ),
    *(Bad("gather", (3,), 0, given([index]), error=OutOfRangeError, says=str(index)) for index in (-1, 3)),
    Bad("gather", (3,), 0, (2,), error=DTypeError),
    Bad("gather", (2, 3), 1, indices(3, 3, 1), error=ShapeError),
]
