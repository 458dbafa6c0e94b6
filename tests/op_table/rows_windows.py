"""Pooling."""

import math
from functools import partial

from lightgrad.errors import ArgumentError, ShapeError

from . import FLOATS, Bad, Op, given

IMAGES = (2, 3, 7, 6)
VOLUMES = (2, 3, 5, 4, 3)
TIES = given([[[1.0, 1.0, 0.0, 2.0], [1.0, 0.0, 2.0, 2.0]]])
NOT_FINITE = given([[[-math.inf, -math.inf, 1.0], [-math.inf, 3.0, math.nan]]])


pool = partial(Op, dtypes=FLOATS)

ROWS = [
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
    pool("F.max_pool3d", VOLUMES, [2, 3, 2], 2, 1, ceil_mode=True, return_indices=True),
    pool("F.avg_pool3d", VOLUMES, [3, 1, 1], 2, [1, 0, 0], count_include_pad=False, skip="sizes"),
    pool("F.adaptive_avg_pool1d", (2, 3, 9), 4),
    pool("F.adaptive_avg_pool3d", VOLUMES, [2, None, 5]),
    pool("F.adaptive_max_pool1d", (2, 3, 19), 1),
    pool("F.adaptive_max_pool2d", IMAGES, [3, 8], return_indices=True),
    pool("F.adaptive_max_pool3d", VOLUMES, 2),
    Bad("F.max_pool2d", IMAGES, 2, padding=2, error=ArgumentError, says="half"),
    Bad("F.max_pool2d", IMAGES, 7, error=ShapeError, says="(7, 6)"),
    Bad("F.avg_pool2d", IMAGES, 2, divisor_override=0, error=ArgumentError, says="divisor_override"),
    Bad("F.adaptive_avg_pool2d", IMAGES, -1, error=ArgumentError, says="-1"),
]
