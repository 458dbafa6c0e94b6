"""The less common activations, dropouts and losses of nn.functional, and bags of embeddings."""

import math
from functools import partial

from lightgrad.errors import ArgumentError, OutOfRangeError, ShapeError, UnsupportedError

from . import FLOATS, Bad, Op, constant, given, indices, normal, positive, uniform

X = normal(3, 4, scale=3)
SIGNS = constant(given([1.0, -1.0, -1.0]))
IDS, OFFSETS = given([1, 3, 3, 0, 2, 1]), given([0, 3, 3, 5])
LABELS = given([[1, 1], [2, 0], [0, 0]])


def ctc_of_logits(m, logits, *arguments, **options):
    return m.nn.functional.ctc_loss(logits.log_softmax(-1), *arguments, **options)


def shrunk_embedding(m, ids, weight):
    table = weight.clone()
    return m.nn.functional.embedding(ids, table, max_norm=1.5), table


floating = partial(Op, dtypes=FLOATS)
fixed = partial(floating, skip="sizes")  # labels and lengths are tied to the sizes
ctc = partial(fixed, "F.ctc_loss", ctc_of_logits, rounds_once=False)

ROWS = [
    *(floating(f"F.{name}", X) for name in ("selu", "mish", "hardswish", "hardshrink", "softshrink", "glu")),
    *(Op(f"F.{name}", X, dtypes=[*FLOATS, "int32"]) for name in ("tanhshrink", "softsign", "relu6")),
    *(floating(f"F.{name}_", X) for name in ("celu", "elu", "hardtanh", "leaky_relu", "rrelu", "selu")),
    floating("F.hardswish", given([-4.0, -3.0, 3.0, 4.0]), True, in_place=True, smooth=False),
    # PyTorch's slope is a float32's 1 / 6.
    floating("F.hardsigmoid", X, peer=lambda m, x: m.nn.functional.relu6(x + 3) / 6),
    floating("F.celu", X, 0.5),
    floating("F.prelu", (2, 3, 4), (3,)),
    # At 0, PyTorch's second derivative takes the other side than its first.
    floating("F.prelu", given([-1.0, 0.0, 1.0]), (1,), finite=False),
    floating("F.rrelu", X, 0.25, 0.25, True),
    floating("F.softmin", X, 0),
    Op("F.threshold", X, 0.5, 2.0),
    Op("F.threshold_", X, 0.5, 2.0),
    # So high a temperature leaves nothing of the draw.
    floating("F.gumbel_softmax", X, math.inf),
    *(  # only when it drops everything does PyTorch take an input without channels
        floating(f"F.{name}", (2, 3, 4), 1.0, True, skip="empty")
        for name in ("dropout1d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
    ),
    floating("F.soft_margin_loss", (3,), SIGNS),
    floating("F.multilabel_soft_margin_loss", (3, 4), uniform(0, 1, 3, 4), positive(4)),
    floating("F.poisson_nll_loss", (3, 4), positive(3, 4), full=True),
    floating("F.poisson_nll_loss", positive(3, 4), positive(4), False, reduction="none"),
    floating("F.gaussian_nll_loss", (3, 4), (3, 4), positive(3), True),
    floating("F.gaussian_nll_loss", (3, 4), (3, 4), positive(3, 4), eps=1.5, smooth=False),
    floating("F.margin_ranking_loss", (3,), (3,), SIGNS, 0.5, reduction="none"),
    floating("F.hinge_embedding_loss", (2, 3), SIGNS),
    floating("F.cosine_embedding_loss", (3, 4), (3, 4), SIGNS, -0.25),
    floating("F.triplet_margin_loss", (3, 4), (3, 4), (3, 4), p=3, swap=True),
    floating("F.triplet_margin_with_distance_loss", (3, 4), (3, 4), (3, 4), reduction="sum"),
    floating("F.multi_margin_loss", (3, 4), indices(4, 3), 2, 0.5, constant(positive(4)), reduction="none"),
    fixed("F.multilabel_margin_loss", (2, 4), given([[3, 0, -1, 1], [-1, 2, 2, 2]]), reduction="none"),
    ctc((4, 3, 3), LABELS, [4, 3, 2], [2, 1, 0]),
    ctc((4, 3, 3), given([1, 1, 0]), [2, 4, 0], [2, 1, 0], 2, "none", True),
    floating("F.pairwise_distance", (3, 4), (4,), 3.0, keepdim=True),
    floating("F.pdist", (4, 3), 3.0, skip="empty"),  # PyTorch's backward crashes on no rows
    floating("F.bilinear", (2, 3), (2, 4), (5, 3, 4), (5,)),
    # PyTorch's second derivative forgets the scaling.
    fixed("F.embedding", IDS, (4, 3), scale_grad_by_freq=True, finite=False),
    fixed("F.embedding", shrunk_embedding, IDS, (5, 3), smooth=False, rounds_once=False),
    fixed("F.embedding_bag", IDS, (4, 3), OFFSETS, padding_idx=-2, smooth=False),
    fixed("F.embedding_bag", IDS, (4, 3), OFFSETS, mode="max"),
    fixed(
        "F.embedding_bag",
        IDS,
        (4, 3),
        given([0, 2, 6]),
        mode="sum",
        per_sample_weights=normal(6),
        include_last_offset=True,
    ),
    floating("F.embedding_bag", indices(4, 2, 5), (4, 3)),
    Bad("F.glu", (2, 3), error=ShapeError, says="(2, 3)"),
    Bad("F.prelu", (2, 3), (2,), error=ShapeError, says="3 slopes"),
    Bad("F.dropout1d", (2, 3, 4, 5), error=ShapeError, says="2 or 3 axes"),
    Bad("F.gaussian_nll_loss", (3,), (3,), -1.0, error=ArgumentError, says="negative"),
    Bad("F.margin_ranking_loss", (3, 1), (3,), (3,), error=ShapeError, says="(3, 1)"),
    Bad("F.multi_margin_loss", (1, 3), given([3]), error=OutOfRangeError, says="index 3"),
    Bad("F.ctc_loss", (4, 3, 3), LABELS, [5, 3, 2], [2, 1, 0], error=ShapeError, says="input_lengths"),
    Bad("F.ctc_loss", (4, 3, 2), LABELS, [4, 3, 2], [2, 1, 0], error=OutOfRangeError, says="index 2"),
    Bad("F.bilinear", (2, 3), (2, 4), (5, 4, 3), error=ShapeError, says="(5, 4, 3)"),
    Bad("F.embedding_bag", IDS, (4, 3), given([0, 3, 2]), error=ArgumentError, says="offsets"),
    Bad("F.embedding_bag", IDS, (4, 3), given([0, 7]), error=OutOfRangeError, says="7"),
    Bad("F.embedding_bag", IDS, (4, 3), OFFSETS, sparse=True, error=UnsupportedError, says="sparse"),
]
