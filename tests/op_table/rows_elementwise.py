"""Elementwise ops of the core."""

from lightgrad.errors import ShapeError

from . import Bad, Op, positive

ROWS = [
    *(Op(name, (3, 5)) for name in ("abs", "neg", "exp", "sin", "cos", "tanh", "erf", "sigmoid", "relu")),
    *(Op(name, positive(3, 5)) for name in ("log", "sqrt", "rsqrt", "reciprocal")),
    *(Op(name, (2, 1, 5), (3, 5)) for name in ("add", "sub", "mul", "maximum", "minimum", "lt")),
    Op("Tensor.mul_", (3, 5), (5,)),
    Op("cat", lambda m, a, b: m.cat([a, b], 1), (2, 3), (2, 4)),
    Op("F.linear", (5, 3), (4, 3), (4,)),
    Bad("add", (2, 3), (4,), error=ShapeError, says="(2, 3)"),
]
