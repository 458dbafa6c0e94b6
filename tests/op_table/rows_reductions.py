"""Reductions, and softmax."""

from math import inf, nan

from lightgrad.errors import ArgumentError, DTypeError, OutOfRangeError

from . import FLOATS, Bad, Op, constant, given, mask, normal, uniform

OVER_SEVERAL_AXES = ["sum", "mean", "amax", "amin", "var", "std", "logsumexp", "all", "any"]
OVER_ONE_AXIS = ["max", "min", "argmax", "argmin"]
SOFTMAXES = "softmax", "log_softmax"

TIES = given([[7.0, 2.0, 7.0], [2.0, 2.0, 7.0]])
WITH_NAN = given([[1.0, nan, 3.0, nan], [4.0, 0.0, -1.0, 2.0]])
WITH_INFINITIES = given([[-inf, 1.0, 2.0], [-inf, -inf, -inf], [inf, 0.0, 1.0]])

ROWS = [
    *(Op(name, (3, 5)) for name in (*OVER_SEVERAL_AXES, *OVER_ONE_AXIS, "norm") if name != "logsumexp"),
    *(Op(name, (2, 3, 5), dim) for name in OVER_SEVERAL_AXES + OVER_ONE_AXIS for dim in (0, -1)),
    *(Op(name, (2, 3, 5), dim=1, keepdim=True) for name in OVER_SEVERAL_AXES + OVER_ONE_AXIS),
    *(Op(name, (2, 3, 5), dim=(2, 0)) for name in OVER_SEVERAL_AXES),
    *(Op(name, (2, 3, 2, 5), dim=(1, -1), keepdim=True) for name in OVER_SEVERAL_AXES),
    *(Op(name, (3, 5), dim=None, keepdim=True) for name in ("sum", "mean", "var", "argmax")),
    *(Op(name, (3, 5), dim=()) for name in ("sum", "mean", "amax", "all", "any")),
    *(
        Op(name, (700, 130), dim, skip="sizes") for name in ("sum", "amax") for dim in (0, 1)
    ),  # several blocks
    *(Op(name, mask(3, 2), 1) for name in ("all", "any", "sum")),
    *(Op(name, (3, 5), (5,)) for name in ("max", "min")),
    *(
        Op(name, lambda m, x, name=name: getattr(m, name)(x, 1, dtype=m.float64), (3, 5))
        for name in ("sum", "mean")
    ),
    Op("sum", lambda m, x: x.sum(dtype=m.int64), constant(given([1.5, 2.75, -0.5]))),
    Op("max", lambda m, x: (x.max(1).values, x.max(1).indices), (3, 5)),
    *(Op(name, TIES, smooth=False) for name in ("amax", "amin", *OVER_ONE_AXIS)),
    *(Op(name, TIES, 1, smooth=False) for name in ("amax", "amin", *OVER_ONE_AXIS)),
    *(Op(name, WITH_NAN, finite=False, dtypes=FLOATS) for name in ("sum", "all", *OVER_ONE_AXIS)),
    *(Op(name, WITH_NAN, 1, finite=False, dtypes=FLOATS) for name in ("amax", "amin", *OVER_ONE_AXIS)),
    *(Op(name, WITH_INFINITIES, 1, finite=False, dtypes=FLOATS) for name in ("sum", "amax", "logsumexp")),
    *(
        Op(name, (3, 5), 1, **options)
        for name in ("var", "std")
        for options in ({"unbiased": False}, {"correction": 0}, {"correction": 2.5})
    ),
    Op("var", (3, 5), False),
    Op("var", uniform(1e4, 1e4 + 1, 3, 5), 1, dtypes=("float64",)),
    Op("std", given([2.0, 2.0, 2.0]), finite=False),
    Op("logsumexp", normal(3, 5, scale=1000), 1, dtypes=("float64",)),
    *(Op("norm", (3, 5), p, 1) for p in (0, 1, 2, 3, 0.5, -1, inf, -inf)),
    Op("norm", (2, 3, 5), dim=(0, 2), keepdim=True),
    *(Op("norm", given([[0.0, 0.0], [0.0, 3.0]]), p, 1, finite=False) for p in (1, 2, 3, inf)),
    Op("equal", lambda m, a, b: (m.equal(a, b), m.equal(a, a.clone()), m.equal(a, a[None])), (3, 5), (3, 5)),
    Op("equal", WITH_NAN, WITH_NAN, dtypes=FLOATS),
    Op(
        "allclose",
        lambda m, a, b: (m.allclose(a, b), m.allclose(a, b, atol=99), m.allclose(a, a)),
        (3, 5),
        (5,),
    ),
    *(Op("allclose", WITH_NAN, WITH_NAN, equal_nan=equal_nan, dtypes=FLOATS) for equal_nan in (False, True)),
    *(Op(name, (2, 3, 5), dim) for name in SOFTMAXES for dim in (0, 1, -1)),
    *(Op(name, (3, 300), -1, skip="sizes") for name in SOFTMAXES),  # long rows
    *(Op(name, given([[-1000.0, 0.0, 1000.0], [1e4, 1e4, 1e4]]), 1, smooth=False) for name in SOFTMAXES),
    *(Op(name, WITH_INFINITIES, 1, finite=False, dtypes=FLOATS) for name in SOFTMAXES),
    *(Op(name, WITH_NAN, 1, finite=False, dtypes=FLOATS) for name in SOFTMAXES),
    *(
        Op(name, lambda m, x, name=name: getattr(m, name)(x, 0, dtype=m.float64), (3, 5))
        for name in SOFTMAXES
    ),
    *(
        Bad(name, (2, 3), dim=2, error=OutOfRangeError, says="2")
        for name in (*OVER_SEVERAL_AXES, *OVER_ONE_AXIS, *SOFTMAXES, "norm")
    ),
    *(Bad(name, (2, 3), dim=(0, -2), error=ArgumentError) for name in ("sum", "mean", "amax")),
    *(Bad(name, (2, 0), 1) for name in ("amax", "amin", *OVER_ONE_AXIS)),
    *(Bad(name, given([1, 2]), dim=0, error=DTypeError) for name in ("mean", "var", "norm", *SOFTMAXES)),
    Bad("sum", (2, 3), 0.5, error=TypeError),
    Bad("var", (3,), unbiased=True, correction=0, error=ArgumentError),
]
