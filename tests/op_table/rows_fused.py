"""The fused ops of a transformer."""

from math import inf

import numpy as np

from lightgrad.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError, UnsupportedError

from . import FLOATS, Bad, Op, constant, given, indices, mask, normal


def rotated(x, positions, base, interleaved, rotary_dim):
    """RoPE as a product of complex numbers."""
    r = rotary_dim or x.shape[-1]
    real, imaginary = (np.s_[0:r:2], np.s_[1:r:2]) if interleaved else (np.s_[: r // 2], np.s_[r // 2 : r])
    angles = positions[..., None, None] * base ** (-2 * np.arange(r // 2) / r)
    turned = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * angles)
    out = x.copy()
    out[..., real], out[..., imaginary] = turned.real, turned.imag
    return out


def rope_reference(q, k, offset=0, positions=None, base=10000.0, interleaved=False, rotary_dim=None):
    positions = offset + np.arange(q.shape[1]) if positions is None else positions
    return [rotated(x, positions, base, interleaved, rotary_dim) for x in (q, k)]


def rope(q=(2, 5, 4, 8), k=(2, 5, 2, 8), **options):
    return Op("rope", q, k, reference=rope_reference, dtypes=FLOATS, **options)


def half_of_rope(position):
    return Op(
        "rope",
        lambda m, q, k: m.rope(q, k, offset=3)[position],
        (1, 3, 2, 4),
        (1, 3, 1, 4),
        reference=lambda q, k: rope_reference(q, k, offset=3)[position],
        dtypes=FLOATS,
    )


ROPE = [
    *(
        rope(interleaved=interleaved, **options)
        for interleaved in (False, True)
        for options in (
            {},
            {"offset": 1000, "base": 500.0},
            {"rotary_dim": 6},
            {"positions": indices(50, 5)},
            {"positions": indices(50, 2, 5, dtype="int32"), "rotary_dim": 2},
            {"q": (1, 3, 2, 74), "k": (1, 3, 3, 74)},
            {"q": (1, 2, 2, 128), "k": (1, 2, 1, 128), "rotary_dim": 64},
        )
    ),
    rope(positions=indices(50, 1, 5)),
    rope(k=constant((2, 5, 2, 8))),
    rope((2, 0, 4, 8), (2, 0, 2, 8)),
    rope((0, 5, 4, 8), (0, 5, 2, 8)),
    rope(k=(2, 5, 0, 8)),
    rope((1, 2, 1, 7), (1, 2, 1, 7), rotary_dim=4),
    *map(half_of_rope, (0, 1)),
    Op(
        "rope",
        lambda m, x: m.rope(x, x),
        (1, 3, 2, 4),
        reference=lambda x: rope_reference(x, x),
        dtypes=FLOATS,
    ),
    *(
        Bad("rope", (1, 3, 2, 4), k, error=ShapeError)
        for k in ((1, 2, 2, 4), (2, 3, 2, 4), (1, 3, 2, 6), (3, 4))
    ),
    *(Bad("rope", (1, 3, 2, 4), (1, 3, 2, 4), rotary_dim=r, error=ShapeError) for r in (0, 3, 6, -2)),
    Bad("rope", (1, 3, 2, 4), normal(1, 3, 2, 4, dtype="float64"), error=DTypeError),
    Bad("rope", indices(5, 1, 3, 2, 4), indices(5, 1, 3, 2, 4), error=DTypeError),
    Bad("rope", (1, 3, 2, 4), (1, 3, 2, 4), offset=-1, error=ArgumentError, says="-1"),
    Bad("rope", (1, 3, 2, 4), (1, 3, 2, 4), base=0.0, error=ArgumentError),
    Bad("rope", (1, 3, 2, 4), (1, 3, 2, 4), positions=given([0, -1, 2]), error=ArgumentError),
    Bad("rope", (1, 3, 2, 4), (1, 3, 2, 4), positions=given([0, 1]), error=ShapeError),
    Bad("rope", (1, 3, 2, 4), (1, 3, 2, 4), positions=normal(3), error=DTypeError),
    Bad("rope", (1, 3, 2, 4), (1, 3, 2, 4), positions=given([0, 1, 2]), offset=1, error=ArgumentError),
    Bad("rope", (1, 3, 2, 4), (1, 3, 2, 4), scaling={"rope_type": "odd"}, error=UnsupportedError, says="odd"),
]

SDPA = "F.scaled_dot_product_attention"


def attention(q=(2, 4, 3, 6), k=(2, 4, 5, 6), v=None, **options):
    # PyTorch checks no shapes when an input is empty, so the empty cases have rows of their own.
    return Op(SDPA, q, k, v or k, dtypes=FLOATS, **{"skip": "empty", **options})


def long_attention(queries, keys, **options):
    """Longer than a block of queries or of keys."""
    return attention((1, 2, queries, 8), (1, 1, keys, 8), enable_gqa=True, skip="sizes", **options)


ATTENTION = [
    attention(),
    attention(v=(2, 4, 5, 7), scale=0.7),
    attention(scale=-0.5, is_causal=False),
    attention(scale=0.0),
    attention(q=(2, 4, 0, 6)),
    attention(k=(2, 4, 0, 6)),
    attention(v=(2, 4, 5, 0)),
    attention((0, 4, 3, 6), (0, 4, 5, 6)),
    attention((2, 0, 3, 6), (2, 0, 5, 6)),
    *(attention(k=(2, 4, keys, 6), is_causal=True) for keys in (2, 3, 5)),
    *(attention(k=(2, heads, 5, 6), enable_gqa=True, is_causal=heads == 2) for heads in (1, 2)),
    *(attention(attn_mask=mask(*shape)) for shape in ((3, 5), (2, 1, 1, 5), (2, 4, 3, 5), (3, 1))),
    *(attention(attn_mask=normal(*shape)) for shape in ((3, 5), (2, 1, 1, 5), (2, 4, 3, 5))),
    attention(attn_mask=constant((4, 3, 5))),
    attention(k=(2, 2, 5, 6), enable_gqa=True, attn_mask=mask(2, 4, 3, 5)),
    attention(k=(2, 2, 5, 6), enable_gqa=True, attn_mask=normal(1, 4, 3, 5)),
    attention((1, 1, 2, 4), (1, 1, 3, 4), attn_mask=constant(given([[-inf] * 3, [0, -inf, 1]]))),
    attention((3, 6), (5, 6), is_causal=True),
    attention((2, 3, 6), (2, 5, 6), attn_mask=mask(3, 5)),
    attention((4, 3, 6), (2, 5, 6), enable_gqa=True),
    attention((2, 2, 4, 3, 6), (2, 2, 2, 5, 6), enable_gqa=True),
    attention(k=(1, 1, 5, 6)),
    attention(k=(5, 6), v=(2, 1, 5, 3)),
    long_attention(150, 150, is_causal=True),
    long_attention(70, 300, attn_mask=mask(70, 300)),
    long_attention(1, 300),
    Bad(SDPA, (1, 2, 3, 4), (1, 2, 3, 5), (1, 2, 3, 4), error=ShapeError, named="attention"),
    Bad(SDPA, (1, 2, 3, 4), (1, 2, 3, 4), (1, 2, 5, 4), error=ShapeError, named="attention"),
    Bad(SDPA, (1, 4, 3, 4), (1, 2, 3, 4), (1, 2, 3, 4), error=ShapeError, says="enable_gqa"),
    Bad(SDPA, (1, 4, 3, 4), (1, 3, 3, 4), (1, 3, 3, 4), enable_gqa=True, error=ShapeError, named="attention"),
    Bad(SDPA, (1, 2, 3, 4), (1, 2, 3, 4), (1, 2, 3, 4), mask(3, 2), error=ShapeError, named="attention"),
    Bad(SDPA, (3, 4), (3, 4), (3, 4), mask(3, 2), error=ShapeError, named="attention"),
    Bad(SDPA, (3, 4), (3, 4), (3, 4), indices(2, 3, 3), error=DTypeError, named="attention"),
    Bad(SDPA, (3, 4), (3, 4), normal(3, 4, dtype="float64"), error=DTypeError, named="attention"),
    Bad(SDPA, (4,), (4,), (4,), error=ShapeError),
]


def over_last_axis(m, x, *weight, **options):
    return m.nn.functional.rms_norm(x, x.shape[-1:], *weight, **options)


def swiglu_in_pytorch(torch, gate, up):
    return torch.nn.functional.silu(gate) * up


def swiglu_of_halves(m, x):
    return m.nn.functional.swiglu(*x.chunk(2, -1))


ROWWISE = [
    Op("F.rms_norm", over_last_axis, (2, 3, 5), (5,), dtypes=FLOATS),
    Op("F.rms_norm", over_last_axis, (3, 5), eps=0.5, dtypes=FLOATS),
    Op("F.rms_norm", over_last_axis, (5,), (5,), dtypes=FLOATS),
    Op("F.rms_norm", (130, 300), [300], (300,), 1e-6, skip="sizes", dtypes=FLOATS),  # several blocks
    Op("F.rms_norm", (2, 3, 5), [3, 5], (3, 5), dtypes=FLOATS),
    Op("F.rms_norm", given([[0.0, 0.0], [1.0, 2.0]]), [2], (2,), 0.01, dtypes=FLOATS),
    *(Op("F.swiglu", shape, shape, peer=swiglu_in_pytorch) for shape in ((2, 3, 5), (300,))),
    Op(
        "F.swiglu", given([-200.0, 0.0, 200.0]), (3,), peer=swiglu_in_pytorch, skip="sizes"
    ),  # no broadcasting
    Op(
        "F.swiglu",
        swiglu_of_halves,
        (3, 10),
        reference=lambda x: x[:, :5] / (1 + np.exp(-x[:, :5])) * x[:, 5:],
        dtypes=FLOATS,
    ),
    Bad("F.rms_norm", (3, 5), [4], error=ShapeError),
    Bad("F.rms_norm", (3, 5), [5], (4,), error=ShapeError),
    Bad("F.rms_norm", indices(5, 3, 5), [5], error=DTypeError),
    Bad("F.swiglu", (3, 5), (3, 4), error=ShapeError),
]

REDUCTIONS = "mean", "sum", "none"

LOOKUPS = [
    *(Op("F.embedding", indices(4, *shape), (4, 5)) for shape in ((), (7,), (2, 3))),
    Op("F.embedding", indices(4, 7, dtype="int32"), (4, 5)),
    Op("F.embedding", indices(30, 400), (30, 70), skip="sizes"),  # several blocks
    *(Op("F.embedding", given([0, 3, 1, 3]), (4, 5), index, smooth=False) for index in (0, -1)),
    *(Op("F.cross_entropy", (6, 5), indices(5, 6), reduction=reduction) for reduction in REDUCTIONS),
    *(Op("F.cross_entropy", (3, 5), given([4, -100, 0]), reduction=reduction) for reduction in REDUCTIONS),
    *(Op("F.cross_entropy", (2, 5, 3, 4), indices(5, 2, 3, 4), reduction=name) for name in ("mean", "none")),
    *(Op("F.cross_entropy", (5,), indices(5), reduction=name) for name in ("mean", "none")),
    Op("F.cross_entropy", (6, 3), indices(3, 6), ignore_index=1),
    Op("F.cross_entropy", (40, 700), indices(700, 40), skip="sizes"),  # long rows
    Op("F.cross_entropy", (2, 3), given([-100, -100]), finite=False),
    Op("F.cross_entropy", given([[1000.0, 0.0, -1000.0]] * 3), given([0, 1, 2]), smooth=False),
    Op("F.cross_entropy", given([[-inf, 0.0, 1.0]]), given([1]), smooth=False, dtypes=FLOATS),
    *(Op("F.mse_loss", (3, 5), (3, 5), reduction=reduction, dtypes=FLOATS) for reduction in REDUCTIONS),
    *(Bad("F.embedding", given([0, i]), (4, 5), error=OutOfRangeError, says=str(i)) for i in (-1, 4)),
    Bad("F.embedding", (3,), (4, 5), error=DTypeError),
    Bad("F.embedding", given([0]), (4,), error=ShapeError),
    Bad("F.embedding", given([0]), (4, 5), 4),
    *(Bad("F.cross_entropy", (1, 5), given([i]), error=OutOfRangeError, says=str(i)) for i in (-1, 5)),
    Bad("F.cross_entropy", (2, 5), given([0]), error=ShapeError),
    Bad("F.cross_entropy", (1, 5), given([0]), reduction="most", error=ArgumentError, says="'most'"),
    Bad("F.mse_loss", (3,), (3,), reduction="most", error=ArgumentError, says="'most'"),
]

ROWS = ROPE + ATTENTION + ROWWISE + LOOKUPS
