"""The activations, normalisations, padding and dropout of nn.functional."""

import math
from functools import partial

from lightgrad.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError

from . import FLOATS, Bad, Op, constant, given, indices, mask, normal, positive

EXTREMES = given([-200.0, -30.0, 30.0, 200.0])
AT_ZERO = given([-1.0, 0.0, 1.0])


def batch_norm_and_statistics(m, x, mean, variance, weight, bias):
    """The statistics depend on the input but have no gradient, so finite differences do not apply."""
    mean, variance = mean.clone(), variance.clone()
    return m.nn.functional.batch_norm(x, mean, variance, weight, bias, True, 0.3), mean, variance


def statistics(channels):
    return constant((channels,)), constant(positive(channels))


def attention_that_drops_nothing(m, query, key, value, **options):
    """No draw is below so small a probability, so the result is that without dropout."""
    return m.nn.functional.scaled_dot_product_attention(query, key, value, dropout_p=1e-30, **options)


floating = partial(Op, dtypes=FLOATS)
attention = partial(floating, "F.scaled_dot_product_attention", attention_that_drops_nothing)

ROWS = [
    *(floating(f"F.{name}", (3, 5)) for name in ("elu", "leaky_relu", "logsigmoid", "softplus")),
    *(floating(f"F.{name}", EXTREMES) for name in ("elu", "logsigmoid", "softplus")),
    *(floating(f"F.{name}", AT_ZERO) for name in ("logsigmoid", "softplus")),
    floating("F.leaky_relu", AT_ZERO, 0.2, smooth=False),
    floating("F.leaky_relu", (3, 5), 0.2, True, in_place=True),
    floating("F.elu", (3, 5), 0.5, True, in_place=True),
    floating("F.elu", given([-math.inf, 0.0, math.inf, math.nan]), 0.5, finite=False),
    floating("F.softplus", (3, 5), 2.0, 1.0),
    *(
        floating(f"F.{name}", shape)
        for name in ("softmax", "log_softmax")
        for shape in ((3,), (3, 4), (2, 3, 4))
    ),
    floating("F.hardtanh", (3, 5), -0.5, 0.75),
    floating("F.hardtanh", (3, 5), inplace=True, in_place=True),
    floating("F.relu6", given([-1.0, 0.0, 3.0, 6.0, 7.0]), smooth=False),
    floating("F.layer_norm", (2, 3, 5), [5], (5,), (5,)),
    floating("F.layer_norm", (2, 3, 5), [3, 5], (3, 5), eps=0.1),
    floating("F.layer_norm", (5,), [5]),
    floating("F.layer_norm", (3, 5), [5], None, (5,)),
    floating("F.group_norm", (2, 6, 5), 3, (6,), (6,), skip="sizes"),  # PyTorch sums nothing to NaN
    floating("F.group_norm", (2, 6), 1, eps=0.1),
    floating(
        "F.batch_norm", batch_norm_and_statistics, (4, 3, 2, 5), *statistics(3), (3,), (3,), smooth=False
    ),
    floating("F.batch_norm", (4, 3, 2, 5), None, None, (3,), (3,), True),
    floating("F.batch_norm", (4, 3), None, None, training=True, eps=0.1),
    floating("F.batch_norm", (4, 3, 5), *statistics(3), (3,), (3,)),
    floating("F.normalize", (3, 5)),
    floating("F.normalize", (2, 3, 5), 1.0, -1),
    floating("F.normalize", (3, 5), 3.0, 0, eps=1.5),
    floating("F.normalize", given([[0.0, 0.0], [3.0, 4.0]]), finite=False),
    floating("F.cosine_similarity", (3, 5), (3, 5)),
    floating("F.cosine_similarity", (2, 1, 5), (3, 1), -1),
    floating("F.cosine_similarity", given([[0.0, 0.0], [0.25, 0.125]]), (2, 2), eps=0.5, finite=False),
    Op("F.pad", (2, 3, 4), [1, 2, 0, 1]),
    Op("F.pad", (3, 4), [-1, 2, 1, -2], value=3.0),
    Op("F.pad", (3, 4), [0, 0]),
    *(
        floating("F.pad", shape, widths, mode)
        for mode in ("reflect", "replicate", "circular")
        for shape, widths in (((2, 3, 4, 5), [1, 3, 2, 0]), ((2, 5), [-2, 3]))
    ),
    floating("F.dropout", (3, 5), 0.5, False),
    floating("F.dropout", (3, 5), 1.0),
    floating("F.dropout", (3, 5), 1.0, inplace=True, in_place=True),
    floating("F.dropout2d", (2, 3, 4, 5), 1.0, skip="sizes"),  # only PyTorch takes fewer axes
    # Without key heads there is nothing to share.
    attention((1, 4, 3, 5), (1, 2, 6, 5), (1, 2, 6, 7), skip="sizes", is_causal=True, enable_gqa=True),
    attention((2, 3, 5), (2, 6, 5), (2, 6, 7), attn_mask=normal(3, 6), scale=0.3),
    attention((3, 5), (2, 5), (2, 7), attn_mask=mask(3, 2)),
    Op("F.one_hot", indices(4, 2, 3)),
    Op("F.one_hot", indices(4, 3), 6),
    Bad("F.elu", indices(3, 2), error=DTypeError, says="int64"),
    Bad("F.layer_norm", (2, 5), [4], error=ShapeError, says="(4,)"),
    Bad("F.layer_norm", (2, 5), [5], None, (1,), error=ShapeError, says="bias"),
    Bad("F.group_norm", (2, 5), 2, error=ShapeError, says="5 channels"),
    Bad("F.batch_norm", (1, 3), None, None, training=True, error=ShapeError, says="more than one"),
    Bad("F.batch_norm", (2, 3), None, None, error=ArgumentError, says="running_mean"),
    Bad("F.batch_norm", (2, 3), (1,), (3,), error=ShapeError, says="running_mean"),
    Bad("F.cosine_similarity", (2, 3), (2, 4), error=ShapeError, says="(2, 4)"),
    Bad("F.pad", (3,), [1], error=ShapeError, says="(1,)"),
    Bad("F.pad", (3,), [-2, -2], error=ShapeError, says="(-2, -2)"),
    Bad("F.pad", (2, 3), [3, 0], "reflect", error=ShapeError, says="size 3"),
    Bad("F.pad", (2, 3), [1, 0], "wrap", error=ArgumentError, says="'wrap'"),
    Bad("F.pad", (2, 3), [1, 0], "reflect", 2.0, error=ArgumentError, says="no value"),
    Bad("F.dropout", (3,), 1.5, error=ArgumentError, says="1.5"),
    Bad("F.dropout2d", (3,), error=ShapeError, says="(3,)"),
    Bad("F.scaled_dot_product_attention", (2, 3), (2, 3), (2, 3), dropout_p=-0.1, says="-0.1"),
    Bad("F.one_hot", given([0, 3]), 3, error=OutOfRangeError, says="index 3"),
    Bad("F.one_hot", given([-1]), error=OutOfRangeError, says="index -1"),
    Bad("F.one_hot", (3,), error=DTypeError, says="float32"),
]
