"""Quantiles, covariances, histograms, and the reductions that pass over NaN."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from lightgrad._core.kernels import dtypes
from lightgrad._core.tensor.shapes import axis_index
from lightgrad._declaring import op
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.interop.data import is_tensor
from lightgrad.ops.arguments import at_least_vector, check_alike, expect_floating, operand_on
from lightgrad.ops.basics import expect_tensor, floating, widened
from lightgrad.ops.creation import linspace
from lightgrad.ops.search import bucketize
from lightgrad.tensor import Axes, Tensor


@op
def nansum(
    input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`sum` of the values that are not NaN."""
    return expect_tensor("nansum", input).masked_fill(input != input, 0).sum(dim, keepdim, dtype=dtype)


@op
def nanmean(
    input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`mean` of the values that are not NaN."""
    x = expect_floating("nanmean", expect_tensor("nanmean", input).to(dtype=dtype))
    return (nansum(widened(x), dim, keepdim) / (x == x).sum(dim, keepdim)).to(x.dtype)


def _with_mean(spread: Tensor, x: Tensor, dim: Any) -> tuple[Tensor, Tensor]:
    return spread, x.mean(None if isinstance(dim, bool) else dim).reshape(spread.shape)


@op(method=False)
def var_mean(input: Tensor, dim: Axes = None, *arguments: Any, **options: Any) -> tuple[Tensor, Tensor]:
    """`var`, whose arguments it takes, and `mean`."""
    return _with_mean(expect_tensor("var_mean", input).var(dim, *arguments, **options), input, dim)


@op(method=False)
def std_mean(input: Tensor, dim: Axes = None, *arguments: Any, **options: Any) -> tuple[Tensor, Tensor]:
    """`std`, whose arguments it takes, and `mean`."""
    return _with_mean(expect_tensor("std_mean", input).std(dim, *arguments, **options), input, dim)


_ROUNDINGS = {"lower": "floor", "higher": "ceil", "nearest": "round", "linear": "floor", "midpoint": "floor"}


def _quantile(op: str, input: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, way: str) -> Tensor:
    x = at_least_vector(op, widened(expect_floating(op, input)))
    shares, axis = operand_on(op, q, x.dtype, x.device), axis_index(op, dim or 0, x.ndim)
    if way not in _ROUNDINGS:
        raise ArgumentError(f"{op}: interpolation must be one of {', '.join(_ROUNDINGS)}; got {way!r}")
    if shares.ndim > 1 or not (((shares >= 0) & (shares <= 1)).all() if is_tensor(q) else 0 <= q <= 1):
        raise ArgumentError(f"{op}: q must be a number or a vector, from 0 to 1; got {q}")
    if x.numel() == 0:
        raise ShapeError(f"{op}: there is nothing to choose from in shape {tuple(x.shape)}")
    ordered = (x.flatten() if dim is None else x.movedim(axis, -1)).sort().values  # NaN comes last
    length, numbers = ordered.shape[-1], (ordered == ordered).sum(-1, True)
    ranks = shares * (numbers - 1).clamp(min=0).to(x.dtype)
    if op == "quantile":
        ranks = ranks.masked_fill(numbers < length, length - 1)
    below, above = (getattr(ranks, name)().long().clamp(max=length - 1) for name in (_ROUNDINGS[way], "ceil"))
    values = ordered.gather(-1, below)
    if way in ("linear", "midpoint"):
        values = values.lerp(ordered.gather(-1, above), ranks - below if way == "linear" else 0.5)
    kept = [1 if dim is None or own == axis else size for own, size in enumerate(input.shape)]
    return (
        values.movedim(-1, 0)
        .reshape((*shares.shape, *(kept if keepdim else ordered.shape[:-1])))
        .to(input.dtype)
    )


@op
def quantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The value below which a share `q` lies, along `dim` or of all. A vector `q` adds an axis in front."""
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@op
def nanquantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """`quantile` of the values that are not NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)


def _covariances(
    op: str, input: Tensor, correction: int, counts: Tensor | None, trust: Tensor | None
) -> Tensor:
    if expect_tensor(op, input).ndim > 2:
        raise ShapeError(f"{op}: needs at most 2 dimensions, got shape {tuple(input.shape)}")
    x = widened(floating(input))[(None,) * (2 - input.ndim)]
    weights = x.real.new_ones(x.shape[1])
    for given in (counts, trust):
        if given is not None:
            if at_least_vector(op, given).shape != weights.shape or (given < 0).any():
                raise ArgumentError(f"{op}: needs a weight of 0 or more for each of {len(weights)} columns")
            weights = weights * given.to(weights.dtype)
    total = weights.sum()
    freedom = total - correction * (1 if trust is None else (weights * trust.to(weights.dtype)).sum() / total)
    centred = x - (x * weights).sum(1, True) / total
    return centred @ (centred * weights).mH / freedom.clamp(min=0)


@op
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariances of the rows. The columns are observations, with frequencies and weights if given."""
    if fweights is not None and expect_tensor("cov", fweights).is_floating_point():
        raise DTypeError(f"cov: fweights must be integers, got {fweights.dtype}")
    x = floating(expect_tensor("cov", input))
    if aweights is not None:
        x = x.to(dtypes.promote_types(x.dtype, expect_tensor("cov", aweights).dtype))
    return _covariances("cov", x, correction, fweights, aweights).squeeze().to(x.dtype)


@op
def corrcoef(input: Tensor) -> Tensor:
    """The correlation coefficients of the rows."""
    covariances = _covariances("corrcoef", input, 1, None, None)
    deviations = covariances.diagonal().real.sqrt()
    ratios = covariances / deviations[:, None] / deviations
    return (ratios if ratios.is_complex() else ratios.clamp(-1, 1)).squeeze().to(floating(input).dtype)


def _outer_edges(op: str, x: Tensor, bins: int, bounds: Sequence[float] | None) -> tuple[float, float]:
    if bounds is None:
        bounds = (x.amin().item(), x.amax().item()) if x.numel() else (0, 0 if op == "histc" else 1)
    low, high = bounds
    if not (operator.index(bins) > 0 and -math.inf < low <= high < math.inf):
        raise ArgumentError(f"{op}: cannot divide the range from {low} to {high} into {bins} bins")
    margin = 0 if low < high else 1 if op == "histc" else 0.5
    return float(low - margin), float(high + margin)


@op
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """The counts in equal bins from `min` to `max`; if those are equal, over the range of the values."""
    x = widened(floating(expect_tensor("histc", input).detach())).flatten()
    low, high = _outer_edges("histc", x, bins, None if min == max else (min, max))
    places = ((x[(x >= low) & (x <= high)] - low) * bins / (high - low)).long().clamp(max=bins - 1)
    return places.bincount(minlength=bins).to(input.dtype)


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Any


def _histogram(
    op: str,
    points: Tensor,
    bins: Sequence[Any],
    bounds: Sequence[float] | None,
    weight: Tensor | None,
    density: bool,
) -> Histogram:
    """Of (count, axes) points. Each bin includes its lower edge, and the last also its upper one."""
    axes = points.shape[1]
    if len(bins) != axes or (bounds is not None and len(bounds) != 2 * axes):
        raise ArgumentError(f"{op}: needs bins, and two bounds if any, for each of {axes} axes")
    weights = points.new_ones(len(points)) if weight is None else expect_tensor(op, weight).detach().flatten()
    check_alike(op, points, weights)
    if len(weights) != len(points):
        raise ShapeError(f"{op}: there are {len(weights)} weights for {len(points)} points")
    places, volumes, all_edges = points.new_zeros(len(points), dtype=dtypes.int64), points.new_ones(()), []
    for axis, (x, edges) in enumerate(zip(points.unbind(1), bins, strict=True)):
        if not is_tensor(edges):
            ends = _outer_edges(op, x, edges, bounds and bounds[2 * axis : 2 * axis + 2])
            edges = linspace(*ends, edges + 1, dtype=x.dtype, device=x.device)
        elif edges.ndim != 1 or len(edges) < 2 or bounds is not None:
            raise ArgumentError(f"{op}: edges must be a vector of two or more, and come without a range")
        places = places * (len(edges) - 1) + bucketize(x, edges[1:-1], right=True)
        weights = weights.masked_fill(~((x >= edges[0]) & (x <= edges[-1])), 0)
        volumes = volumes[..., None] * widened(edges.detach()).diff()
        all_edges.append(edges.detach().clone())
    totals = places.bincount(weights.double(), volumes.numel()).view(volumes.shape)
    return Histogram(
        (totals / totals.sum() / volumes if density else totals).to(points.dtype), tuple(all_edges)
    )


@op
def histogram(
    input: Tensor,
    bins: Tensor | int = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """`(hist, bin_edges)`, for a number of equal bins or a vector of edges."""
    points = expect_floating("histogram", input).detach().reshape(input.numel(), 1)
    totals, (edges,) = _histogram("histogram", points, [bins], range, weight, density)
    return Histogram(totals, edges)


@op(method=False)
def histogramdd(
    input: Tensor,
    bins: Any,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """`histogram` of points whose coordinates are on the last axis, with bins and edges for each."""
    if expect_floating("histogramdd", input).ndim < 2:
        raise ShapeError(f"histogramdd: needs at least 2 dimensions, got shape {tuple(input.shape)}")
    each = bins if isinstance(bins, Sequence) else [bins] * input.shape[-1]
    return _histogram("histogramdd", input.detach().flatten(0, -2), each, range, weight, density)
