"""The losses of nn.functional, beyond the plain calls of the fused ones."""

import math
from functools import partial

from lightgrad.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError, UnsupportedError

from . import FLOATS, Bad, Op, constant, given, indices, normal, positive, uniform

REDUCTIONS = ("none", "mean", "sum")
CLASS_WEIGHTS = constant(positive(5))
SOME_IGNORED = given([1, -100, 4, 1])
ALL_IGNORED = given([-100] * 4)


floating = partial(Op, dtypes=FLOATS)
# PyTorch takes an input without classes, which is an error here. Empty batches have rows of their own.
over_classes = partial(floating, skip="sizes")
# The logits are rounded to bfloat16 before the loss is taken, as those of `linear` are.
linear_loss = partial(over_classes, "F.linear_cross_entropy", rounds_once=False)

ROWS = [
    *(
        row
        for reduction in REDUCTIONS
        for row in (
            floating("F.l1_loss", (3, 4), (3, 4), reduction=reduction),
            floating("F.l1_loss", (3, 4), (3, 4), reduction=reduction, weight=positive(3, 4)),
            floating("F.mse_loss", (3, 4), (3, 4), reduction=reduction, weight=positive(3, 4)),
            floating("F.huber_loss", (3, 4), (3, 4), reduction, 0.7),
            floating("F.huber_loss", (3, 4), (3, 4), reduction, weight=positive(3, 4)),
            floating("F.smooth_l1_loss", (3, 4), (3, 4), reduction=reduction, beta=0.7),
            floating(
                "F.binary_cross_entropy", uniform(0.1, 0.9, 3, 4), uniform(0, 1, 3, 4), reduction=reduction
            ),
            floating("F.binary_cross_entropy_with_logits", (3, 4), uniform(0, 1, 3, 4), reduction=reduction),
            floating("F.kl_div", (3, 4), positive(3, 4), reduction=reduction),
            over_classes("F.nll_loss", (4, 5), SOME_IGNORED, reduction=reduction),
            over_classes("F.nll_loss", (2, 5, 3), indices(5, 2, 3), CLASS_WEIGHTS, reduction=reduction),
            over_classes("F.cross_entropy", (4, 5), SOME_IGNORED, CLASS_WEIGHTS, reduction=reduction),
            over_classes("F.cross_entropy", (4, 5), SOME_IGNORED, reduction=reduction, label_smoothing=0.2),
            over_classes("F.cross_entropy", (2, 5, 3), uniform(0, 1, 2, 5, 3), reduction=reduction),
            linear_loss((4, 3), (5, 3), SOME_IGNORED, linear_bias=normal(5), reduction=reduction),
        )
    ),
    floating("F.smooth_l1_loss", (3, 4), (3, 4), beta=0.0),
    floating("F.huber_loss", (3, 4), (3, 4), delta=math.inf),
    floating("F.huber_loss", given([0.0, 1.0, -1.0, 3.0]), given([0.0] * 4), smooth=False),
    floating("F.binary_cross_entropy", uniform(0.1, 0.9, 3, 4), uniform(0, 1, 3, 4), constant(positive(4))),
    floating(
        "F.binary_cross_entropy",
        given([0.0, 0.0, 1.0, 1.0]),
        constant(given([0.0, 1.0, 0.0, 1.0])),
        reduction="none",
        finite=False,
        dtypes=["float32"],  # the bound on PyTorch's divisor is a float32
    ),
    floating(
        "F.binary_cross_entropy_with_logits",
        (3, 4),
        uniform(0, 1, 3, 4),
        constant(positive(3, 1)),
        pos_weight=constant(positive(4)),
    ),
    floating("F.binary_cross_entropy_with_logits", given([-200.0, 0.0, 200.0]), given([1.0, 0.25, 0.0])),
    floating("F.kl_div", (3, 4), (3, 4), reduction="batchmean", log_target=True),
    floating("F.kl_div", (3,), constant(given([0.0, 0.25, 0.75])), reduction="sum"),
    over_classes("F.nll_loss", (5,), given(2), CLASS_WEIGHTS),
    over_classes("F.nll_loss", (4, 5), given([1, 2, 4, 1]), ignore_index=1),
    over_classes("F.nll_loss", (4, 5), ALL_IGNORED, finite=False),
    over_classes("F.cross_entropy", (2, 5, 3), indices(5, 2, 3), CLASS_WEIGHTS, label_smoothing=0.2),
    over_classes("F.cross_entropy", (4, 5), uniform(0, 1, 4, 5), CLASS_WEIGHTS, label_smoothing=0.2),
    over_classes("F.cross_entropy", (5,), uniform(0, 1, 5)),
    over_classes("F.cross_entropy", (4, 5), ALL_IGNORED, CLASS_WEIGHTS, finite=False),
    over_classes("F.nll_loss", (0, 5), indices(5, 0), CLASS_WEIGHTS, reduction="sum"),
    over_classes("F.cross_entropy", (0, 5), (0, 5), finite=False),
    linear_loss((0, 3), (5, 3), indices(5, 0), finite=False),
    linear_loss((37, 1), (5, 1), indices(5, 37)),
    linear_loss((4, 3), (5, 3), indices(5, 4)),
    linear_loss(
        (4, 3), (5, 3), given([1, 2, 4, 1]), weight=CLASS_WEIGHTS, ignore_index=2, label_smoothing=0.2
    ),
    linear_loss((3,), (5, 3), given(2), reduction="none"),
    linear_loss((4, 3), (5, 2, 3), indices(5, 4, 2), linear_bias=normal(5, 2)),
    linear_loss((4, 3), (5, 3), uniform(0, 1, 4, 5)),
    linear_loss((4, 3), (5, 3), ALL_IGNORED, finite=False),
    Bad("F.l1_loss", (3,), (3,), reduction="batchmean", error=ArgumentError, says="'batchmean'"),
    Bad("F.mse_loss", (3,), (3,), weight=normal(2), error=ShapeError, says="(2,)"),
    Bad("F.huber_loss", (3,), (3,), delta=0, error=ArgumentError, says="delta"),
    Bad("F.smooth_l1_loss", (3,), (3,), beta=-1, error=ArgumentError, says="-1"),
    Bad("F.binary_cross_entropy", given([0.5, 1.5]), given([0.0, 1.0]), error=ArgumentError, says="1.5"),
    Bad("F.binary_cross_entropy", uniform(0, 1, 3, 1), uniform(0, 1, 3), error=ShapeError, says="(3, 1)"),
    Bad("F.binary_cross_entropy_with_logits", (3,), indices(2, 3), error=DTypeError, says="int64"),
    Bad(
        "F.binary_cross_entropy_with_logits", (3,), (3,), pos_weight=normal(2), error=ShapeError, says="(2,)"
    ),
    Bad("F.nll_loss", (2, 5), given([1, 5]), error=OutOfRangeError, says="index 5"),
    Bad("F.nll_loss", (2, 5), given([1, -1]), error=OutOfRangeError, says="index -1"),
    Bad("F.nll_loss", (2, 0), given([0, 0]), error=ShapeError, says="no classes"),
    Bad("F.nll_loss", (2, 5), (2,), error=DTypeError, says="float32"),
    Bad("F.nll_loss", (2, 5), indices(5, 3), error=ShapeError, says="(3,)"),
    Bad("F.cross_entropy", (2, 5), indices(5, 2), positive(4), error=ShapeError, says="(4,)"),
    Bad("F.cross_entropy", (2, 5), indices(5, 2), label_smoothing=1.5, error=ArgumentError, says="1.5"),
    Bad("F.cross_entropy", (2, 5), (2, 5), ignore_index=1, error=ArgumentError, says="ignore_index"),
    Bad("F.linear_cross_entropy", (2, 3), (5, 4), indices(5, 2), error=ShapeError, says="(5, 4)"),
    Bad("F.linear_cross_entropy", (2, 3), (5, 3), given([0, 5]), error=OutOfRangeError, says="index 5"),
    Bad("F.linear_cross_entropy", (2, 3), (5, 3), indices(5, 2), options=1, error=UnsupportedError),
]
