"""Resizing, sampling and rearranging images, and the rarer poolings and normalisations."""

import math
from functools import partial

from lightgrad.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError

from . import FLOATS, Bad, Op, constant, given, indices, positive, uniform

IMAGE, VOLUME = (2, 3, 4, 5), (1, 2, 3, 4, 5)
POINTS = uniform(-1.75, 1.75, 2, 6, 1, 2)


def instance_norm_and_statistics(m, x, mean, variance):
    mean, variance = mean.clone(), variance.clone()
    return m.nn.functional.instance_norm(x, mean, variance, momentum=0.3), mean, variance


floating = partial(Op, dtypes=FLOATS)
resize = partial(floating, "F.interpolate")
antialiased = partial(resize, antialias=True, dtypes=[*FLOATS, "uint8"])

ROWS = [
    resize(IMAGE, scale_factor=2, dtypes=[*FLOATS, "uint8"]),
    resize(VOLUME, [4, 3, 7], mode="nearest-exact"),
    resize((2, 3, 7), 3, mode="area"),
    resize((1, 2, 70), scale_factor=1.7, mode="linear", skip="sizes"),  # several blocks each way
    resize(IMAGE, [7, 3], mode="bilinear", align_corners=True),
    resize(given([[[1.0, -math.inf, 2.0, 3.0, 4.0]]]), 8, mode="linear", finite=False),
    resize(VOLUME, scale_factor=1.7, mode="trilinear", recompute_scale_factor=True),
    resize(IMAGE, [6, 9], mode="bicubic", dtypes=[*FLOATS, "uint8"]),
    *(antialiased((1, 2, 9, 4), [3, 7], mode=mode) for mode in ("bilinear", "bicubic", "lanczos")),
    *(floating(f"F.upsample{form}", IMAGE, [8, 10]) for form in ("", "_nearest", "_bilinear")),
    floating("F.grid_sample", IMAGE, POINTS, align_corners=False),
    floating("F.grid_sample", IMAGE, POINTS, "bicubic", "reflection", True),
    floating("F.grid_sample", IMAGE, POINTS, "nearest", "reflection", False),
    floating("F.grid_sample", VOLUME, uniform(-1.25, 1.25, 1, 2, 2, 2, 3), "bilinear", "border", True),
    floating(
        "F.grid_sample", IMAGE, given([[[[math.nan, 0.5]]]] * 2), "nearest", "zeros", True, finite=False
    ),
    floating("F.affine_grid", (2, 2, 3), list(IMAGE), False),
    floating("F.affine_grid", (1, 3, 4), list(VOLUME), True),
    Op("F.pixel_shuffle", (2, 8, 3, 5), 2),
    Op("F.pixel_unshuffle", (2, 6, 9), 3, skip="empty"),  # PyTorch leaves an empty input as it is
    Op("F.channel_shuffle", (2, 6, 5), 3),
    floating("F.unfold", IMAGE, [2, 3], [2, 1], 1, [1, 2]),
    floating("F.fold", (2, 8, 9), [4, 5], 2, 1, [0, 1], [1, 2]),
    floating("F.instance_norm", IMAGE, None, None, (3,), (3,), skip="empty"),
    floating(
        "F.instance_norm",
        instance_norm_and_statistics,
        IMAGE,
        constant((3,)),
        constant(positive(3)),
        smooth=False,
        skip="empty",
    ),
    floating("F.local_response_norm", IMAGE, 2, 0.5),
    floating("F.lp_pool1d", (2, 3, 5), 2, 2, ceil_mode=True),
    floating("F.lp_pool2d", positive(*IMAGE), 1.5, [2, 3], 1),
    floating("F.lp_pool3d", VOLUME, math.inf, 2),
    Op("F.max_pool2d", IMAGE, 2, 1, 1, return_indices=True, dtypes=["int64", "uint8"]),
    Op("F.max_pool2d", given([[[2**60, 2**60 + 1]]]), [1, 2], dtypes=["int64"]),
    floating("F.max_unpool1d", (1, 3), given([[1, 1, 5]]), 2, smooth=False, skip="sizes"),
    floating("F.max_unpool2d", (1, 1, 2), given([[[5, 3]]]), 2, output_size=[3, 5], skip="sizes"),
    floating("F.max_unpool3d", (1, 1, 1, 2), given([[[[5, 3]]]]), 2, skip="sizes"),
    Bad("F.interpolate", IMAGE, error=ArgumentError, says="size"),
    Bad("F.interpolate", IMAGE, 3, mode="linear", error=ShapeError, says="(2, 3, 4, 5)"),
    Bad("F.interpolate", IMAGE, 3, align_corners=False, error=ArgumentError, says="align_corners"),
    Bad("F.interpolate", IMAGE, 3, antialias=True, error=ArgumentError, says="antialias"),
    Bad("F.interpolate", IMAGE, scale_factor=0.1, error=ShapeError, says="(0, 0)"),
    Bad("F.interpolate", indices(3, *IMAGE), 3, mode="bilinear", error=DTypeError, says="int64"),
    Bad("F.grid_sample", IMAGE, (2, 3, 3, 3), error=ShapeError, says="(2, 3, 3, 3)"),
    Bad("F.grid_sample", IMAGE, POINTS, padding_mode="wrap", error=ArgumentError, says="'wrap'"),
    Bad("F.affine_grid", (2, 3, 3), list(IMAGE), error=ShapeError, says="(2, 3, 3)"),
    Bad("F.pixel_shuffle", IMAGE, 2, error=ShapeError, says="2 * 2"),
    Bad("F.unfold", IMAGE, 5, error=ShapeError, says="kernel 5"),
    Bad("F.fold", (2, 8, 9), [4, 5], 2, error=ShapeError, says="12 windows"),
    Bad("F.instance_norm", (2, 3, 1), error=ShapeError, says="more than one"),
    Bad("F.max_unpool1d", (1, 1), given([[2]]), 2, error=OutOfRangeError, says="index 2"),
]
