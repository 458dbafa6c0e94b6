"""Functions of pairs of vectors."""

from __future__ import annotations

from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn.functional._checks import expect_shape
from lightgrad.ops.arguments import broadcast_shape, check_alike, expect_floating, promoted_pair
from lightgrad.ops.basics import expect_tensor, floating, widened
from lightgrad.ops.creation import arange
from lightgrad.ops.distances import cdist
from lightgrad.tensor import Tensor


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input1 @ weight[k] @ input2 + bias[k], for each k of weight (out, in1, in2)."""
    op = "bilinear"
    check_alike(op, input1, input2)
    check_alike(op, input1, weight)
    if (
        not input1.ndim
        or input1.shape[:-1] != input2.shape[:-1]
        or weight.ndim != 3
        or weight.shape[1:] != input1.shape[-1:] + input2.shape[-1:]
    ):
        shapes = ", ".join(str(tuple(x.shape)) for x in (input1, input2, weight))
        raise ShapeError(f"{op}: needs shapes (..., in1), (..., in2) and (out, in1, in2), got {shapes}")
    expect_shape(op, "bias", bias, weight.shape[:1])
    halves = (widened(input2) @ widened(weight).flatten(0, 1).T).unflatten(-1, weight.shape[:2])
    result = (halves @ widened(input1).unsqueeze(-1)).squeeze(-1)
    return (result if bias is None else result + bias).to(input1.dtype)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A norm below `eps` counts as `eps`."""
    op = "cosine_similarity"
    a, b = promoted_pair(op, expect_tensor(op, x1), expect_tensor(op, x2))
    expect_floating(op, a)
    if not eps >= 0:
        raise ArgumentError(f"{op}: eps must not be negative, got {eps}")
    shape = broadcast_shape(op, a.shape, b.shape)

    def direction(x: Tensor) -> Tensor:
        vectors = widened(x).expand(shape)
        length = vectors.norm(2, dim, keepdim=True)
        shortfall = (eps - length.detach()).relu()  # as in PyTorch, the bound does not stop the gradient
        return vectors / (length + shortfall)

    return (direction(a) * direction(b)).sum(dim).to(a.dtype)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The p-norm of x1 - x2 + eps along the last axis."""
    op = "pairwise_distance"
    a, b = map(floating, promoted_pair(op, expect_tensor(op, x1), expect_tensor(op, x2)))
    return (widened(a) - b + eps).norm(p, -1, keepdim).to(a.dtype)


def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The distance between each two rows of a matrix, in the order (0, 1), (0, 2), ..., (1, 2), ..."""
    if expect_floating("pdist", input).ndim != 2 or not p >= 0:
        raise ArgumentError(f"pdist: needs a matrix and p >= 0, got shape {tuple(input.shape)} and {p}")
    x, rows = widened(input), arange(len(input), device=input.device)
    return cdist(x, x, p, "donot_use_mm_for_euclid_dist")[rows[:, None] < rows].to(input.dtype)
