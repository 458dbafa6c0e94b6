"""The long tail, with a row or two for each name. tests/opinfo runs PyTorch's own samples on them too."""

from math import inf, nan

from lightgrad.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError

from . import FLOATS, INTEGERS, Bad, Op, constant, given, indices, mask, positive, uniform

SOME = ("float64", "float32", "bfloat16", "int64")
SPECIAL = given([nan, inf, -inf, 0.0, -0.0, -1.5])
TIES = given([[2.0, 1.0, 2.0, 1.0, 3.0], [0.0, 0.0, 0.0, -1.0, 0.0]])
V, M, BATCH = (3,), (3, 3), (2, 3, 3)
BITS = indices(7, 3, dtype="int32")
PLACES = given([[0, 2, 0], [0, 1, 0]])
REDUCTIONS = ("sum", "mean", "prod", "amax", "amin")


def rare(name, *arguments, dtypes=SOME, **options):
    return Op(name, *arguments, dtypes=dtypes, **options)


def briefly(names, *arguments, **options):
    """For names that add little to an op with fuller rows, such as its in-place twin."""
    options = {"dtypes": ("float64",), "smooth": False, "skip": ("sizes", "layouts")} | options
    return [Op(name, *arguments, **options) for name in names.split()]


def twins(names, *arguments, **options):
    return briefly(" ".join(f"Tensor.{name}_" for name in names.split()), *arguments, **options)


POINTWISE = [
    *(rare(name, V) for name in ("asinh", "deg2rad", "rad2deg", "positive")),
    rare("acosh", uniform(1.2, 4, 3)),
    rare("atanh", uniform(-0.9, 0.9, 3), dtypes=FLOATS),
    rare("frac", V, dtypes=FLOATS),
    rare("frexp", lambda m, x: m.frexp(x.detach()), given([1e-40, 0.0, -3.0, inf]), finite=False),
    rare("frexp", uniform(1, 9, 3)),
    *(rare(name, (2, 1), V) for name in ("hypot", "copysign", "logaddexp2", "ldexp", "rsub")),
    rare("ldexp", V, BITS),
    *(rare(name, (2, 1), positive(3)) for name in ("fmod", "true_divide")),
    rare("float_power", positive(3), 2.5),
    *(rare(name, SPECIAL, given([1.0, nan, 0.0, 0.0, 2.0, nan]), finite=False) for name in ("fmax", "fmin")),
    rare("heaviside", constant(TIES), constant((5,))),
    rare("nextafter", constant(V), constant(V), dtypes=("float64", "float32")),
    *(rare(name, SPECIAL) for name in ("isposinf", "isneginf", "signbit")),
    *(
        Op(name, V, BITS, dtypes=INTEGERS)
        for name in ("gcd", "lcm", "bitwise_left_shift", "bitwise_right_shift")
    ),
    *briefly("Tensor.__rlshift__ Tensor.__rrshift__", BITS, 5),
    *briefly("Tensor.__ilshift__ Tensor.__irshift__", BITS, 1, in_place=True),
    *twins("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift gcd lcm", BITS, BITS),
    *twins("bitwise_not logical_not", BITS),
    *twins("logical_and logical_or logical_xor", mask(3), mask(3)),
    *twins("square negative absolute arcsin arccos arctan fix frac deg2rad rad2deg", uniform(-1, 1, 3)),
    *twins("asinh arcsinh atanh arctanh", uniform(-1, 1, 3)),
    *twins("acosh arccosh", uniform(1.2, 4, 3)),
    *twins("eq ne lt le gt ge not_equal less less_equal greater greater_equal", BITS, 3),
    *twins("atan2 arctan2 hypot copysign fmod remainder true_divide clamp_min clamp_max", V, V),
    *twins("floor_divide heaviside nextafter ldexp float_power", constant(positive(3)), constant(V)),
    Bad("fmod", given([1]), 0, error=ArgumentError, says="zero"),
    Bad("hypot", (2,), V, error=ShapeError, says="(3,)"),
    Bad("gcd", V, V, error=DTypeError, says="float32"),
]

PRODUCTS = [
    rare("baddbmm", V, BATCH, BATCH, beta=2, alpha=3),
    rare("baddbmm", constant(given([nan])), BATCH, BATCH, beta=0, alpha=2),
    rare("addbmm", V, BATCH, BATCH),
    rare("addmv", V, M, V, alpha=2),
    rare("addr", V, (2,), V, beta=2),
    *twins("addmm", M, M, M),
    *twins("addmv", V, M, V),
    *twins("addr", M, V, V),
    *twins("addbmm", M, BATCH, BATCH),
    *twins("baddbmm", BATCH, BATCH, BATCH),
    rare("inner", (2, 3), (4, 2, 3)),
    rare("kron", (2, 3), (2,)),
    Bad("baddbmm", V, BATCH, M, error=ShapeError, says="(3, 3)"),
    Bad("inner", (2,), V, error=ShapeError, says="(3,)"),
]

SHAPES = [
    *briefly("atleast_1d atleast_2d atleast_3d broadcast_tensors block_diag", (), V, (2, 3)),
    *(rare(name, lambda m, *x, f=name: getattr(m, f)(x), V, V) for name in ("dstack", "column_stack")),
    *briefly("broadcast_shapes", [2, 1], 3, []),
    *briefly("ravel fliplr flipud", (2, 3)),
    *briefly("is_same_size", V, M),
    *briefly("swapaxes", (2, 3), 0, 1),
    *briefly("narrow_copy", (2, 3), 1, 1, 2),
    *briefly("Tensor.ndimension", M),
    *briefly("split_with_sizes", M, [1, 2]),
    *briefly("hsplit vsplit dsplit", (2, 4, 2), 2),
    *(row for k in (-1, 0, 1, 2) for row in briefly("rot90", (2, 3), k)),
    *(rare("tensor_split", (2, 5), cuts, 1) for cuts in (3, [1, -1, 2])),
    rare("Tensor.sum_to_size", (2, 3, 4), 3, 1),
    *(rare("Tensor.unfold", (7, 2), 0, 3, step) for step in (1, 4)),
    rare("cartesian_prod", V, (2,)),
    *(rare("combinations", (4,), 3, repeats, skip="sizes") for repeats in (False, True)),
    Bad("broadcast_shapes", [2], [3], error=ShapeError, says="(3,)"),
    Bad("Tensor.unfold", V, 0, 4, 1, error=ArgumentError, says="4"),
    Bad("Tensor.sum_to_size", M, 2, error=ShapeError, says="(2,)"),
    Bad("tensor_split", V, 0, error=ArgumentError, says="0"),
    Bad("hsplit", V, 2, error=ShapeError, says="2 sections"),
    Bad("combinations", (90,), 45, error=ShapeError, says="too many"),
]

# In an empty tensor the given indices are out of range, which a GPU reports only later.
SELECTION = [
    *(
        rare("scatter_reduce", M, 0, PLACES, M, reduce, include_self=itself, skip=("empty", "broadcast"))
        for reduce in REDUCTIONS
        for itself in (False, True)
    ),
    rare("scatter_reduce", (2, 2), 1, given([[0, 0, 0, 1, 1]] * 2), TIES, "amax", smooth=False),
    rare("index_reduce", (2, 3), 1, given([2, 0, 2]), (2, 3), "mean", include_self=False, skip="empty"),
    rare("scatter", constant(M), 0, PLACES, 2.0, reduce="multiply", skip="empty"),
    rare("masked_scatter", (2, 3), mask(3), (40, 3)),
    rare("select_scatter", (2, 3), V, 0, 1),
    rare("slice_scatter", (2, 5), (2, 2), 1, 1, None, 2),
    rare("diagonal_scatter", M, (2,), 1),
    *twins("scatter_reduce", M, 0, PLACES, M, "amin"),
    *twins("index_reduce", V, 0, given([2, 0, 2]), V, "prod"),
    *twins("masked_scatter", V, mask(3), V),
    *briefly("where", indices(2, 3, dtype="uint8"), V, V),
    *briefly("argwhere", TIES),
    *briefly("unravel_index", BITS, [2, 4]),
    Bad("scatter_reduce", M, 0, PLACES, M, "median", error=ArgumentError, says="median"),
    Bad("scatter_reduce", (2, 3), 0, PLACES, M, "amax", error=OutOfRangeError, says="2"),
    Bad("masked_scatter", V, given([True] * 3), (2,), error=ShapeError, says="3 places"),
    Bad("select_scatter", M, (2,), 0, 0, error=ShapeError, says="(2,)"),
]

SORTED = given([[-1.0, 0.0, 0.0, 2.0, 2.5], [-2.0, -1.0, 0.0, 1.0, 1.0]])
SEARCHES = [
    *(rare("isin", TIES, given([0.0, 3.0, nan]), invert=invert, dtypes=FLOATS) for invert in (False, True)),
    rare("isin", BITS, 3),
    *(rare("searchsorted", SORTED, TIES, right=right) for right in (False, True)),
    rare("searchsorted", given([3, 1, 2]), 2.5, sorter=given([1, 2, 0]), out_int32=True),
    *(rare("bucketize", TIES, given([0.0, 2.0, 2.0]), right=right) for right in (False, True)),
    Bad("searchsorted", SORTED, V, error=ShapeError, says="(3,)"),
    Bad("bucketize", V, M, error=ShapeError, says="(3, 3)"),
]

GAPS = given([[1.5, nan, -1.0, 0.5], [nan, nan, nan, nan], [2.0, 0.25, 3.0, 1.0]])
REPEATS = given([[1.0, 1.0, 0.0, 1.0, 1.0], [2.0, 2.0, 3.0, 0.0, 2.0]])
ORDER = [
    *(
        rare(name, constant(REPEATS), return_inverse=True, return_counts=True, dim=dim)
        for name in ("unique", "unique_consecutive")
        for dim in (None, 1)
    ),
    *briefly("msort aminmax", (3, 2)),
    rare("kthvalue", (4, 2), 2, 0, True, dtypes=FLOATS, skip="broadcast"),
    rare("mode", TIES, smooth=False),
    *(rare("nanmedian", x, *dim, finite=False, dtypes=FLOATS) for x, dim in ((GAPS, []), (GAPS, [0]))),
    *(rare(name, x, 1, finite=False) for name in ("cummax", "cummin") for x in (TIES, GAPS)),
    rare("logcumsumexp", (5, 2), 0, dtypes=FLOATS),
    rare(
        "logcumsumexp", constant(given([-inf, -inf, 1000.0, 0.0, inf, inf])), 0, finite=False, dtypes=FLOATS
    ),
    *twins("cumsum cumprod", V, 0),
    Bad("kthvalue", V, 4, error=ArgumentError, says="4"),
    Bad("mode", (0,), error=OutOfRangeError, says="(0,)"),
]

STATISTICS = [
    *(rare(name, GAPS, 0, dtypes=FLOATS, smooth=False) for name in ("nansum", "nanmean")),
    *(rare(name, (2, 4), 1, correction=0, keepdim=True, dtypes=FLOATS) for name in ("var_mean", "std_mean")),
    rare("quantile", (2, 5), uniform(0, 1, 3), 1, True, dtypes=("float64", "float32")),
    *(
        row
        for way in ("linear", "lower", "higher", "nearest", "midpoint")
        for row in briefly("quantile nanquantile", constant(GAPS), 0.4, 1, interpolation=way, finite=False)
    ),
    rare(
        "cov", (2, 4), fweights=given([1, 2, 1, 3]), aweights=positive(4, dtype="float64"), dtypes=FLOATS[:2]
    ),
    rare("corrcoef", (2, 5), skip=("sizes", "broadcast")),
    *(rare("histc", constant((9,)), 4, *ends, dtypes=FLOATS) for ends in ([], [-1, 1])),
    rare("histogram", constant((9,)), 4, weight=constant(positive(9)), density=True, dtypes=FLOATS[:2]),
    rare("histogram", constant(TIES), constant(given([0.0, 1.0, 3.0])), dtypes=FLOATS),
    rare("histogramdd", constant((9, 2)), [2, 3], range=[-1, 1, -2, 2], dtypes=FLOATS[:2]),
    Bad("quantile", V, 1.5, error=ArgumentError, says="1.5"),
    Bad("cov", M, fweights=given([1, 2]), error=ArgumentError, says="3 columns"),
    Bad("histc", SPECIAL, error=ArgumentError, says="nan"),
]

MEASURES = [
    *(rare("cdist", (2, 3, 4), (5, 4), p, dtypes=FLOATS) for p in (0.5, 1, 2, 3, inf)),
    rare("cdist", (3, 4), (2, 4), compute_mode="use_mm_for_euclid_dist", dtypes=FLOATS),
    rare("dist", (2, 3), V, 3, dtypes=FLOATS),
    rare("renorm", (4, 3), 2, 0, 1.2, dtypes=FLOATS),
    *twins("renorm", M, 1, 1, 2.0),
    *(rare(name, (4, 2), (4,), dim=0) for name in ("trapezoid", "cumulative_trapezoid")),
    rare("gradient", (3, 4), spacing=0.5),
    rare(
        "gradient",
        lambda m, y, x: m.gradient(y, spacing=[x.cumsum(0)], dim=1, edge_order=2),
        (2, 4),
        positive(4),
        dtypes=FLOATS[:2],
    ),
    Bad("cdist", M, (3, 2), error=ShapeError, says="(3, 2)"),
    Bad("trapezoid", V, (2,), error=ShapeError, says="(2,)"),
]

FILLING = [
    *briefly("diagflat", (2, 2), 1),
    *briefly("fill", V, 2.0),
    *twins("fill_diagonal", (7, 2), 2.0, True),
    rare("put", (2, 3), given([4, -1, 4]), V, True, skip="empty"),
    rare("Tensor.put_", (2, 3), given([4, -1, 0]), V, skip="empty"),
    *(
        rare(name, lambda m, x, f=name, k=offset: getattr(m, f)(*x.shape, k, device=x.device), (3, 4))
        for name in ("tril_indices", "triu_indices")
        for offset in (-1, 2)
    ),
    *briefly("logspace", lambda m, x: m.logspace(-1, 2, 4, 3, dtype=x.dtype, device=x.device), V),
    *briefly("scalar_tensor", lambda m, x: m.scalar_tensor(2, device=x.device), V),
    *briefly("Tensor.__getitem__", lambda m, x: (x[[[0, 1], [2, 0]]], x[[slice(None), [1]]]), M),
]

OLD_SPELLINGS = [
    *briefly("add sub Tensor.add_ Tensor.sub_", V, 0.5, V),
    *briefly("Tensor.addcmul_ Tensor.addcdiv_", V, 0.5, V, V),
    *(row for factors in ([2], [2, -3]) for row in briefly("Tensor.addmm_", M, *factors, M, M)),
    *briefly("Tensor.__reversed__ is_signed", M),
    *briefly("is_nonzero", (1,)),
    *briefly("vander", V, 4),
    *twins("apply", constant(M), abs),
    *briefly("range", lambda m, x: m.range(1, 2.2, 0.5, device=x.device), V),
    *briefly("Tensor.new_empty_strided", lambda m, x: x.new_empty_strided([2, 3], [1, 2]).stride(), V),
]

ROWS = (
    OLD_SPELLINGS
    + POINTWISE
    + PRODUCTS
    + SHAPES
    + SELECTION
    + SEARCHES
    + ORDER
    + STATISTICS
    + MEASURES
    + FILLING
)
