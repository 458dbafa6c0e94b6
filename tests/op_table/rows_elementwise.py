"""Elementwise functions, operators, and their in-place forms."""

import operator
from math import inf, nan

import numpy as np

from lightgrad.errors import ArgumentError, DTypeError, ShapeError

from . import FLOATS, INTEGERS, Bad, Op, given, mask, positive, uniform

PIECEWISE = ["abs", "relu", "sign", "floor", "ceil", "trunc", "round"]
ON_ALL_REALS = ["neg", "exp", "expm1", "sin", "cos", "tanh", "erf", "sigmoid", "square", *PIECEWISE]
ON_POSITIVES = ["log", "log1p", "log2", "log10", "sqrt", "rsqrt", "reciprocal"]
ACTIVATIONS = ["F.relu", "F.silu", "F.gelu"]
PREDICATES = ["isnan", "isinf", "isfinite", "logical_not"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
ARITHMETIC = ["add", "sub", "mul", "maximum", "minimum"]
DIVISIONS = ["div", "remainder"]

SPECIAL = [-inf, -1.0, -0.0, 0.0, 1.0, inf, nan]
SPECIAL_PAIRS = [given(values) for values in np.meshgrid(SPECIAL, SPECIAL)]
TIES = given([1.0, 2.0, 3.0, 0.0]), given([1.0, 3.0, 2.0, -0.0])


def applying(function):
    return lambda m, *operands: function(*operands)


def values_only(name):
    """For infinite operands, where a gradient is NaN or not by the order of its factors."""
    return lambda m, *operands: getattr(m, name)(*(x.detach() for x in operands))


def floor_quotient(m, a, b):
    return m.div(a, b, rounding_mode="floor")


UNARY = [
    *(Op(name, (3, 5)) for name in ON_ALL_REALS + ACTIVATIONS + PREDICATES),
    *(Op(name, positive(3, 5)) for name in ON_POSITIVES),
    Op("tan", uniform(-1.2, 1.2, 3, 5)),
    Op("F.gelu", (3, 5), approximate="tanh"),
    *(
        Op(name, given(SPECIAL), finite=False, dtypes=FLOATS)
        for name in (*ON_ALL_REALS, *ON_POSITIVES, *PREDICATES, "tan")
    ),
    *(Op(name, given([-200.0, -30.0, 0.0, 30.0, 200.0])) for name in ("sigmoid", "tanh", "erf", "F.silu")),
    Op("F.gelu", given([-200.0, -5.0, 0.0, 5.0, 200.0])),
    Op("F.gelu", given([-200.0, -5.0, 0.0, 5.0, 200.0]), approximate="tanh"),
    *(Op(name, uniform(-1e-9, 1e-9, 9), smooth=False) for name in ("expm1", "log1p", "tanh", "erf", "sin")),
    *(Op(name, given([1e3, -1e5, 1e7, 1e12, -1e30]), smooth=False) for name in ("sin", "cos")),
    *(Op(name, given([0.0, -0.0, 1.0]), smooth=False) for name in ("abs", "relu", "sign")),
    Op("round", given([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5]), smooth=False),
    Bad("neg", mask(3), error=DTypeError),
    Bad("exp", None, error=TypeError),
    Bad("tan", "text", error=TypeError),
    Bad("F.gelu", (3,), approximate="cubic", error=ArgumentError, says="'cubic'"),
]

BINARY = [
    *(Op(name, (3, 5), (3, 5)) for name in ARITHMETIC + COMPARISONS),
    *(Op(name, (2, 1, 5), (3, 1)) for name in (*ARITHMETIC, *COMPARISONS, "logical_and", "logical_or")),
    *(Op(name, (3, 5), ()) for name in ARITHMETIC + COMPARISONS),
    *(Op(name, (3, 5), 2) for name in ("add", "sub", "mul", "pow", *DIVISIONS, *COMPARISONS)),
    *(Op(name, (3, 5), -0.75) for name in ("add", "sub", "mul", *DIVISIONS, *COMPARISONS)),
    *(Op(name, (2, 1, 5), positive(3, 1)) for name in DIVISIONS),
    *(Op(name, (3, 5), uniform(-2.5, -0.5, 3, 5)) for name in DIVISIONS),
    *(Op(name, *TIES, smooth=False) for name in ("maximum", "minimum", *COMPARISONS)),
    *(Op(name, *SPECIAL_PAIRS, finite=False, dtypes=FLOATS) for name in (*ARITHMETIC, "div", *COMPARISONS)),
    *(
        Op(name, values_only(name), *SPECIAL_PAIRS, finite=False, dtypes=FLOATS)
        for name in ("pow", "remainder", "floor_divide", "logical_and", "logical_or")
    ),
    *(Op(name, (3, 5), (5,), alpha=alpha) for name in ("add", "sub") for alpha in (3, -0.3)),
    Op("add", (3, 5), 2, alpha=3),
    Op("add", (), (3, 5), alpha=0.3),
    Op("mul", lambda m, x: x * x, (3, 5)),
    Op("sub", lambda m, x: x - x.T, (4, 4)),
    *(Op("div", (3, 5), positive(5), rounding_mode=mode) for mode in ("floor", "trunc")),
    *(Op("div", (3, 5), -2, rounding_mode=mode) for mode in ("floor", "trunc")),
    Op("floor_divide", (3, 5), positive(5), peer=floor_quotient),  # PyTorch's own has no derivative
    Op("pow", positive(3, 1), (3, 5)),
    *(Op("pow", positive(3, 5), exponent) for exponent in (0, 1, 3, 7, 0.5, -0.5, -1.0, -2.0, 2.5, True)),
    *(Op("pow", given([-2.0, 0.0, 3.0]), exponent) for exponent in (0, 1, 2, 3, 4.0)),
    *(Op("pow", base, (3, 5)) for base in (2, 0.5, 1)),
    Op("pow", 0.0, given([0.0, 1.0, 2.5]), finite=False),
    Op("pow", given([0.0, 0.0, 0.0, 3.0]), given([0.0, 1.0, 2.0, 2.0]), finite=False),
    *(Op("pow", given(SPECIAL), exponent, finite=False, dtypes=FLOATS) for exponent in (0, 1, 2, 3, -1, -2)),
    *(
        Bad(name, (2, 3), (4,), error=ShapeError, says="(4,)")
        for name in ARITHMETIC + COMPARISONS + DIVISIONS
    ),
    *(Bad(name, (2, 3), None, error=TypeError) for name in ARITHMETIC + COMPARISONS + DIVISIONS),
    Bad("logical_and", (2, 3), (4,), error=ShapeError),
    Bad("sub", mask(3), mask(3), error=DTypeError),
    Bad("add", given([1]), given([2]), alpha=0.5, error=DTypeError, says="0.5"),
    Bad("pow", given([2]), -1, error=ArgumentError),
    Bad("div", (3,), (3,), rounding_mode="up", error=ArgumentError, says="'up'"),
    *(Bad(name, given([1]), given([0]), says="zero") for name in ("floor_divide", "remainder")),
]

CHOICES = [
    Op("where", mask(3, 5), (3, 5), (3, 5)),
    Op("where", mask(3, 1), (5,), (2, 1, 1)),
    Op("where", mask(3, 5), (3, 5), 2),
    Op("where", mask(3, 5), -0.5, (5,)),
    Op("where", mask(3, 5), 1, 0.5),
    Op("where", mask(7), given(SPECIAL), (7,), finite=False, dtypes=FLOATS),
    Op("Tensor.where", (3, 5), mask(5), (3, 1)),
    Op("masked_fill", (3, 5), mask(5), 2),
    Op("masked_fill", (3, 5), mask(3, 5), ()),
    Op("masked_fill", (5,), mask(3, 5), 1),
    Op("masked_fill", (3, 5), mask(3, 1), -inf, finite=False, dtypes=FLOATS),
    Op("clamp", (3, 5), -0.5, 0.75),
    Op("clamp", (3, 5), min=0),
    Op("clamp", (3, 5), max=1),
    Op("clamp", (3, 5), 1, 0),
    Op("clamp", (3, 5), uniform(-1, 0, 5), uniform(0, 1, 3, 1), dtypes=FLOATS),
    Op("clamp", (3, 5), (5,), (3, 1), dtypes=FLOATS),
    Op("clamp", given([-1.0, 0.0, 1.0]), -1, 1, smooth=False, dtypes=FLOATS),
    Op("clamp", given(SPECIAL), -0.5, 0.5, finite=False, dtypes=FLOATS),
    Bad("where", (3,), (3,), (3,), error=DTypeError, says="bool"),
    Bad("where", mask(2), (3,), (3,), error=ShapeError),
    Bad("masked_fill", (3,), (3,), 0, error=DTypeError, says="bool"),
    Bad("masked_fill", (3,), mask(2), 0, error=ShapeError),
    Bad("masked_fill", (3,), mask(3), (3,), error=ShapeError),
    *(Op(name, (3, 5), bound, dtypes=FLOATS) for name in ("clamp_min", "clamp_max") for bound in (0.5, (5,))),
    *(Op(name, given([-1.0, 0.0, 1.0]), 0, smooth=False) for name in ("clamp_min", "clamp_max")),
    Bad("clamp", (3,), error=ArgumentError),
    Bad("clamp", (3,), (2,), error=ShapeError),
]


def operator_rows(name, left, right, number, **options):
    """The plain, reflected and in-place forms of one operator."""
    plain, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    return [
        Op(f"Tensor.__{name}__", applying(plain), left, right, **options),
        Op(f"Tensor.__{name}__", applying(plain), left, number, **options),
        Op(f"Tensor.__r{name}__", applying(plain), number, right, **options),
        Op(f"Tensor.__i{name}__", applying(in_place), left, right, in_place=True, **options),
        Op(f"Tensor.__i{name}__", applying(in_place), left, number, in_place=True, **options),
    ]


OPERATORS = [
    *(row for name in ("add", "sub", "mul") for row in operator_rows(name, (3, 5), (5,), 3)),
    *(row for name in ("truediv", "floordiv") for row in operator_rows(name, (3, 5), positive(5), 1.5)),
    *operator_rows("mod", (3, 5), positive(5), 2),
    *operator_rows("pow", positive(3, 5), positive(5), 2),
    *(row for name in ("and", "or", "xor") for row in operator_rows(name, (3, 5), (5,), 5, dtypes=INTEGERS)),
    *(Op(f"Tensor.__{name}__", applying(getattr(operator, name)), (3, 5), (5,)) for name in COMPARISONS),
    *(Op(f"Tensor.__{name}__", applying(getattr(operator, name)), 1, (3, 5)) for name in COMPARISONS),
    *(Op(f"Tensor.__{name}__", applying(getattr(operator, name)), (3, 5)) for name in ("neg", "pos", "abs")),
    Op("Tensor.__invert__", applying(operator.invert), (3, 5), dtypes=INTEGERS),
    Op("Tensor.__contains__", lambda m, x: (3 in x, 1000.5 in x), given([1.0, 3.0]), smooth=False),
    Bad("Tensor.__and__", (3,), (3,), error=DTypeError),
]


def with_itself(name, view):
    """An in-place op whose operand is a view of its target, and the same without the overlap."""
    return Op(
        f"Tensor.{name}",
        lambda m, x: getattr(x, name)(view(x)),
        positive(4, 4),
        peer=lambda m, x: x.copy_(getattr(x.clone(), name)(view(x.clone()))),
        dtypes=FLOATS,
    )


IN_PLACE = [
    *(Op(f"Tensor.{name}_", (3, 5)) for name in ON_ALL_REALS if name != "square"),
    *(Op(f"Tensor.{name}_", positive(3, 5)) for name in ON_POSITIVES),
    *(
        Op(f"Tensor.{name}_", uniform(-0.9, 0.9, 3, 5))
        for name in ("tan", "asin", "acos", "atan", "sinh", "cosh")
    ),
    Op("Tensor.zero_", (3, 5)),
    *(Op(name, (3, 5), inplace=True, in_place=True) for name in ("F.relu", "F.silu")),
    *(
        Op(f"Tensor.{name}_", positive(3, 5), other)
        for name in ("add", "sub", "mul", "div", "pow")
        for other in (positive(3, 5), positive(3, 1), positive(), 2, 0.5)
    ),
    *(Op(f"Tensor.{name}_", (3, 5), (5,), alpha=-0.3) for name in ("add", "sub")),
    *(Op("Tensor.div_", (3, 5), positive(5), rounding_mode=mode) for mode in ("floor", "trunc")),
    *(Op("Tensor.copy_", (3, 5), source) for source in ((3, 5), (3, 1), (), mask(5))),
    *(Op("Tensor.fill_", (3, 5), value) for value in (2, 1.5, ())),
    Op("Tensor.clamp_", (3, 5), -0.5, 0.75),
    Op("Tensor.clamp_", (3, 5), max=positive(5)),
    Op("Tensor.masked_fill_", (3, 5), mask(5), 2),
    Op("Tensor.masked_fill_", (3, 5), mask(3, 1), ()),
    *(
        with_itself(name, view)
        for name in ("add_", "mul_", "div_", "pow_", "copy_")
        for view in (lambda x: x, lambda x: x.T, lambda x: x[:1])
    ),
    *(
        Bad(f"Tensor.{name}_", (3,), (2, 3), error=ShapeError, says="(2, 3)")
        for name in ("add", "sub", "mul", "div", "pow", "copy")
    ),
    *(Bad(f"Tensor.{name}_", given([1]), 0.5, error=DTypeError) for name in ("add", "mul", "div", "pow")),
    Bad("Tensor.exp_", given([1]), error=DTypeError),
    Bad("Tensor.fill_", (3,), (3,), error=ShapeError),
    Bad("Tensor.masked_fill_", (3,), mask(2, 3), 0, error=ShapeError),
    Bad("Tensor.add_", lambda m, x: x.requires_grad_().add_(1), (3,), says="leaf"),
    Bad("Tensor.mul_", lambda m, x: x.requires_grad_()[1:].mul_(2), (3,), says="leaf"),
    Bad("Tensor.add_", lambda m, x: x.expand(2, 3).add_(1), (3,), says="share memory"),
]

ROWS = UNARY + BINARY + CHOICES + OPERATORS + IN_PLACE
