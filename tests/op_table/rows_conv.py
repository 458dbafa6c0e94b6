"""Convolutions."""

from functools import partial

from lightgrad.errors import ArgumentError, DTypeError, ShapeError

from . import FLOATS, Bad, Op, normal

IMAGES = (2, 3, 7, 6)

# With no input channels PyTorch drops the output's too.
conv = partial(Op, dtypes=FLOATS, skip="sizes")

ROWS = [
    conv("F.conv1d", (2, 3, 9), (5, 3, 4), (5,)),
    conv("F.conv1d", (4, 9), (6, 2, 3), None, 2, 3, 2, 2),
    conv("F.conv1d", (2, 3, 9), (5, 3, 4), padding="same"),
    conv("F.conv2d", IMAGES, (5, 3, 4, 4), (5,), padding=1),
    conv("F.conv2d", IMAGES, (5, 3, 1, 1), padding="valid"),
    conv("F.conv2d", (2, 4, 7, 8), (6, 2, 3, 2), (6,), [2, 3], [1, 2], [2, 1], 2),
    conv("F.conv2d", (3, 7, 6), (3, 1, 2, 4), (3,), padding="same", dilation=[3, 1], groups=3),
    conv("F.conv2d", (0, 3, 7, 6), (5, 3, 3, 3), (5,)),
    conv("F.conv2d", (1, 1, 1, 37), (1, 1, 3, 3), (1,), padding=1),
    conv("F.conv2d", (37, 2, 4, 4), (37, 2, 4, 4), (37,)),
    conv("F.conv3d", (2, 2, 4, 5, 3), (3, 2, 2, 3, 1), (3,), [1, 2, 1], [1, 0, 1]),
    conv("F.conv3d", (4, 3, 4, 5), (2, 2, 2, 1, 3), padding="same", dilation=[1, 1, 2], groups=2),
    conv("F.conv_transpose1d", (2, 3, 5), (3, 4, 3), (4,), 2, 1, 1),
    conv("F.conv_transpose1d", (4, 5), (4, 3, 2), (6,), 1, 0, 2, 2, 3),
    conv("F.conv_transpose2d", (2, 3, 4, 3), (3, 2, 4, 4), (2,), stride=2, padding=1),
    conv("F.conv_transpose2d", (2, 4, 3, 4), (4, 1, 1, 2), (4,), [3, 2], [0, 1], [2, 0], 4, [1, 2]),
    conv("F.conv_transpose2d", (0, 3, 4, 3), (3, 2, 2, 2), (2,)),
    conv("F.conv_transpose3d", (1, 2, 2, 3, 2), (2, 3, 2, 2, 3), None, [2, 1, 2], [0, 1, 1]),
    Bad("F.conv1d", (9,), (5, 3, 4), error=ShapeError, says="(9,)"),
    Bad("F.conv2d", IMAGES, (5, 4, 3, 3), error=ShapeError, says="needs 4 input channels, got 3"),
    Bad("F.conv2d", IMAGES, (5, 1, 3, 3), groups=3, error=ShapeError, says="3 groups"),
    Bad("F.conv2d", IMAGES, (5, 3, 8, 3), error=ShapeError, says="(8, 3)"),
    Bad("F.conv2d", IMAGES, (5, 3, 3, 3), (4,), error=ShapeError, says="bias"),
    Bad("F.conv2d", IMAGES, normal(5, 3, 3, 3, dtype="float64"), error=DTypeError, says="float64"),
    Bad("F.conv2d", IMAGES, (5, 3, 3, 3), stride=0, error=ArgumentError, says="stride"),
    Bad("F.conv2d", IMAGES, (5, 3, 3, 3), padding=[1, 1, 1], error=ArgumentError, says="[1, 1, 1]"),
    Bad("F.conv2d", IMAGES, (5, 3, 3, 3), stride=2, padding="same", error=ArgumentError, says="stride of 1"),
    Bad("F.conv3d", (2, 3, 4, 4, 4), (5, 3, 3, 3), error=ShapeError, says="(5, 3, 3, 3)"),
    Bad("F.conv_transpose1d", (2, 3, 2), (3, 4, 2), padding=2, error=ShapeError, says="(-1,)"),
    Bad("F.conv_transpose2d", IMAGES, (5, 3, 3, 3), error=ShapeError, says="needs 5 input channels, got 3"),
    Bad("F.conv_transpose2d", IMAGES, (3, 3, 3, 3), output_padding=1, error=ArgumentError, says="smaller"),
]
