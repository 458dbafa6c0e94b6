"""Convolution and pooling."""

import math
from functools import partial

from lightgrad.errors import ArgumentError, DTypeError, ShapeError

from . import FLOATS, Bad, Op, given, normal

IMAGES = (2, 3, 7, 6)
TIES = given([[[1.0, 1.0, 0.0, 2.0], [1.0, 0.0, 2.0, 2.0]]])
NOT_FINITE = given([[[-math.inf, -math.inf, 1.0], [-math.inf, 3.0, math.nan]]])


# A convolution rounds the product, then adds the bias. With no input channels PyTorch drops the output's too.
conv = partial(Op, dtypes=FLOATS, rounds_once=False, skip="sizes")
pool = partial(Op, dtypes=FLOATS)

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
    pool("F.max_pool1d", (2, 3, 9), 3, 2, 1, ceil_mode=True),
    pool("F.max_pool1d", (3, 9), 2, dilation=2, return_indices=True),
    pool("F.max_pool2d", IMAGES, 2),
    # In a narrower image a dilated window meets only padding, and so has no index.
    pool("F.max_pool2d", IMAGES, [3, 2], [2, 1], 1, [1, 2], return_indices=True, skip="sizes"),
    pool("F.max_pool2d", (3, 7, 6), 2, 3, 1, ceil_mode=True),
    pool("F.max_pool2d", (3, 7, 6), 4, 2, ceil_mode=True),
    pool("F.max_pool2d", TIES, 2, smooth=False),
    pool("F.max_pool2d", NOT_FINITE, 2, 1, 1, return_indices=True, finite=False),
    pool("F.avg_pool1d", (2, 3, 9), 4, 2, 1, True, False),
    pool("F.avg_pool2d", IMAGES, 2),
    pool("F.avg_pool2d", IMAGES, 3, [2, 1], 1, ceil_mode=True),
    pool("F.avg_pool2d", IMAGES, [4, 3], 2, 1, ceil_mode=True),
    pool("F.avg_pool2d", (3, 7, 6), 3, 2, 1, ceil_mode=True, count_include_pad=False),
    pool("F.avg_pool2d", IMAGES, 2, 1, divisor_override=3),
    pool(
        "F.adaptive_avg_pool2d", IMAGES, 1, skip="sizes"
    ),  # for this size alone, PyTorch takes an empty image
    pool("F.adaptive_avg_pool2d", IMAGES, [3, 2]),
    pool("F.adaptive_avg_pool2d", (3, 7, 6), [None, 8]),
    pool("F.adaptive_avg_pool2d", (3, 2, 3), [4, 7]),
    Bad("F.conv1d", (9,), (5, 3, 4), error=ShapeError, says="(9,)"),
    Bad("F.conv2d", IMAGES, (5, 4, 3, 3), error=ShapeError, says="needs 4 input channels, got 3"),
    Bad("F.conv2d", IMAGES, (5, 1, 3, 3), groups=3, error=ShapeError, says="3 groups"),
    Bad("F.conv2d", IMAGES, (5, 3, 8, 3), error=ShapeError, says="(8, 3)"),
    Bad("F.conv2d", IMAGES, (5, 3, 3, 3), (4,), error=ShapeError, says="bias"),
    Bad("F.conv2d", IMAGES, normal(5, 3, 3, 3, dtype="float64"), error=DTypeError, says="float64"),
    Bad("F.conv2d", IMAGES, (5, 3, 3, 3), stride=0, error=ArgumentError, says="stride"),
    Bad("F.conv2d", IMAGES, (5, 3, 3, 3), padding=[1, 1, 1], error=ArgumentError, says="[1, 1, 1]"),
    Bad("F.conv2d", IMAGES, (5, 3, 3, 3), stride=2, padding="same", error=ArgumentError, says="stride of 1"),
    Bad("F.max_pool2d", IMAGES, 2, padding=2, error=ArgumentError, says="half"),
    Bad("F.max_pool2d", IMAGES, 7, error=ShapeError, says="(7, 6)"),
    Bad("F.avg_pool2d", IMAGES, 2, divisor_override=0, error=ArgumentError, says="divisor_override"),
    Bad("F.adaptive_avg_pool2d", IMAGES, -1, error=ArgumentError, says="-1"),
]
